package keytext

import (
	"reflect"
	"strings"

	"github.com/corral/corral/internal/value/mem"
)

// Cloner copies keys of type K. A key's strings may lie over a buffer that its caller will reuse, as a
// web framework's do, so a key that outlasts the call must have strings of its own.
type Cloner[K comparable] struct{ stringsAt []uintptr }

// NewCloner returns a Cloner.
func NewCloner[K comparable]() Cloner[K] {
	return Cloner[K]{appendStringOffsets(nil, reflect.TypeFor[K](), 0)}
}

func appendStringOffsets(offsets []uintptr, t reflect.Type, base uintptr) []uintptr {
	switch t.Kind() {
	case reflect.String:
		offsets = append(offsets, base)
	case reflect.Struct:
		for f := range t.Fields() {
			offsets = appendStringOffsets(offsets, f.Type, base+f.Offset)
		}
	case reflect.Array:
		for _, offset := range appendStringOffsets(nil, t.Elem(), base) {
			for i := range uintptr(t.Len()) {
				offsets = append(offsets, offset+i*t.Elem().Size())
			}
		}
	default:
	}
	return offsets
}

// Clone returns a key that equals key and shares no string with it.
func (c Cloner[K]) Clone(key K) K {
	for _, offset := range c.stringsAt {
		text := mem.As[string](mem.Of(&key).Add(offset))
		*text = strings.Clone(*text)
	}
	return key
}

// StringBytes returns the length of key's strings.
func (c Cloner[K]) StringBytes(key K) (bytes int) {
	for _, offset := range c.stringsAt {
		bytes += len(*mem.As[string](mem.Of(&key).Add(offset)))
	}
	return bytes
}
