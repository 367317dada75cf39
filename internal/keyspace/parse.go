package keyspace

import "strings"

// Key is one reading of a Redis key.
type Key struct {
	Prefix string
	// Bookkeeping is set for a key that is kept beside the entries. Name and Text are then empty.
	Bookkeeping bool
	// Name is the fleet's name, and Text the key text of its entry.
	Name, Text string
}

// Parse returns the ways in which corral may have made key, shortest prefix first. There can be several,
// because a prefix, a name and a key text may each contain "corral:".
func Parse(key string) (readings []Key) {
	for at := 0; ; at += len(root) {
		length := strings.Index(key[at:], root)
		at += length
		if length < 0 || at > maxName || strings.ContainsAny(key[:at], "{}") {
			return readings
		}
		prefix, rest := key[:at], key[at+len(root):]
		if strings.HasPrefix(key[at:], homeStart) {
			return append(readings, Key{Prefix: prefix, Bookkeeping: true})
		}
		name, text, ok := strings.Cut(rest, entryMark)
		if prefix != "" {
			name, text, ok = cutEscapedName(rest)
		}
		if ok && name != "" && !strings.ContainsAny(name, "{}") {
			readings = append(readings, Key{Prefix: prefix, Name: name, Text: text})
		}
	}
}

// cutEscapedName undoes nameEscaper, up to the colon that ends the name.
func cutEscapedName(text string) (name, rest string, ok bool) {
	var plain []byte
	for i := 0; i < len(text); i++ {
		if text[i] == ':' {
			return string(plain), text[i+1:], true
		}
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		plain = append(plain, text[i])
	}
	return "", "", false
}

// Pattern labels the keys of the same kind, as "corral:user:*" or "corral:{*" do.
func (k Key) Pattern() string {
	if k.Bookkeeping {
		return k.Prefix + homeStart + "*"
	}
	return k.Prefix + root + k.Name + ":*"
}
