// Package value encodes, decodes, copies and measures cached values without changing them.
//
// A type is compiled once into a tree of nodes, which each operation then walks by address. The encoding is
// MessagePack with structs as positional arrays, so it can only be read as a type of the same Shape.
package value

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/corral/corral/internal/value/mem"
)

var errTrailing = errors.New("bytes are left over after the value")

// Plan carries values of type V. It is safe for concurrent use.
type Plan[V any] struct{ plan }

// plan is the part of a Plan that needs no code for each V.
type plan struct {
	root  *node
	held  *heldTypes
	shape uint64
}

// NewPlan compiles V. It refuses a type that it cannot carry intact, naming each field at fault and a remedy.
func NewPlan[V any](codecs ...*Codec) (*Plan[V], error) {
	p := new(Plan[V])
	return p, p.compile(reflect.TypeFor[V](), codecs)
}

func (p *plan) compile(t reflect.Type, codecs Codecs) error {
	c := compiler{codecs: codecs}
	root, err := c.compile(t)
	if err != nil {
		return fmt.Errorf("cannot cache %v intact: %w", t, err)
	}
	p.root, p.held, p.shape = root, &heldTypes{codecs: codecs}, mix(shapeOf(t, false), c.beyondShape...)
	if slices.ContainsFunc(c.order, func(n *node) bool { return n.op == opAny }) {
		p.shape = mix(p.shape, p.held.introduceCodecTypes()...)
	}
	return nil
}

// Shape returns the Shape of V, mixed with the fingerprints of the codecs that the plan uses.
func (p *plan) Shape() uint64 { return p.shape }

// Append appends the encoding of *v to dst. On an error it returns dst as it was.
func (p *Plan[V]) Append(dst []byte, v *V) ([]byte, error) {
	w := walk{held: p.held}
	out := w.encode(dst, p.root, mem.Borrowed(v))
	if w.err != nil {
		return dst, w.err
	}
	return out, nil
}

// Decode reads what Append wrote into *v, which is zero, and stays so on an error. Strings in it may share memory
// with data; nothing mutable does.
func (p *Plan[V]) Decode(v *V, data string) error {
	_, err := p.decode(mem.Borrowed(v), data, false)
	return err
}

// DecodeToKeep is Decode for a value that will be kept. It shares no memory with data, and the result is the heap that
// it refers to.
func (p *Plan[V]) DecodeToKeep(v *V, data string) (bytes int, err error) {
	return p.decode(mem.Borrowed(v), data, true)
}

func (p *plan) decode(a mem.Addr, data string, toKeep bool) (bytes int, err error) {
	n := p.root
	d := decoder{rest: mem.StringData(data).Bytes(len(data)), size: len(data), unclaimed: len(data), toKeep: toKeep, held: p.held}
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
	w := walk{held: p.held}
	w.detach(p.root, mem.Borrowed(private))
	if w.err != nil {
		var zero V
		*private = zero
	}
	return w.err
}
