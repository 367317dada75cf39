package corral

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/klauspost/compress/s2"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/tasks"
	"github.com/corral/corral/internal/value"
	"github.com/corral/corral/internal/value/fingerprint"
	"github.com/corral/corral/internal/value/heap"
)

const (
	maxValueSize = 8 << 20
	compressFrom = 4 << 10
)

// WithCodec replaces the default codec, and waives its check that V can be stored intact:
//
//	corral.WithCodec(json.Marshal, json.Unmarshal)
//	corral.WithCodec(proto.Marshal, proto.Unmarshal)
//
// The functions are given a pointer: V itself if it is one, and otherwise a *V. New calls marshal with
// made-up values, so that it can tell this codec's entries from those of another.
func WithCodec[T any](marshal func(T) ([]byte, error), unmarshal func([]byte, T) error) Setting {
	return option("WithCodec", func(c *config) {
		c.userCodec = newUserCodec(c, marshal, unmarshal)
	})
}

// WithTypeCodec encodes one type with the given functions wherever it occurs in V: in fields, slices,
// maps and pointers, and inside an any. The rest of V keeps the default codec and its check.
//
//	corral.WithTypeCodec(proto.Marshal, proto.Unmarshal) // every protobuf message
//	corral.WithTypeCodec(marshalMoney, unmarshalMoney)   // functions of a *Money
//
// T is a pointer to the type, or an interface with methods, which stands for each type whose pointer
// implements it. The functions must be safe for concurrent use, and are not called for a nil pointer
// or a zero value. As with WithCodec, New calls marshal with made-up values. Give the option once for
// each type.
func WithTypeCodec[T any](marshal func(T) ([]byte, error), unmarshal func([]byte, T) error) Setting {
	return option("WithTypeCodec", func(c *config) {
		t := reflect.TypeFor[T]()
		c.require(t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface && t.NumMethod() > 0,
			"its functions take %v, but must take a pointer to the type that they serve, or an interface with methods", t)
		c.typeCodecs = append(c.typeCodecs, newUserCodec(c, marshal, unmarshal))
	})
}

// newUserCodec reports only the types of the functions' errors, since their texts may quote a value.
func newUserCodec[T any](c *config, marshal func(T) ([]byte, error), unmarshal func([]byte, T) error) *value.Codec {
	c.require(marshal != nil && unmarshal != nil, "a function is nil")
	codec := &value.Codec{Takes: reflect.TypeFor[T]()}
	codec.Marshal = func(pointer any) ([]byte, error) {
		data, err := marshal(pointer.(T))
		if err != nil {
			return nil, fmt.Errorf("the codec's marshal function returned a %T", err)
		}
		return data, nil
	}
	codec.Unmarshal = func(pointer any, data []byte) error {
		if err := unmarshal(data, pointer.(T)); err != nil {
			return fmt.Errorf("the codec's unmarshal function returned a %T", err)
		}
		return nil
	}
	codec.Fingerprint = func(t reflect.Type) uint64 { return value.TagShape(t) ^ fingerprint.Of(t, codec.Marshal) }
	return codec
}

// WithSharedValues lets callers share one copy of a value, which saves making one for each. No caller
// may then change a value, or anything it points to.
func WithSharedValues() Setting {
	return option("WithSharedValues", func(c *config) { c.sharedValues = true })
}

// sharedValue is a value that several callers may draw on.
type sharedValue[V any] struct {
	value V
	// payload is its encoding by a user's codec, which makes copies from that.
	payload string
	// bytes is the heap that value refers to. It is known only where the local tier would keep value.
	bytes int
}

// codec encodes, decodes and copies values, with either the default plan or the user's functions.
type codec[V any] struct {
	plan      *value.Plan[V]
	user      *value.Codec
	shape     uint64
	pointee   reflect.Type // if V is a pointer
	shareable bool         // callers need no copy
	hasTier   bool
}

func newCodec[V any](c *config) (*codec[V], error) {
	cd := &codec[V]{user: c.userCodec, shareable: c.sharedValues || value.Immutable[V](), hasTier: c.local.entries > 0}
	if t := reflect.TypeFor[V](); t.Kind() == reflect.Pointer {
		cd.pointee = t.Elem()
	}
	var err error
	if cd.user == nil {
		cd.plan, err = value.NewPlan[V](c.typeCodecs...)
		cd.shape = cd.plan.Shape()
	} else {
		cd.shape, err = userCodecShape(c, reflect.TypeFor[V]())
	}
	return cd, err
}

// userCodecShape checks that WithCodec's functions can take values of type t, and returns their shape.
func userCodecShape(c *config, t reflect.Type) (uint64, error) {
	given := value.PointerTo(t)
	switch {
	case len(c.typeCodecs) > 0:
		return 0, errors.New("WithTypeCodec would have no effect, since WithCodec encodes the whole value")
	case !given.AssignableTo(c.userCodec.Takes):
		return 0, fmt.Errorf("WithCodec: its functions take a %v, but would be given a %v", c.userCodec.Takes, given)
	}
	return c.userCodec.Fingerprint(given.Elem()), nil
}

func (c *codec[V]) pointerTo(v *V) any {
	if c.pointee != nil {
		return *v
	}
	return v
}

func (c *codec[V]) isNilPointer(v *V) bool {
	return c.pointee != nil && reflect.ValueOf(*v).IsNil()
}

var scratch = sync.Pool{New: func() any { return new([]byte) }}

// withScratch lends fn an empty buffer, and keeps the one it returns.
func withScratch(fn func(buf []byte) []byte) {
	buf := scratch.Get().(*[]byte)
	*buf = fn((*buf)[:0])
	if cap(*buf) <= 2*maxValueSize {
		scratch.Put(buf)
	}
}

// encode returns the payload of a value that was just loaded. forKeeping says that the value will be
// kept, though the load function may go on using it.
func (c *codec[V]) encode(v *sharedValue[V], forKeeping bool) (payload string, err error) {
	payload, err = c.marshal(&v.value)
	// Only a decoded value is known to hold no more than it seems to: a loaded string may be a slice of
	// a huge buffer. A user's codec must also show that it can make copies.
	if err == nil && (forKeeping || c.copiesFromPayload()) {
		var private sharedValue[V]
		err = c.decodeShared(&private, payload)
		if err == nil {
			*v = private
		}
	}
	return payload, err
}

func (c *codec[V]) marshal(v *V) (payload string, err error) {
	if c.user != nil {
		data, err := c.user.Marshal(c.pointerTo(v))
		return string(data), err
	}
	withScratch(func(buf []byte) []byte {
		buf, err = c.plan.Append(buf, v)
		payload = string(buf)
		return buf
	})
	return payload, err
}

func (c *codec[V]) decodeRecord(r *entry.Record, into *sharedValue[V]) error {
	payload, err := unpack(r)
	if err != nil {
		return err
	}
	if c.hasTier && c.copiesFromPayload() && !r.Compressed {
		payload = strings.Clone(payload) // it is a slice of Redis's whole reply
	}
	return c.decodeShared(into, payload)
}

func (c *codec[V]) copiesFromPayload() bool { return c.user != nil && !c.shareable }

// decodeShared decodes a value, along with what it takes to copy it and to keep it.
func (c *codec[V]) decodeShared(into *sharedValue[V], payload string) (err error) {
	switch {
	case c.user == nil && c.hasTier:
		into.bytes, err = c.plan.DecodeToKeep(&into.value, payload)
		return err
	case c.user == nil:
		return c.plan.Decode(&into.value, payload)
	case c.copiesFromPayload():
		into.payload = payload
	case c.hasTier:
		first, twin := new(V), new(V)
		if err := errors.Join(c.unmarshal(first, payload), c.unmarshal(twin, payload)); err != nil {
			return err
		}
		into.value, into.bytes = *first, heap.Decoded(first, twin, len(payload))
		return nil
	}
	return c.unmarshal(&into.value, payload)
}

// unmarshal decodes with the user's codec.
func (c *codec[V]) unmarshal(into *V, payload string) error {
	v := new(V) // so that into, which may be on a stack, is not handed to user code
	if c.pointee != nil {
		reflect.ValueOf(v).Elem().Set(reflect.New(c.pointee))
	}
	err := tasks.Protect(func() error { return c.user.Unmarshal(c.pointerTo(v), []byte(payload)) })
	if err == nil {
		*into = *v
	}
	return err
}

// copyOut sets *into, which is zero, to a copy of v's value.
func (c *codec[V]) copyOut(into *V, v *sharedValue[V]) error {
	if c.user != nil {
		return c.unmarshal(into, v.payload)
	}
	return c.plan.Copy(into, &v.value)
}

// size drops from v, which is the local tier's own, what the tier does not need. It returns the heap
// that v then holds, itself included.
func (c *codec[V]) size(v *sharedValue[V]) int {
	if c.copiesFromPayload() {
		*v = sharedValue[V]{payload: v.payload}
	}
	return heap.Object(int(reflect.TypeFor[sharedValue[V]]().Size())) + heap.Bytes(len(v.payload)) + v.bytes
}

// pack puts a payload in a record, compressed if that pays.
func pack(r *entry.Record, payload string) {
	r.Payload = payload
	if len(payload) < compressFrom {
		return
	}
	withScratch(func(buf []byte) []byte {
		buf = s2.Encode(buf[:cap(buf)], []byte(payload))
		if len(buf) < len(payload)-len(payload)/4 {
			r.Payload, r.Compressed = string(buf), true
		}
		return buf
	})
}

func unpack(r *entry.Record) (payload string, err error) {
	if !r.Compressed {
		return r.Payload, nil
	}
	packed := []byte(r.Payload)
	if size, err := s2.DecodedLen(packed); err != nil || size > maxValueSize {
		return "", errors.New("the compressed payload is damaged")
	}
	withScratch(func(buf []byte) []byte {
		buf, err = s2.Decode(buf[:cap(buf)], packed)
		payload = string(buf)
		return buf
	})
	return payload, err
}
