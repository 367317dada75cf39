package value

import (
	"reflect"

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
	opLocation
	opReset // state that comes back as zero, such as a lock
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

	fault *fault // why the type cannot be carried, apart from the faults of its parts

	typ reflect.Type
	mem *mem.Type
}

type field struct {
	*node
	offset uintptr
	name   string
}

// at returns the address of element i of the array of n that starts at first.
func (n *node) at(first mem.Addr, i int) mem.Addr { return first.Add(uintptr(i) * n.size) }

// nilable reports whether the type can itself be written as nil, so that a pointer to it needs a wrapper.
func (n *node) nilable() bool {
	switch n.op {
	case opBytes, opSlice, opPointer, opMap, opAny, opMarshaler, opLocation:
		return true
	default:
		return false
	}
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
