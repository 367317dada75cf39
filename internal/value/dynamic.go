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
// bare. One that is listed below is written as [tag, value], and any other as [tag, fingerprint, value].
type dynamicKind struct {
	*node
	tag uint64
	// learned is set for a type that is not listed. Its tag is a hash, and its fingerprint covers what the tag does not.
	learned     bool
	fingerprint uint64
	err         error // why the type cannot be carried
}

// isLevel reports whether the kind counts towards maxDepth. A struct can hold another in an any, with no pointer
// between them.
func (k *dynamicKind) isLevel() bool { return k.learned && !k.mem.Direct() }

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
	n, err := new(compiler).compile(t)
	if err != nil {
		panic(err) // the list above is at fault
	}
	kind := &dynamicKind{node: n, tag: uint64(len(kindsByTag))}
	kindsByTag = append(kindsByTag, kind)
	kindsByType[t] = kind
}

// kindOf returns nil for nil, and for a type that cannot be carried, which also ends the walk.
func (w *walk) kindOf(v any) *dynamicKind {
	if v == nil || w.err != nil {
		return nil
	}
	kind := w.held.kindOf(reflect.TypeOf(v))
	if kind.err != nil {
		w.fail(kind.err)
		return nil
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
	if kind.learned {
		b = msgp.AppendUint64(msgp.AppendUint64(msgp.AppendArrayHeader(b, 3), kind.tag), kind.fingerprint)
	} else {
		b = msgp.AppendUint64(msgp.AppendArrayHeader(b, 2), kind.tag)
	}
	switch held := kind.mem.Unbox(v); {
	case !kind.isLevel():
		b = w.encode(b, kind.node, held)
	case w.enter(held, int(kind.size)):
		b = w.encode(b, kind.node, held)
		w.leave()
	}
	return b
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
		ok = d.decodeTagged(v)
	}
	return ok
}

func (d *decoder) decodeTagged(v *any) bool {
	var items uint32
	var tag uint64
	switch {
	case !read(d, &items, msgp.ReadArrayHeaderBytes) || !read(d, &tag, msgp.ReadUint64Bytes):
		return false
	case items == 3:
		return d.decodeLearned(tag, v)
	case items == 2 && tag < uint64(len(kindsByTag)):
		return d.decodeHeld(kindsByTag[tag], v)
	}
	return d.fail(fmt.Errorf("no type has the tag %d and %d items", tag, items))
}

func (d *decoder) decodeLearned(tag uint64, v *any) bool {
	var fingerprint uint64
	if !read(d, &fingerprint, msgp.ReadUint64Bytes) {
		return false
	}
	kind := d.held.kindByTag(tag)
	switch {
	case kind == nil || kind.fingerprint != fingerprint:
		return d.fail(ErrUnknownType)
	case !kind.isLevel():
		return d.decodeHeld(kind, v)
	case d.depth >= maxDepth:
		return d.fail(errTooDeep)
	}
	d.depth++
	ok := d.claim(1, kind.minWire) && d.decodeHeld(kind, v)
	d.depth--
	return ok
}

func (d *decoder) decodeHeld(kind *dynamicKind, v *any) bool {
	var word mem.Addr
	held := mem.Borrowed(&word)
	if !kind.mem.Direct() {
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
	case kind.mem.Direct():
		w.detach(kind.node, kind.mem.Unbox(v)) // a word of *v itself, which is already a copy
	case !kind.isLevel():
		w.detachBox(kind, v)
	case w.enter(kind.mem.Unbox(v), int(kind.size)):
		w.detachBox(kind, v)
		w.leave()
	}
}

func (w *walk) detachBox(kind *dynamicKind, v *any) {
	held := kind.mem.Clone(kind.mem.Unbox(v))
	w.detach(kind.node, held)
	*v = kind.mem.Box(held)
}
