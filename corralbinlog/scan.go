package corralbinlog

import (
	"database/sql"
	"encoding"
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/corral/corral/internal/tasks"
)

var (
	timeType        = reflect.TypeFor[time.Time]()
	scannerType     = reflect.TypeFor[sql.Scanner]()
	unmarshalerType = reflect.TypeFor[encoding.TextUnmarshaler]()
)

// field is a part of a rule's input that one column fills.
type field struct {
	typ  reflect.Type
	path []int // empty for the input itself
}

// fieldsOf returns the fields of a struct, and of the structs in it. Any other type is one field.
func fieldsOf(t reflect.Type) (fields []field) {
	if p := reflect.PointerTo(t); t.Kind() != reflect.Struct || p.Implements(scannerType) || p.Implements(unmarshalerType) {
		return []field{{typ: t}}
	}
	for i := range t.NumField() {
		if t.Field(i).Name == "_" {
			continue
		}
		for _, inner := range fieldsOf(t.Field(i).Type) {
			fields = append(fields, field{inner.typ, append([]int{i}, inner.path...)})
		}
	}
	return fields
}

// in returns the field of input in a form that can be set, even if it is not exported.
func (f field) in(input reflect.Value) reflect.Value {
	if len(f.path) == 0 {
		return input
	}
	return reflect.NewAt(f.typ, input.FieldByIndex(f.path).Addr().UnsafePointer()).Elem()
}

// setter stores a decoder's value in a field. It returns no error, since one could quote the value.
type setter func(to reflect.Value, value any) (ok bool)

// setterFor returns nil if a t cannot hold the column's values.
func setterFor(t reflect.Type, c column, class class, location *time.Location) setter {
	zero, pointer := reflect.Zero(t), reflect.PointerTo(t)
	switch {
	case pointer.Implements(scannerType):
		return func(to reflect.Value, value any) bool {
			value, err := driverValue(value, class, location)
			return err == nil && to.Addr().Interface().(sql.Scanner).Scan(value) == nil
		}
	case t == timeType && class == dates:
		return func(to reflect.Value, value any) bool {
			date, err := parseDate(value.(string), location)
			to.Set(reflect.ValueOf(date))
			return err == nil
		}
	case t.Kind() == reflect.String:
		return func(to reflect.Value, value any) bool {
			to.SetString(asText(value))
			return true
		}
	case class == integers && (zero.CanInt() || zero.CanUint() || t.Kind() == reflect.Bool):
		return setInteger
	case class == binaries && t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8 && t.Len() == c.octets:
		return func(to reflect.Value, value any) bool { return copy(to.Bytes(), value.(string)) == to.Len() }
	case t != timeType && pointer.Implements(unmarshalerType):
		return func(to reflect.Value, value any) bool {
			return to.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(asText(value))) == nil
		}
	}
	return nil
}

func asText(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	return fmt.Sprint(value)
}

// driverValue returns what go-sql-driver would give a Scanner.
func driverValue(value any, class class, location *time.Location) (any, error) {
	switch v := value.(type) {
	case int64:
		return v, nil
	case uint64:
		if v <= math.MaxInt64 {
			return int64(v), nil
		}
	}
	if class == dates {
		return parseDate(value.(string), location)
	}
	return []byte(asText(value)), nil
}

func setInteger(to reflect.Value, value any) bool {
	signed, isSigned := value.(int64)
	unsigned := uint64(signed)
	if !isSigned {
		unsigned = value.(uint64)
		signed = int64(unsigned)
	}
	switch {
	case to.CanInt():
		to.SetInt(signed)
		return !to.OverflowInt(signed) && (isSigned || signed >= 0)
	case to.CanUint():
		to.SetUint(unsigned)
		return !to.OverflowUint(unsigned) && (!isSigned || signed >= 0)
	}
	to.SetBool(signed != 0)
	return true
}

// binding is a rule, fitted to the columns that its table has now.
type binding struct {
	*Rule
	sources []source
	scratch reflect.Value // the rule's input, used again for each row
	// misfit is why the rule does not fit. Every change of the table then clears its target.
	misfit error
}

// source leads from a column to a field.
type source struct {
	index  int
	decode decoder
	field  field
	set    setter
}

func bind(r *Rule, d *definition, location *time.Location) binding {
	if d.misfit != nil || r.newSet == nil {
		return binding{Rule: r, misfit: d.misfit}
	}
	b := binding{Rule: r, scratch: reflect.New(r.input).Elem()}
	for i, f := range fieldsOf(r.input) {
		index := d.columnIndex(r.columns[i])
		if index < 0 {
			return binding{Rule: r, misfit: fmt.Errorf("there is no column %s; the table has %s", quote(r.columns[i]), d.columnNames())}
		}
		c := d.columns[index]
		class, decode, err := c.decoder(r.table)
		if err != nil {
			return binding{Rule: r, misfit: err}
		}
		set := setterFor(f.typ, c, class, location)
		if set == nil {
			return binding{Rule: r, misfit: fmt.Errorf("the column %s has the type %s, which cannot be read into %v: "+
				"read it into a string with KeysFunc or TagsFunc, and convert it there", quote(c.name), c.fullType, f.typ)}
		}
		b.sources = append(b.sources, source{index, decode, f, set})
	}
	return b
}

// addRow adds the keys or tags of a row to set.
func (b *binding) addRow(set keySet, row []any) (ok bool) {
	// A panic in the user's code leaves ok false. It is not logged, since it may quote the row.
	_ = tasks.Protect(func() error {
		b.scratch.SetZero()
		size := int(b.input.Size())
		for _, s := range b.sources {
			if row[s.index] == nil {
				continue
			}
			value, decoded := s.decode(row[s.index])
			if !decoded || !s.set(s.field.in(b.scratch), value) {
				return nil
			}
			text, _ := value.(string)
			size += len(text)
		}
		set.add(b.scratch, size)
		ok = true
		return nil
	})
	return ok
}
