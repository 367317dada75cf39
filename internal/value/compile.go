package value

import (
	"fmt"
	"math/big"
	"reflect"

	"github.com/corral/corral/internal/value/heap"
	"github.com/corral/corral/internal/value/mem"
)

// op says how a node is carried.
type op uint8

const (
	opString op = iota
	opInt
	opUint
	opBool
	opFloat32
	opFloat64
	opComplex64
	opComplex128
	opTime
	opBytes
	opByteArray
	opStruct
	opArray
	opSlice
	opPointer
	opMap
	opAny
	opMarshaler
)

var scalarOps = map[reflect.Kind]op{
	reflect.String: opString, reflect.Bool: opBool,
	reflect.Int: opInt, reflect.Int8: opInt, reflect.Int16: opInt, reflect.Int32: opInt, reflect.Int64: opInt,
	reflect.Uint: opUint, reflect.Uint8: opUint, reflect.Uint16: opUint, reflect.Uint32: opUint, reflect.Uint64: opUint,
	reflect.Uintptr: opUint,
	reflect.Float32: opFloat32, reflect.Float64: opFloat64, reflect.Complex64: opComplex64, reflect.Complex128: opComplex128,
}

// node is the plan for one type.
type node struct {
	op          op
	immutable   bool
	hasPointers bool
	size        uintptr
	minWire     int // no encoding of the type is shorter
	length      int // of an array

	fields    []field
	mutable   []field // the fields that a shallow copy still shares
	key, elem *node
	maps      mapper
	marshaler *marshaler
	hidden    *node // a marshaler's state, if that is plain enough to copy directly

	typ reflect.Type
	mem *mem.Type
}

type field struct {
	*node
	offset uintptr
}

// at returns the address of element i of the array of n that starts at first.
func (n *node) at(first mem.Addr, i int) mem.Addr { return first.Add(uintptr(i) * n.size) }

// nilable reports whether the type can itself be written as nil, so that a pointer to it needs a wrapper.
func (n *node) nilable() bool {
	switch n.op {
	case opBytes, opSlice, opPointer, opMap, opAny, opMarshaler:
		return true
	default:
		return false
	}
}

type compiler struct {
	// hidden compiles a marshaler's state, for copying only. It admits unexported fields, but of pointers only those
	// to a big.Int: what any other points to may be interned, or be more than the value's own.
	hidden bool
	nodes  map[reflect.Type]*node
	order  []*node
}

func compile(t reflect.Type, hidden bool) (*node, error) {
	c := compiler{hidden: hidden, nodes: map[reflect.Type]*node{}}
	name := t.Name()
	if name == "" {
		name = "value"
	}
	root, err := c.node(t, name)
	if err != nil {
		return nil, err
	}
	for _, n := range c.order {
		n.setMinWire()
	}
	return root, nil
}

func (c *compiler) node(t reflect.Type, path string) (*node, error) {
	if n := c.nodes[t]; n != nil {
		return n, nil
	}
	n := &node{typ: t, mem: mem.TypeOf(t), size: t.Size(), immutable: immutable(t), hasPointers: heap.HasPointers(t)}
	c.nodes[t] = n
	c.order = append(c.order, n)
	after := len(c.order)

	err := c.structure(n, path)
	if err == nil || c.hidden {
		return n, err
	}
	// What was compiled on the way may lean on this node, or on one that failed.
	for _, abandoned := range c.order[after:] {
		delete(c.nodes, abandoned.typ)
	}
	c.order = c.order[:after]
	n.marshaler = marshalerOf(t)
	if n.marshaler == nil {
		return nil, err
	}
	n.op = opMarshaler
	if hidden, err := compile(t, true); err == nil {
		n.hidden = hidden
	}
	return n, nil
}

func (c *compiler) structure(n *node, path string) (err error) {
	t := n.typ
	kind := t.Kind()
	scalar, isScalar := scalarOps[kind]
	switch {
	case isScalar:
		n.op = scalar
	case IsTime(t):
		n.op = opTime
	case kind == reflect.Struct:
		n.op = opStruct
		err = c.fields(n, path)
	case kind == reflect.Array:
		n.op, n.length = opArray, t.Len()
		if t.Elem().Kind() == reflect.Uint8 {
			n.op = opByteArray
		}
		n.elem, err = c.node(t.Elem(), path+"[]")
	case kind == reflect.Slice:
		n.op = opSlice
		if t.Elem().Kind() == reflect.Uint8 {
			n.op = opBytes
		}
		n.elem, err = c.node(t.Elem(), path+"[]")
	case kind == reflect.Pointer && (!c.hidden || t.Elem() == reflect.TypeFor[big.Int]()):
		n.op = opPointer
		n.elem, err = c.node(t.Elem(), path)
	case kind == reflect.Map && !c.hidden:
		n.op, n.maps = opMap, mapperFor(t)
		err = c.entries(n, path)
	case kind == reflect.Interface && t.NumMethod() == 0 && !c.hidden:
		n.op = opAny
	case kind == reflect.Interface:
		err = refuse(path, fmt.Sprintf("is an interface with methods (%v)", t), "use a concrete type")
	default:
		err = refuse(path, fmt.Sprintf("is a %v", kind), "remove it")
	}
	return err
}

func (c *compiler) fields(n *node, path string) error {
	for f := range n.typ.Fields() {
		if !HoldsData(&f) {
			continue
		}
		fieldPath := path + "." + f.Name
		if !f.IsExported() && !c.hidden && !embedsStruct(&f) {
			return refuse(fieldPath, "is unexported", "export it")
		}
		child, err := c.node(f.Type, fieldPath)
		if err != nil {
			return err
		}
		n.fields = append(n.fields, field{child, f.Offset})
		if !child.immutable {
			n.mutable = append(n.mutable, field{child, f.Offset})
		}
	}
	return nil
}

func embedsStruct(f *reflect.StructField) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return f.Anonymous && t.Kind() == reflect.Struct
}

func (c *compiler) entries(n *node, path string) (err error) {
	key := n.typ.Key()
	n.key, err = c.node(key, path+"[key]")
	if err != nil {
		return err
	}
	if !immutable(key) && key.Kind() != reflect.Interface {
		return refuse(path, fmt.Sprintf("has keys (%v) that hold a pointer or interface, so a copy may not equal them", key),
			"key the map by plain values")
	}
	n.elem, err = c.node(n.typ.Elem(), path+"[]")
	return err
}

func refuse(path, problem, remedy string) error {
	return fmt.Errorf("%s %s: %s, give the type that holds it its own MarshalBinary and UnmarshalBinary, "+
		"or use corral.WithCodec", path, problem, remedy)
}

// setMinWire runs last, because in a recursive type a field can be compiled before its own fields are.
func (n *node) setMinWire() int {
	if n.minWire > 0 {
		return n.minWire
	}
	n.minWire = 1
	switch n.op {
	case opStruct:
		for _, f := range n.fields {
			n.minWire += f.setMinWire()
		}
	case opArray, opByteArray:
		if n.length > 0 {
			n.minWire += n.length * n.elem.setMinWire()
		}
	default:
	}
	return n.minWire
}
