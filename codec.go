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
		c.require(marshal != nil && unmarshal != nil, "a function is nil")
		c.userCodec = &userCodec{
			takes:     reflect.TypeFor[T](),
			marshal:   func(pointer any) ([]byte, error) { return marshal(pointer.(T)) },
			unmarshal: func(data []byte, pointer any) error { return unmarshal(data, pointer.(T)) },
		}
	})
}

// WithSharedValues lets callers share one copy of a value, which saves making one for each. No caller
// may then change a value, or anything it points to.
func WithSharedValues() Setting {
	return option("WithSharedValues", func(c *config) { c.sharedValues = true })
}

type userCodec struct {
	takes     reflect.Type
	marshal   func(pointer any) ([]byte, error)
	unmarshal func(data []byte, pointer any) error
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
	user      *userCodec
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
		cd.plan, err = value.NewPlan[V]()
		cd.shape = value.Shape[V]()
	} else {
		cd.shape, err = cd.user.shapeFor(reflect.TypeFor[V]())
		cd.shape ^= value.TagShape[V]()
	}
	return cd, err
}

// shapeFor checks that the codec can take values of type t, and returns a fingerprint of how it encodes them.
func (u *userCodec) shapeFor(t reflect.Type) (uint64, error) {
	if t.Kind() != reflect.Pointer {
		t = reflect.PointerTo(t)
	}
	if !t.AssignableTo(u.takes) {
		return 0, fmt.Errorf("WithCodec: its functions take a %v, but would be given a %v", u.takes, t)
	}
	return fingerprint.Of(t.Elem(), u.marshal), nil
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
		data, err := c.user.marshal(c.pointerTo(v))
		if err != nil {
			return "", fmt.Errorf("the codec's marshal function returned a %T", err) // its text may quote the value
		}
		return string(data), nil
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
	err := tasks.Protect(func() error {
		if err := c.user.unmarshal([]byte(payload), c.pointerTo(v)); err != nil {
			return fmt.Errorf("the codec's unmarshal function returned a %T", err)
		}
		return nil
	})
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
