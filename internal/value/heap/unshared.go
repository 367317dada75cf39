package heap

import (
	"reflect"

	"github.com/corral/corral/internal/value/mem"
)

// channelHeader is what a channel takes without its buffer.
const channelHeader = 112

// Decoded returns the memory that *pointer refers to, for a value that other code has decoded from inputSize bytes.
//
// *twin was decoded from the same bytes. What the two share is global, such as a type's description:
// it does not count, and is not read, since others may be changing it. What a function value holds cannot be seen.
func Decoded(pointer, twin any, inputSize int) int {
	var m measure
	root := pair{reflect.ValueOf(pointer).Elem(), reflect.ValueOf(twin).Elem()}
	m.visit(root)
	for len(m.pending) > 0 { // not by recursion, since a list may be very long
		next := m.pending[len(m.pending)-1]
		m.pending = m.pending[:len(m.pending)-1]
		m.visit(next)
	}
	if m.mayHoldInput {
		m.bytes += Bytes(inputSize)
	}
	return m.bytes
}

// pair is a value, and what stands in its place in the twin, if anything does.
type pair struct{ value, twin reflect.Value }

// part applies get to both sides.
func (p pair) part(get func(reflect.Value) reflect.Value) pair {
	if !p.twin.IsValid() {
		return pair{value: get(p.value)}
	}
	return pair{get(p.value), get(p.twin)}
}

type reference struct {
	address uintptr
	length  int
	typ     reflect.Type
}

type measure struct {
	bytes int
	// mayHoldInput is set by text that may be a slice of the whole input, or be interned and yet used by nothing else.
	mayHoldInput bool
	seen         map[reference]bool
	pending      []pair
}

func (m *measure) visit(p pair) {
	v := p.value
	if p.twin.IsValid() && p.twin.Type() != v.Type() {
		p.twin = reflect.Value{}
	}
	switch v.Kind() {
	case reflect.String:
		m.mayHoldInput = m.mayHoldInput || v.Len() > 0
		if !p.twin.IsValid() || mem.StringData(v.String()) != mem.StringData(p.twin.String()) {
			m.bytes += Bytes(v.Len())
		}
	case reflect.Struct:
		m.visitStruct(p)
	case reflect.Array:
		m.visitElements(p)
	case reflect.Interface:
		if !v.IsNil() {
			m.bytes += Object(int(v.Elem().Type().Size()))
			m.pending = append(m.pending, p.part(reflect.Value.Elem))
		}
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Chan:
		if m.firstVisit(p) {
			m.visitTarget(p)
		}
	default:
	}
}

func (m *measure) visitStruct(p pair) {
	t := p.value.Type()
	if t.PkgPath() == "unique" {
		m.mayHoldInput = true
	}
	if pointer := mem.AtomicPointer(t); pointer != nil {
		m.visit(p.part(func(v reflect.Value) reflect.Value {
			return reflect.NewAt(pointer.Elem(), v.Field(v.NumField()-1).UnsafePointer())
		}))
		return
	}
	for i := range t.NumField() {
		m.visit(p.part(func(v reflect.Value) reflect.Value { return v.Field(i) }))
	}
}

func (m *measure) visitElements(p pair) {
	if !HasPointers(p.value.Type().Elem()) {
		return
	}
	for i := range p.value.Len() {
		element := pair{value: p.value.Index(i)}
		if p.twin.IsValid() && i < p.twin.Len() {
			element.twin = p.twin.Index(i)
		}
		m.pending = append(m.pending, element)
	}
}

// firstVisit reports whether a reference leads to memory that is the value's own, and has not been counted.
func (m *measure) firstVisit(p pair) bool {
	v := p.value
	if v.IsNil() || (p.twin.IsValid() && p.twin.Pointer() == v.Pointer()) {
		return false
	}
	ref := reference{address: v.Pointer(), typ: v.Type()}
	if v.Kind() == reflect.Slice {
		ref.length = v.Len()
	}
	if m.seen == nil {
		m.seen = map[reference]bool{}
	}
	first := !m.seen[ref]
	m.seen[ref] = true
	return first
}

func (m *measure) visitTarget(p pair) {
	v, elem := p.value, p.value.Type().Elem()
	switch v.Kind() {
	case reflect.Pointer:
		m.bytes += Array(elem, 1)
		m.pending = append(m.pending, p.part(reflect.Value.Elem))
	case reflect.Slice:
		m.bytes += Array(elem, v.Cap())
		m.mayHoldInput = m.mayHoldInput || elem.Kind() == reflect.Uint8
		m.visitElements(p)
	case reflect.Map:
		m.bytes += Map(v.Type(), v.Len())
		m.visitEntries(p)
	default:
		m.bytes += channelHeader + Array(elem, v.Cap())
	}
}

// visitEntries pairs entries by key. Where a key has no equal, as a pointer has not, any entry stands in: it still
// shows which fields lead to something global.
func (m *measure) visitEntries(p pair) {
	var anyKey, anyElem, twinMap reflect.Value
	if p.twin.IsValid() && p.twin.Len() > 0 {
		twinMap = mem.Readable(p.twin)
		first := twinMap.MapRange()
		first.Next()
		anyKey, anyElem = first.Key(), first.Value()
	}
	for key, elem := range mem.Readable(p.value).Seq2() {
		keys, elems := pair{key, anyKey}, pair{elem, anyElem}
		if twinMap.IsValid() && twinMap.MapIndex(key).IsValid() {
			elems.twin = twinMap.MapIndex(key)
			if key.Kind() == reflect.Pointer || key.Kind() == reflect.Interface && key.Elem().Kind() == reflect.Pointer {
				keys.twin = key // both maps have this very pointer
			}
		}
		m.pending = append(m.pending, keys, elems)
	}
}
