package value

import (
	"reflect"
	"slices"
)

// Codec is a pair of the user's functions.
type Codec struct {
	Takes     reflect.Type // a pointer or an interface
	Marshal   func(pointer any) ([]byte, error)
	Unmarshal func(pointer any, data []byte) error
	// Fingerprint returns a hash of how values of type t are encoded.
	Fingerprint func(t reflect.Type) uint64
}

// Codecs serve types inside a value.
type Codecs []*Codec

// serving returns the codec for t or for what t points to, or nil. One for that very type goes before one for an
// interface, and otherwise the later goes first.
func (codecs Codecs) serving(t reflect.Type) (found *Codec) {
	if len(codecs) == 0 {
		return nil
	}
	pointer := PointerTo(t)
	for _, codec := range slices.Backward(codecs) {
		if codec.Takes == pointer {
			return codec
		}
		if found == nil && codec.Takes.Kind() == reflect.Interface && implementsItself(pointer, codec.Takes) {
			found = codec
		}
	}
	return found
}

// implementsItself leaves out a struct that may have the methods from an embedded field, which knows nothing of the
// other fields.
func implementsItself(pointer, iface reflect.Type) bool {
	return pointer.Implements(iface) && !embedsImplementation(pointer.Elem(), iface)
}

// marshalerFor adapts the codec to t. If t is a pointer, the functions get that very pointer, so that a value which
// refers to itself is never moved.
func (c *Codec) marshalerFor(t reflect.Type) *marshaler {
	if t.Kind() != reflect.Pointer {
		return &marshaler{marshal: c.Marshal, unmarshal: c.Unmarshal}
	}
	return &marshaler{
		marshal: func(pointer any) ([]byte, error) { return c.Marshal(reflect.ValueOf(pointer).Elem().Interface()) },
		unmarshal: func(pointer any, data []byte) error {
			target := reflect.New(t.Elem())
			reflect.ValueOf(pointer).Elem().Set(target)
			return c.Unmarshal(target.Interface(), data)
		},
	}
}
