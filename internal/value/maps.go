package value

import (
	"errors"
	"maps"
	"reflect"

	"github.com/corral/corral/internal/value/mem"
)

var errMapKey = errors.New("a map key is or holds a reference")

// mapper walks the entries of the map at a, which is not nil, or in decode makes it.
type mapper interface {
	encode(w *walk, b []byte, n *node, a mem.Addr) []byte
	decode(d *decoder, n *node, a mem.Addr, count int) bool
	detach(w *walk, n *node, a mem.Addr)
}

// commonMaps are walked without reflection, which saves 4 allocations and a third to a half of the instructions on
// the JSON value of BenchmarkPlan.
var commonMaps = map[reflect.Type]mapper{
	reflect.TypeFor[map[string]any]():      stringMap[any]{},
	reflect.TypeFor[map[string]string]():   stringMap[string]{},
	reflect.TypeFor[map[string][]string](): stringMap[[]string]{},
	reflect.TypeFor[map[string]bool]():     stringMap[bool]{},
	reflect.TypeFor[map[string]int]():      stringMap[int]{},
	reflect.TypeFor[map[string]int64]():    stringMap[int64]{},
	reflect.TypeFor[map[string]float64]():  stringMap[float64]{},
}

func mapperFor(t reflect.Type) mapper {
	for common, typed := range commonMaps {
		if t.ConvertibleTo(common) && t.Elem() == common.Elem() {
			return typed
		}
	}
	return reflectedMap{}
}

type stringMap[E any] struct{}

func (stringMap[E]) encode(w *walk, b []byte, n *node, a mem.Addr) []byte {
	for key, elem := range *mem.As[map[string]E](a) {
		b = w.encode(w.encodeString(b, key), n.elem, mem.Borrowed(&elem))
	}
	return b
}

func (stringMap[E]) decode(d *decoder, n *node, a mem.Addr, count int) bool {
	m := make(map[string]E, count)
	*mem.As[map[string]E](a) = m
	for range count {
		var key string
		var elem E
		if !d.decodeString(&key) || !d.decode(n.elem, mem.Borrowed(&elem)) {
			return false
		}
		m[key] = elem
	}
	return true
}

func (stringMap[E]) detach(w *walk, n *node, a mem.Addr) {
	original := *mem.As[map[string]E](a)
	if n.elem.immutable {
		*mem.As[map[string]E](a) = maps.Clone(original)
		return
	}
	m := make(map[string]E, len(original))
	*mem.As[map[string]E](a) = m
	for key, elem := range original {
		w.detach(n.elem, mem.Borrowed(&elem))
		m[key] = elem
	}
}

type reflectedMap struct{}

// entry is room on the heap for one key and element at a time.
type entry struct {
	key, elem           mem.Addr
	keyValue, elemValue reflect.Value
}

func newEntry(n *node) entry {
	key, elem := n.key.mem.New(), n.elem.mem.New()
	return entry{key, elem, n.key.mem.Value(key), n.elem.mem.Value(elem)}
}

// keyIsPlain checks what a key of type any holds: a copy of a pointer would not equal it, and a slice is no key.
func (e entry) keyIsPlain(n *node) bool {
	if n.key.op != opAny || e.keyValue.IsNil() {
		return true
	}
	return immutable(e.keyValue.Elem().Type()) && e.keyValue.Comparable()
}

// eachEntry calls visit with a shallow copy of each entry of the map at a.
func (w *walk) eachEntry(n *node, a mem.Addr, visit func(entry)) {
	m := reflect.ValueOf(n.mem.Box(a))
	if m.Len() == 0 {
		return
	}
	e := newEntry(n)
	for iter := m.MapRange(); w.err == nil && iter.Next(); {
		e.keyValue.SetIterKey(iter)
		e.elemValue.SetIterValue(iter)
		if !e.keyIsPlain(n) {
			w.fail(errMapKey)
		}
		visit(e)
	}
}

func (reflectedMap) encode(w *walk, b []byte, n *node, a mem.Addr) []byte {
	w.eachEntry(n, a, func(e entry) { b = w.encode(w.encode(b, n.key, e.key), n.elem, e.elem) })
	return b
}

func (reflectedMap) decode(d *decoder, n *node, a mem.Addr, count int) bool {
	m := reflect.MakeMapWithSize(n.typ, count)
	n.mem.Value(a).Set(m)
	if count == 0 {
		return true
	}
	e := newEntry(n)
	for range count {
		e.keyValue.SetZero()
		e.elemValue.SetZero()
		if !d.decode(n.key, e.key) || !d.decode(n.elem, e.elem) {
			return false
		}
		if !e.keyIsPlain(n) {
			return d.fail(errMapKey)
		}
		m.SetMapIndex(e.keyValue, e.elemValue)
	}
	return true
}

func (reflectedMap) detach(w *walk, n *node, a mem.Addr) {
	m := reflect.MakeMapWithSize(n.typ, n.mem.Value(a).Len())
	w.eachEntry(n, a, func(e entry) {
		w.detach(n.key, e.key)
		w.detach(n.elem, e.elem)
		m.SetMapIndex(e.keyValue, e.elemValue)
	})
	n.mem.Value(a).Set(m)
}
