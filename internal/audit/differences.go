package audit

import (
	"reflect"
	"slices"
)

const (
	maxNames = 20
	// wholeValue stands for a value that has no fields, and existence for a row that only one side has.
	wholeValue = "(the value)"
	existence  = "(whether the row exists)"
)

// Differences names the fields in which two decoded values differ. Each is given by a pointer, or is nil
// for a missing row. The names hold no data: neither indexes nor the keys of maps.
func Differences(a, b any) []string {
	if a == nil || b == nil {
		if a == b {
			return nil
		}
		return []string{existence}
	}
	c := comparison{seen: map[[2]uintptr]reflect.Type{}}
	c.compare(reflect.ValueOf(a), reflect.ValueOf(b), nil)
	return c.names
}

type comparison struct {
	names []string
	seen  map[[2]uintptr]reflect.Type // pointers that have been followed, since a user's codec may make cycles
}

// path is a field's name, linked backwards so that only a difference pays for spelling it out.
type path struct {
	parent *path
	name   string
}

func (p *path) String() string {
	switch {
	case p == nil:
		return wholeValue
	case p.parent == nil:
		return p.name
	}
	return p.parent.String() + "." + p.name
}

func (c *comparison) require(same bool, at *path) {
	if !same && len(c.names) < maxNames && !slices.Contains(c.names, at.String()) {
		c.names = append(c.names, at.String())
	}
}

func (c *comparison) compare(a, b reflect.Value, at *path) {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		c.require(!a.IsValid() && !b.IsValid(), at)
		return
	}
	switch a.Kind() {
	case reflect.Pointer:
		pair := [2]uintptr{a.Pointer(), b.Pointer()}
		if pair[0] != pair[1] && c.seen[pair] != a.Type() {
			c.seen[pair] = a.Type()
			c.compare(a.Elem(), b.Elem(), at)
		}
	case reflect.Interface:
		c.compare(a.Elem(), b.Elem(), at)
	case reflect.Struct:
		c.compareFields(a, b, at)
	case reflect.Slice, reflect.Array:
		for i := range min(a.Len(), b.Len()) {
			c.compare(a.Index(i), b.Index(i), at)
		}
		c.require(a.Len() == b.Len(), at)
	case reflect.Map:
		c.compareMaps(a, b, at)
	case reflect.Float32, reflect.Float64, reflect.Complex64, reflect.Complex128:
		c.require(a.Equal(b) || !a.Equal(a) && !b.Equal(b), at) // a NaN is not even equal to itself
	case reflect.Func, reflect.Chan, reflect.UnsafePointer: // no codec keeps these
	default:
		c.require(a.Equal(b), at)
	}
}

// compareFields names an unexported field by the one that holds it, so a time is one field.
func (c *comparison) compareFields(a, b reflect.Value, at *path) {
	for field := range a.Type().Fields() {
		name := at
		if field.IsExported() || at == nil {
			name = &path{at, field.Name}
		}
		c.compare(a.FieldByIndex(field.Index), b.FieldByIndex(field.Index), name)
	}
}

func (c *comparison) compareMaps(a, b reflect.Value, at *path) {
	c.require(a.Len() == b.Len(), at)
	for key, value := range a.Seq2() {
		if key.Equal(key) { // or else it cannot be looked up
			c.compare(value, b.MapIndex(key), at)
		}
	}
}
