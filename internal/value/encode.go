package value

import (
	"time"

	"github.com/tinylib/msgp/msgp"

	"github.com/corral/corral/internal/value/mem"
)

// encode appends the value at a.
func (w *walk) encode(b []byte, n *node, a mem.Addr) []byte {
	switch n.op {
	case opString:
		return w.encodeString(b, *mem.As[string](a))
	case opInt:
		return msgp.AppendInt64(b, a.Int(n.size))
	case opUint:
		return msgp.AppendUint64(b, a.Uint(n.size))
	case opBool:
		return msgp.AppendBool(b, *mem.As[bool](a))
	case opFloat32:
		return msgp.AppendFloat32(b, *mem.As[float32](a))
	case opFloat64:
		return msgp.AppendFloat64(b, *mem.As[float64](a))
	case opComplex64:
		return msgp.AppendComplex64(b, *mem.As[complex64](a))
	case opComplex128:
		return msgp.AppendComplex128(b, *mem.As[complex128](a))
	case opTime:
		return appendTime(b, *mem.As[time.Time](a))
	case opByteArray:
		return appendBytes(b, a.Bytes(n.length))
	case opLocation:
		return appendLocation(b, *mem.As[*time.Location](a))
	case opStruct, opReset:
		return w.encodeStruct(b, n, a)
	case opArray:
		return w.encodeElements(b, n.elem, a, n.length)
	case opAny:
		return w.encodeAny(b, mem.As[any](a))
	case opMarshaler:
		return w.encodeMarshaler(b, n, a)
	default:
		return w.encodeReference(b, n, a)
	}
}

func (w *walk) encodeString(b []byte, s string) []byte {
	if len(s) >= longString && !w.cover(mem.StringData(s), len(s)) {
		return b
	}
	return msgp.AppendString(b, s)
}

// appendBytes differs from msgp.AppendBytes in leaving growth to append, which does not clear what it will overwrite.
func appendBytes(b, data []byte) []byte {
	return append(msgp.AppendBytesHeader(b, uint32(len(data))), data...)
}

func (w *walk) encodeStruct(b []byte, n *node, a mem.Addr) []byte {
	b = msgp.AppendArrayHeader(b, uint32(len(n.fields)))
	for _, f := range n.fields {
		b = w.encode(b, f.node, a.Add(f.offset))
	}
	return b
}

func (w *walk) encodeElements(b []byte, elem *node, first mem.Addr, count int) []byte {
	b = msgp.AppendArrayHeader(b, uint32(count))
	for i := 0; i < count && w.err == nil; i++ {
		b = w.encode(b, elem, elem.at(first, i))
	}
	return b
}

func (w *walk) encodeReference(b []byte, n *node, a mem.Addr) []byte {
	target, count, ok := w.follow(n, a)
	if !ok {
		return msgp.AppendNil(b)
	}
	switch n.op {
	case opBytes:
		b = appendBytes(b, target.Bytes(count))
	case opSlice:
		b = w.encodeElements(b, n.elem, target, count)
	case opMap:
		b = n.maps.encode(mem.Borrow(w), msgp.AppendMapHeader(b, uint32(count)), n, a)
	default:
		if n.elem.nilable() {
			b = msgp.AppendArrayHeader(b, 1)
		}
		b = w.encode(b, n.elem, target)
	}
	w.leave()
	return b
}

func (w *walk) encodeMarshaler(b []byte, n *node, a mem.Addr) []byte {
	if w.err != nil || n.isZero(a) {
		return msgp.AppendNil(b)
	}
	data, err := n.marshal(a)
	w.marshaled(len(data), err)
	return appendBytes(b, data)
}
