// Package value encodes, decodes, copies and measures cached values without changing them.
//
// A type is compiled once into a tree of nodes, which each operation then walks by address. The encoding is
// MessagePack with structs as positional arrays, so it can only be read as a type of the same Shape.
package value

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/corral/corral/internal/value/mem"
)

var errTrailing = errors.New("bytes are left over after the value")

// Plan carries values of type V. It is safe for concurrent use.
type Plan[V any] struct{ root *node }

// NewPlan compiles V. It refuses a type that it cannot carry intact, naming the field and the remedy.
func NewPlan[V any]() (*Plan[V], error) {
	t := reflect.TypeFor[V]()
	root, err := compile(t, false)
	if err != nil {
		return nil, fmt.Errorf("cannot cache %v intact: %w", t, err)
	}
	return &Plan[V]{root}, nil
}

// Append appends the encoding of *v to dst. On an error it returns dst as it was.
func (p *Plan[V]) Append(dst []byte, v *V) ([]byte, error) {
	var w walk
	out := w.encode(dst, p.root, mem.Borrowed(v))
	if w.err != nil {
		return dst, w.err
	}
	return out, nil
}

// Decode reads what Append wrote into *v, which is zero, and stays so on an error. Strings in it may share memory
// with data; nothing mutable does.
func (p *Plan[V]) Decode(v *V, data string) error {
	d := decoder{rest: mem.StringData(data).Bytes(len(data)), size: len(data), unclaimed: len(data)}
	decoded := d.claim(1, p.root.minWire) && d.decode(p.root, mem.Borrowed(v))
	if decoded && len(d.rest) > 0 {
		d.err = errTrailing
	}
	if d.err != nil {
		var zero V
		*v = zero
		return fmt.Errorf("decode %v: %w", p.root.typ, d.err)
	}
	return nil
}

// Copy makes *private a copy of *v that shares nothing mutable with it, or zero on an error.
func (p *Plan[V]) Copy(private, v *V) error {
	*private = *v
	var w walk
	w.detach(p.root, mem.Borrowed(private))
	if w.err != nil {
		var zero V
		*private = zero
	}
	return w.err
}

// Size estimates the bytes that *v holds, itself included. For a value that Copy refuses, it counts what it saw
// before giving up.
func (p *Plan[V]) Size(v *V) int {
	var w walk
	return int(p.root.size) + w.measure(p.root, mem.Borrowed(v))
}
