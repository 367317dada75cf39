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
	_, err := p.root.decode(mem.Borrowed(v), data, false)
	return err
}

// DecodeToKeep is Decode for a value that will be kept. It shares no memory with data, and the result is the heap that
// it refers to.
func (p *Plan[V]) DecodeToKeep(v *V, data string) (bytes int, err error) {
	return p.root.decode(mem.Borrowed(v), data, true)
}

func (n *node) decode(a mem.Addr, data string, toKeep bool) (bytes int, err error) {
	d := decoder{rest: mem.StringData(data).Bytes(len(data)), size: len(data), unclaimed: len(data), toKeep: toKeep}
	decoded := d.claim(1, n.minWire) && d.decode(n, a)
	if decoded && len(d.rest) > 0 {
		d.err = errTrailing
	}
	if d.err != nil {
		n.mem.Value(a).SetZero()
		return 0, fmt.Errorf("decode %v: %w", n.typ, d.err)
	}
	return d.kept, nil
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
