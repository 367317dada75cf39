package corralbinlog

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// column is a row of information_schema.COLUMNS.
type column struct {
	name     string
	dataType string // "int"
	fullType string // "int(10) unsigned"
	charset  string
	extra    string
	octets   int
}

// class groups the column types whose values are read alike.
type class int

const (
	integers class = iota // int64 or uint64
	texts                 // string, in UTF-8
	binaries              // string, of any bytes
	dates                 // string, as MySQL writes it
)

// decoder turns a value that go-mysql has decoded, not NULL, into what a query would return. It reports
// false for a value that the column cannot hold, as when the row was logged before the table was altered.
type decoder func(logged any) (value any, ok bool)

var integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64, "year": 16}

// decoder returns how to read the column, or why its values cannot be keys.
func (c column) decoder(table tableName) (class, decoder, error) {
	if strings.Contains(c.extra, "VIRTUAL") {
		return 0, nil, fmt.Errorf("the column %s is virtual, so its value may not be logged: make it STORED, "+
			"or compute the key from its sources with KeysFunc", quote(c.name))
	}
	if bits, ok := integerBits[c.dataType]; ok {
		return integers, integerDecoder(bits, strings.Contains(c.fullType, "unsigned")), nil
	}
	switch c.dataType {
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		switch c.charset {
		case "utf8mb4", "utf8mb3", "utf8", "ascii":
			return texts, stringDecoder(strings.Clone), nil
		case "latin1":
			return texts, stringDecoder(fromLatin1), nil
		}
		return 0, nil, mend(fmt.Sprintf("the column %s has the character set %s, which cannot be read", quote(c.name), c.charset),
			"ALTER TABLE %s CONVERT TO CHARACTER SET utf8mb4", table)
	case "enum":
		// information_schema shows "?" for a character that takes four bytes.
		if !strings.Contains(c.fullType, "?") {
			return texts, enumDecoder(c.fullType), nil
		}
	case "decimal":
		return texts, stringDecoder(strings.Clone), nil
	case "uuid":
		return texts, stringDecoder(formatUUID), nil
	case "binary":
		return binaries, stringDecoder(func(s string) string { return padded(s, c.octets) }), nil
	case "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		return binaries, stringDecoder(strings.Clone), nil
	case "date", "datetime":
		return dates, stringDecoder(strings.Clone), nil
	}
	return 0, nil, fmt.Errorf("the column %s has the type %s, from which no key can be read: use another column, or a Clear rule",
		quote(c.name), c.fullType)
}

// integerDecoder undoes the sign that an unsigned value gets when the binlog has no column metadata.
func integerDecoder(bits int, unsigned bool) decoder {
	return func(logged any) (any, bool) {
		switch v := reflect.ValueOf(logged); {
		case v.CanUint():
			return v.Uint(), true
		case !v.CanInt():
			return nil, false
		case unsigned:
			return uint64(v.Int()) << (64 - bits) >> (64 - bits), true
		default:
			return v.Int(), true
		}
	}
}

// stringDecoder's convert must return a copy: a logged string would keep its whole event in memory.
func stringDecoder(convert func(string) string) decoder {
	return func(logged any) (any, bool) {
		switch v := logged.(type) {
		case string:
			return convert(v), true
		case []byte:
			return convert(string(v)), true
		}
		return nil, false
	}
}

var (
	enumLabel   = regexp.MustCompile(`'((?:[^']|'')*)'`)
	enumEscapes = strings.NewReplacer(`''`, `'`, `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00")
)

func enumDecoder(fullType string) decoder {
	labels := []string{""} // index 0 is MySQL's value for an invalid label
	for _, match := range enumLabel.FindAllStringSubmatch(fullType, -1) {
		labels = append(labels, enumEscapes.Replace(match[1]))
	}
	return func(logged any) (any, bool) {
		index, ok := logged.(int64)
		if !ok || index < 0 || index >= int64(len(labels)) {
			return nil, false
		}
		return labels[index], true
	}
}

// fromLatin1 reads MySQL's latin1: Windows-1252, whose five unassigned bytes stand for themselves.
func fromLatin1(s string) string {
	runes := make([]rune, len(s))
	for i := range runes {
		runes[i] = charmap.Windows1252.DecodeByte(s[i])
		if runes[i] == utf8.RuneError {
			runes[i] = rune(s[i])
		}
	}
	return string(runes)
}

// padded puts back the trailing zeros that the binlog leaves out.
func padded(s string, length int) string {
	b := make([]byte, max(length, len(s)))
	copy(b, s)
	return string(b)
}

func formatUUID(s string) string {
	s = padded(s, 16)
	return fmt.Sprintf("%x-%x-%x-%x-%x", s[:4], s[4:6], s[6:8], s[8:10], s[10:])
}

// parseDate reads a DATE or a DATETIME as the driver does under parseTime.
func parseDate(s string, location *time.Location) (time.Time, error) {
	switch {
	case strings.HasPrefix(s, "0000-00-00"):
		return time.Time{}, nil
	case len(s) == len(time.DateOnly):
		return time.ParseInLocation(time.DateOnly, s, location)
	}
	return time.ParseInLocation(time.DateTime, s, location)
}
