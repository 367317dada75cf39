package value

import (
	"math/big"
	"reflect"
	"time"

	"github.com/corral/corral/internal/value/heap"
	"github.com/corral/corral/internal/value/mem"
)

type compiler struct {
	// hidden compiles a marshaler's state, for copying only. Of references it admits only slices and pointers to a
	// big.Int: what any other leads to may be interned, or be more than the value's own.
	hidden bool
	codecs Codecs
	nodes  map[reflect.Type]*node
	order  []*node
	// beyondShape lists what the encoding depends on and Shape does not cover.
	beyondShape []uint64
}

// compile returns the plan for t, or an error that names every field that cannot be carried.
func (c *compiler) compile(t reflect.Type) (*node, error) {
	c.nodes = map[reflect.Type]*node{}
	root := c.node(t)
	if err := refusal(root); err != nil {
		return nil, err
	}
	for _, n := range c.order {
		n.setMinWire()
	}
	return root, nil
}

func (c *compiler) node(t reflect.Type) *node {
	if n := c.nodes[t]; n != nil {
		return n
	}
	n := &node{typ: t, mem: mem.TypeOf(t), size: t.Size(), immutable: immutable(t), hasPointers: heap.HasPointers(t)}
	c.nodes[t] = n
	c.order = append(c.order, n)
	switch codec := c.codecs.serving(t); {
	case codec != nil:
		n.op, n.marshaler = opMarshaler, codec.marshalerFor(t)
		c.beyondShape = append(c.beyondShape, uint64(len(c.order)), codec.Fingerprint(PointerTo(t).Elem()))
	case !c.hidden && marshalerOf(t) != nil && !c.exposed(t, map[reflect.Type]bool{}):
		n.op, n.marshaler = opMarshaler, marshalerOf(t)
		n.hidden, _ = (&compiler{hidden: true}).compile(t) // without one, the marshaler makes the copies
	default:
		c.structure(n)
	}
	return n
}

// exposed reports whether all of t's data lies in exported fields that can be carried. If it does not, t's own
// marshaler is used, since that knows what the hidden fields mean. Stored data depends on this choice.
func (c *compiler) exposed(t reflect.Type, seen map[reflect.Type]bool) bool {
	seen[t] = true
	partExposed := func(part reflect.Type) bool {
		return seen[part] || marshalerOf(part) != nil || c.codecs.serving(part) != nil || c.exposed(part, seen)
	}
	switch t.Kind() {
	case reflect.Struct:
		if IsTime(t) {
			return true
		}
		for f := range t.Fields() {
			visible := f.IsExported() || embedsStruct(&f)
			if HoldsData(&f) && (!visible || !partExposed(f.Type)) {
				return false
			}
		}
		return true
	case reflect.Array, reflect.Slice, reflect.Pointer:
		return partExposed(t.Elem())
	case reflect.Map:
		return canKeyAMap(t.Key()) && partExposed(t.Key()) && partExposed(t.Elem())
	case reflect.Interface:
		return t.NumMethod() == 0
	default:
		_, isScalar := scalarOps[t.Kind()]
		return isScalar
	}
}

func embedsStruct(f *reflect.StructField) bool {
	return f.Anonymous && PointerTo(f.Type).Elem().Kind() == reflect.Struct
}

// canKeyAMap reports whether a copy of a key equals it. What an interface holds is checked when it is met.
func canKeyAMap(t reflect.Type) bool { return immutable(t) || t.Kind() == reflect.Interface }

func (c *compiler) structure(n *node) {
	t := n.typ
	kind := t.Kind()
	scalar, isScalar := scalarOps[kind]
	switch {
	case isScalar:
		n.op = scalar
	case IsTime(t):
		n.op = opTime
	case t == reflect.TypeFor[*time.Location]():
		n.op = opLocation
	case comesBackZero(t):
		n.op = opReset
	case kind == reflect.Struct && !c.hidden && isSealed(t) && !c.exposed(t, map[reflect.Type]bool{}):
		n.fault = sealedFault(t)
	case kind == reflect.Struct:
		n.op = opStruct
		c.fields(n)
	case kind == reflect.Array:
		n.op, n.length, n.elem = opArray, t.Len(), c.node(t.Elem())
		if n.elem.isByte() {
			n.op = opByteArray
		}
	case kind == reflect.Slice:
		n.op, n.elem = opSlice, c.node(t.Elem())
		if n.elem.isByte() {
			n.op = opBytes
		}
	case kind == reflect.Pointer && (!c.hidden || t.Elem() == reflect.TypeFor[big.Int]()):
		n.op, n.elem = opPointer, c.node(t.Elem())
	case kind == reflect.Map && !c.hidden:
		n.op, n.maps, n.key, n.elem = opMap, mapperFor(t), c.node(t.Key()), c.node(t.Elem())
		if !canKeyAMap(t.Key()) {
			n.fault = mapKeyFault(t)
		}
	case kind == reflect.Interface && t.NumMethod() == 0 && !c.hidden:
		n.op = opAny
	default:
		n.fault = kindFault(t)
	}
}

func (n *node) isByte() bool { return n.op == opUint && n.size == 1 }

func (c *compiler) fields(n *node) {
	for f := range n.typ.Fields() {
		if !HoldsData(&f) {
			continue
		}
		if pointer := mem.AtomicPointer(n.typ); pointer != nil {
			f.Type = pointer
			c.beyondShape = append(c.beyondShape, shapeOf(pointer, false))
		}
		child := field{c.node(f.Type), f.Offset, f.Name}
		n.fields = append(n.fields, child)
		if !child.immutable {
			n.mutable = append(n.mutable, child)
		}
	}
}
