package value

import (
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"github.com/tinylib/msgp/msgp"

	"github.com/corral/corral/internal/value/mem"
)

// dynamicKind is a type that an empty interface may hold. Strings, bools and float64s, the bulk of JSON, are written
// bare; any other is written as [tag, value].
type dynamicKind struct {
	*node
	tag uint64
}

// boxSize is the most that a string or number takes once it is in an interface.
const boxSize = 16

var (
	kindsByTag  []*dynamicKind
	kindsByType = map[reflect.Type]*dynamicKind{}
)

// The order gives the tags, which are stored data: add only at the end.
func init() {
	addKinds[any]()
	addKinds[string]()
	addKinds[bool]()
	addKinds[float64]()
	addKinds[float32]()
	addKinds[int]()
	addKinds[int8]()
	addKinds[int16]()
	addKinds[int32]()
	addKinds[int64]()
	addKinds[uint]()
	addKinds[uint8]()
	addKinds[uint16]()
	addKinds[uint32]()
	addKinds[uint64]()
	addKinds[uintptr]()
	addKinds[complex64]()
	addKinds[complex128]()
	addKinds[time.Time]()
	addKinds[time.Duration]()
	addKinds[json.Number]()
	addKinds[json.RawMessage]()
	addKinds[[]byte]()
	addKinds[[]string]()
	addKinds[map[string]any]()
	addKind(reflect.TypeFor[map[any]any]())
}

// addKinds admits T, slices of it and maps of it by string.
func addKinds[T any]() {
	addKind(reflect.TypeFor[T]())
	addKind(reflect.TypeFor[[]T]())
	addKind(reflect.TypeFor[map[string]T]())
}

func addKind(t reflect.Type) {
	if t.Kind() == reflect.Interface || kindsByType[t] != nil {
		return
	}
	n, err := compile(t, false)
	if err != nil {
		panic(err) // the list above is at fault
	}
	kind := &dynamicKind{n, uint64(len(kindsByTag))}
	kindsByTag = append(kindsByTag, kind)
	kindsByType[t] = kind
}

// kindOf returns nil for nil, and for a type that cannot be carried, which also ends the walk.
func (w *walk) kindOf(v any) *dynamicKind {
	if v == nil || w.err != nil {
		return nil
	}
	kind := kindsByType[reflect.TypeOf(v)]
	if kind == nil {
		w.fail(fmt.Errorf("an interface holds a %T, but only JSON values and basic types can be cached in one: "+
			"use a concrete type or corral.WithCodec", v))
	}
	return kind
}

func (w *walk) encodeAny(b []byte, v *any) []byte {
	switch held := (*v).(type) {
	case string:
		return w.encodeString(b, held)
	case bool:
		return msgp.AppendBool(b, held)
	case float64:
		return msgp.AppendFloat64(b, held)
	}
	kind := w.kindOf(*v)
	if kind == nil {
		return msgp.AppendNil(b)
	}
	b = msgp.AppendUint64(msgp.AppendArrayHeader(b, 2), kind.tag)
	return w.encode(b, kind.node, kind.mem.Unbox(v))
}

func (d *decoder) decodeAny(v *any) (ok bool) {
	switch msgp.NextType(d.rest) {
	case msgp.StrType:
		var s string
		ok = d.decodeString(&s)
		*v = s
		d.allocatedBytes(boxSize)
	case msgp.BoolType:
		held, rest, err := msgp.ReadBoolBytes(d.rest)
		*v, ok = held, d.advance(rest, err)
	case msgp.Float64Type:
		held, rest, err := msgp.ReadFloat64Bytes(d.rest)
		*v, ok = held, d.advance(rest, err)
		d.allocatedBytes(boxSize)
	default:
		ok = d.expectArray(2) && d.decodeTagged(v)
	}
	return ok
}

func (d *decoder) decodeTagged(v *any) bool {
	tag, rest, err := msgp.ReadUint64Bytes(d.rest)
	if !d.advance(rest, err) {
		return false
	}
	if tag >= uint64(len(kindsByTag)) {
		return d.fail(fmt.Errorf("no type has the tag %d", tag))
	}
	kind := kindsByTag[tag]
	var m mem.Addr // an interface holds a map directly, so that needs no room on the heap
	held := mem.Borrowed(&m)
	if kind.op != opMap {
		held = kind.mem.New()
		d.allocated(kind.node, 1)
	}
	ok := d.decode(kind.node, held)
	*v = kind.mem.Box(held)
	return ok
}

func (w *walk) detachAny(v *any) {
	switch (*v).(type) {
	case string, bool, float64, int, int64:
		return
	}
	switch kind := w.kindOf(*v); {
	case kind == nil || kind.immutable:
	case kind.op == opMap:
		w.detach(kind.node, kind.mem.Unbox(v)) // the map is a word of *v itself, which is already a copy
	default:
		held := kind.mem.Clone(kind.mem.Unbox(v))
		w.detach(kind.node, held)
		*v = kind.mem.Box(held)
	}
}
