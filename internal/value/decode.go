package value

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tinylib/msgp/msgp"

	"github.com/corral/corral/internal/value/heap"
	"github.com/corral/corral/internal/value/mem"
)

// windowSize bounds the input that one short string can keep alive.
const windowSize = 4 << 10

var (
	errOverflow = errors.New("an integer does not fit its field")
	errClaim    = errors.New("a length is more than the data can hold")
)

// decoder fills zero values from its input. Its methods return false once they have set err.
type decoder struct {
	rest []byte // a view of a string: never written, never handed out as bytes
	size int
	err  error
	held *heldTypes

	depth int
	// unclaimed is the input not yet promised to something allocated. Comparing each length with len(rest) instead
	// would let nested containers all claim the same bytes.
	unclaimed int

	window      string // a copy of part of a large input, shared by the strings in that part
	windowStart int

	toKeep bool // the value must not refer to the input, and what it does refer to is added up in kept
	kept   int
}

// allocated accounts for count new values of n's type.
func (d *decoder) allocated(n *node, count int) {
	switch {
	case !d.toKeep:
	case n.hasPointers:
		d.kept += heap.Object(count * int(n.size))
	default:
		d.kept += heap.Bytes(count * int(n.size))
	}
}

// allocatedBytes accounts for new memory without pointers.
func (d *decoder) allocatedBytes(size int) {
	if d.toKeep {
		d.kept += heap.Bytes(size)
	}
}

func (d *decoder) fail(err error) bool {
	d.err = err
	return false
}

// advance takes the outcome of one of msgp's readers.
func (d *decoder) advance(rest []byte, err error) bool {
	if err != nil {
		return d.fail(err)
	}
	d.rest = rest
	return true
}

// read reads one scalar with a function of msgp's.
func read[T any](d *decoder, into *T, reader func([]byte) (T, []byte, error)) bool {
	v, rest, err := reader(d.rest)
	*into = v
	return d.advance(rest, err)
}

// readAll is the tight loop for long lists of ids and for vectors.
func readAll[T any](d *decoder, into []T, reader func([]byte) (T, []byte, error)) bool {
	rest, err := d.rest, error(nil)
	for i := 0; i < len(into) && err == nil; i++ {
		into[i], rest, err = reader(rest)
	}
	return d.advance(rest, err)
}

// claim reserves input for count items before memory is allocated for them.
func (d *decoder) claim(count uint32, minWire int) bool {
	need := uint64(count) * uint64(minWire)
	if need > uint64(d.unclaimed) {
		return d.fail(errClaim)
	}
	d.unclaimed -= int(need)
	return true
}

func (d *decoder) decode(n *node, a mem.Addr) bool {
	switch n.op {
	case opString:
		return d.decodeString(mem.As[string](a))
	case opInt:
		i, rest, err := msgp.ReadInt64Bytes(d.rest)
		a.SetUint(n.size, uint64(i))
		return d.advance(rest, err) && (a.Int(n.size) == i || d.fail(errOverflow))
	case opUint:
		u, rest, err := msgp.ReadUint64Bytes(d.rest)
		a.SetUint(n.size, u)
		return d.advance(rest, err) && (a.Uint(n.size) == u || d.fail(errOverflow))
	case opBool:
		return read(d, mem.As[bool](a), msgp.ReadBoolBytes)
	case opFloat32:
		return read(d, mem.As[float32](a), msgp.ReadFloat32Bytes)
	case opFloat64:
		return read(d, mem.As[float64](a), msgp.ReadFloat64Bytes)
	case opComplex64:
		return read(d, mem.As[complex64](a), msgp.ReadComplex64Bytes)
	case opComplex128:
		return read(d, mem.As[complex128](a), msgp.ReadComplex128Bytes)
	case opTime:
		return d.decodeTime(mem.As[time.Time](a))
	case opByteArray:
		return d.advance(msgp.ReadExactBytes(d.rest, a.Bytes(n.length)))
	case opStruct, opReset:
		return d.decodeStruct(n, a)
	case opArray:
		return d.expectArray(n.length) && d.decodeElements(n.elem, a, n.length)
	default:
		return d.decodeNilable(n, a)
	}
}

func (d *decoder) decodeString(into *string) bool {
	text, rest, err := msgp.ReadStringZC(d.rest)
	if err != nil {
		return d.fail(err)
	}
	switch {
	case len(text) == 0:
		*into = ""
	case !d.toKeep && (d.size <= windowSize || len(text) > d.size/2):
		*into = mem.String(text)
	default:
		*into = d.fromWindow(d.rest[len(d.rest)-len(rest)-len(text):], len(text))
	}
	d.rest = rest
	return true
}

// fromWindow returns a copy of the first length bytes of tail, which runs to the end of the input. It copies a few
// KB at a time: an allocation for each string would be slow, and none would let one string pin the whole input.
func (d *decoder) fromWindow(tail []byte, length int) string {
	start := d.size - len(tail)
	if start+length > d.windowStart+len(d.window) {
		size := min(max(length, windowSize), len(tail))
		if d.toKeep && length > windowSize/2 { // the next such string would not fit in the rest
			size = length
		}
		d.window, d.windowStart = strings.Clone(mem.String(tail[:size])), start
		d.allocatedBytes(size)
	}
	return d.window[start-d.windowStart:][:length]
}

func (d *decoder) expectArray(length int) bool {
	count, rest, err := msgp.ReadArrayHeaderBytes(d.rest)
	if err == nil && int(count) != length {
		err = fmt.Errorf("found %d items where %d belong", count, length)
	}
	return d.advance(rest, err)
}

func (d *decoder) decodeStruct(n *node, a mem.Addr) bool {
	if !d.expectArray(len(n.fields)) {
		return false
	}
	for _, f := range n.fields {
		if !d.decode(f.node, a.Add(f.offset)) {
			return false
		}
	}
	return true
}

func (d *decoder) decodeElements(elem *node, first mem.Addr, count int) bool {
	switch {
	case count == 0:
	case elem.op == opInt && elem.size == 8:
		return readAll(d, mem.Elements[int64](first, count), msgp.ReadInt64Bytes)
	case elem.op == opFloat64:
		return readAll(d, mem.Elements[float64](first, count), msgp.ReadFloat64Bytes)
	case elem.op == opFloat32:
		return readAll(d, mem.Elements[float32](first, count), msgp.ReadFloat32Bytes)
	}
	for i := range count {
		if !d.decode(elem, elem.at(first, i)) {
			return false
		}
	}
	return true
}

func (d *decoder) decodeNilable(n *node, a mem.Addr) bool {
	switch {
	case msgp.IsNil(d.rest):
		d.rest = d.rest[1:]
		return true
	case n.op == opAny:
		return d.decodeAny(mem.As[any](a))
	case n.op == opLocation:
		return d.decodeLocation(mem.As[*time.Location](a))
	case n.op == opMarshaler:
		data, rest, err := msgp.ReadBytesZC(d.rest)
		return d.advance(rest, err) && d.decodeMarshaled(n, a, data)
	case d.depth >= maxDepth:
		return d.fail(errTooDeep)
	}
	d.depth++
	ok := d.decodeReference(n, a)
	d.depth--
	return ok
}

func (d *decoder) decodeMarshaled(n *node, a mem.Addr, data []byte) bool {
	if err := n.unmarshal(a, data); err != nil {
		return d.fail(err)
	}
	if !d.toKeep || !n.hasPointers {
		return true
	}
	twin := n.mem.New()
	if err := n.unmarshal(twin, data); err != nil {
		return d.fail(err)
	}
	d.kept += heap.Decoded(n.mem.Pointer(n.mem.Clone(a)), n.mem.Pointer(twin), len(data))
	return true
}

func (d *decoder) decodeReference(n *node, a mem.Addr) bool {
	switch n.op {
	case opBytes:
		data, rest, err := msgp.ReadBytesZC(d.rest)
		*mem.As[[]byte](a) = append([]byte{}, data...)
		d.allocatedBytes(len(data))
		return d.advance(rest, err)
	case opSlice:
		count, rest, err := msgp.ReadArrayHeaderBytes(d.rest)
		if !d.advance(rest, err) || !d.claim(count, n.elem.minWire) {
			return false
		}
		s := n.elem.mem.MakeSlice(int(count))
		*mem.As[mem.Slice](a) = s
		d.allocated(n.elem, s.Cap)
		return d.decodeElements(n.elem, s.Data, s.Len)
	case opMap:
		count, rest, err := msgp.ReadMapHeaderBytes(d.rest)
		if d.toKeep {
			d.kept += heap.Map(n.typ, int(count))
		}
		return d.advance(rest, err) && d.claim(count, n.key.minWire+n.elem.minWire) &&
			n.maps.decode(mem.Borrow(d), n, a, int(count))
	default:
		// The target's first byte was claimed with the pointer.
		if (n.elem.nilable() && !d.expectArray(1)) || !d.claim(1, n.elem.minWire-1) {
			return false
		}
		target := n.elem.mem.New()
		*mem.As[mem.Addr](a) = target
		d.allocated(n.elem, 1)
		return d.decode(n.elem, target)
	}
}
