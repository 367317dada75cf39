// Package keytext encodes a Loader's keys as text, so that two different keys never share a text.
package keytext

import (
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"sync"
	"time"

	"github.com/corral/corral/internal/tasks"
	"github.com/corral/corral/internal/value/mem"
)

// MaxLen is the longest text of a key, in bytes.
const MaxLen = 4096

const (
	separator = ':'
	escape    = '\\'
	uuidLen   = 16
	maxParts  = MaxLen + 1 // all empty, with only separators between them
)

var (
	errTooLong = fmt.Errorf("the key's text is longer than %d bytes", MaxLen)
	errNaN     = errors.New("the key is or holds a NaN, which equals no key, not even itself")
)

// Encoder encodes keys of type K. It is safe for concurrent use.
type Encoder[K comparable] struct {
	custom func(K) string
	parts  []part
	// joined is set for a struct or array, whose parts are escaped. A key that is one part is written as it is.
	joined  bool
	scratch sync.Pool
}

// scratch is what a key's own marshaler works on. Handing it the caller's key and buffer would force both onto the
// heap, for every type of key.
type scratch[K comparable] struct {
	key  K
	text []byte
}

// New returns an Encoder that uses custom, or the default encoding if that is nil. It refuses a type
// through which a key could change after it was passed in.
func New[K comparable](custom func(K) string) (*Encoder[K], error) {
	t := reflect.TypeFor[K]()
	e := &Encoder[K]{custom: custom, joined: formOf(t).joined()}
	e.scratch.New = func() any { return new(scratch[K]) }
	err := checkSelfContained(t, rootName(t))
	if err == nil && custom == nil {
		e.parts = appendParts(nil, t, 0)
	}
	if len(e.parts) > maxParts {
		err = fmt.Errorf("%w, whatever its value: shorten it with corral.WithKeyFunc", errTooLong)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %v as a key: %w", t, err)
	}
	return e, nil
}

// Append appends the text of key to dst. On an error it returns dst as it was.
//
// It reads the parts by address. reflect cannot hand over a time or a marshaler from an unexported field, and would add
// 30 to 50 instructions, 10 to 25%, to any other key.
func (e *Encoder[K]) Append(dst []byte, key K) ([]byte, error) {
	if e.custom != nil {
		return e.appendCustom(dst, key)
	}
	out := dst
	for i := range e.parts {
		if i > 0 {
			out = append(out, separator)
		}
		p := &e.parts[i]
		a := mem.Of(&key).Add(p.offset)
		start := len(out)
		switch p.form {
		case formInt:
			out = strconv.AppendInt(out, a.Int(p.size), 10)
		case formUint:
			out = strconv.AppendUint(out, a.Uint(p.size), 10)
		case formFloat:
			number := a.Float(p.size)
			if math.IsNaN(number) {
				return dst, errNaN
			}
			out = appendFloat(out, number, p.size)
		case formBool:
			out = strconv.AppendBool(out, *mem.As[bool](a))
		case formBytes:
			out = appendHex(out, a.Bytes(int(p.size)))
		case formString:
			text := *mem.As[string](a)
			if len(text) > MaxLen {
				return dst, errTooLong
			}
			out = append(out, text...)
		case formTime:
			out = mem.As[time.Time](a).UTC().AppendFormat(out, time.RFC3339Nano)
		default:
			var err error
			out, err = e.appendMarshaled(out, key, p)
			if err != nil {
				return dst, err
			}
		}
		if e.joined && p.form >= formString {
			out = escapeFrom(out, start)
		}
	}
	if len(out)-len(dst) > MaxLen {
		return dst, errTooLong
	}
	return out, nil
}

func (e *Encoder[K]) appendCustom(dst []byte, key K) ([]byte, error) {
	var text string
	err := tasks.Protect(func() error {
		text = e.custom(key)
		return nil
	})
	if err != nil {
		return dst, fmt.Errorf("the key function: %w", err)
	}
	if len(text) > MaxLen {
		return dst, errTooLong
	}
	return append(dst, text...), nil
}

func (e *Encoder[K]) appendMarshaled(dst []byte, key K, p *part) ([]byte, error) {
	room := e.scratch.Get().(*scratch[K])
	room.key = key
	pointer := p.mem.Pointer(mem.Of(&room.key).Add(p.offset))
	var text []byte
	err := tasks.Protect(func() (err error) {
		if p.form == formAppender {
			text, err = pointer.(encoding.TextAppender).AppendText(room.text[:0])
		} else {
			text, err = pointer.(encoding.TextMarshaler).MarshalText()
		}
		return err
	})
	if err != nil {
		return dst, fmt.Errorf("marshal the key as text: %w", err)
	}
	if len(text) > MaxLen {
		return dst, errTooLong
	}
	dst = append(dst, text...)
	*room = scratch[K]{text: append(room.text[:0], text...)} // grown to fit the next key, and never the marshaler's
	e.scratch.Put(room)
	return dst, nil
}

// appendFloat writes the shortest text that tells the number from every other of its size.
func appendFloat(dst []byte, number float64, size uintptr) []byte {
	if number == 0 { // -0 is the same key
		return append(dst, '0')
	}
	return strconv.AppendFloat(dst, number, 'g', -1, 8*int(size))
}

func appendHex(dst, b []byte) []byte {
	if len(b) == uuidLen {
		for _, group := range [...]int{4, 2, 2, 2} {
			dst = append(hex.AppendEncode(dst, b[:group]), '-')
			b = b[group:]
		}
	}
	return hex.AppendEncode(dst, b)
}

// escapeFrom escapes b[start:] in place.
func escapeFrom(b []byte, start int) []byte {
	last := len(b) - 1
	for _, c := range b[start:] {
		if c == separator || c == escape {
			b = append(b, 0)
		}
	}
	for from, to := last, len(b)-1; from < to; from, to = from-1, to-1 {
		c := b[from]
		b[to] = c
		if c == separator || c == escape {
			to--
			b[to] = escape
		}
	}
	return b
}
