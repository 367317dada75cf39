package value

import "github.com/corral/corral/internal/value/mem"

// A Go map is a header and groups of eight slots with a control byte each, on average about two thirds full.
const (
	mapHeader   = 48
	mapMinSlots = 8
)

// measure estimates the bytes that the value at a refers to, not counting its own.
func (w *walk) measure(n *node, a mem.Addr) (bytes int) {
	switch n.op {
	case opString:
		return len(*mem.As[string](a))
	case opStruct:
		for _, f := range n.fields {
			bytes += w.measure(f.node, a.Add(f.offset))
		}
		return bytes
	case opArray:
		return w.measureElements(n.elem, a, n.length)
	case opAny:
		if kind := w.kindOf(*mem.As[any](a)); kind != nil {
			return int(kind.size) + w.measure(kind.node, kind.mem.Unbox(mem.As[any](a)))
		}
		return 0
	case opMarshaler:
		return w.measureMarshaler(n, a)
	case opBytes, opSlice, opPointer, opMap:
		return w.measureReference(n, a)
	default:
		return 0
	}
}

func (w *walk) measureElements(elem *node, first mem.Addr, count int) (bytes int) {
	if elem.size == 0 || (elem.op >= opInt && elem.op <= opTime) {
		return 0
	}
	for i := 0; i < count && w.err == nil; i++ {
		bytes += w.measure(elem, elem.at(first, i))
	}
	return bytes
}

func (w *walk) measureReference(n *node, a mem.Addr) (bytes int) {
	target, count, ok := w.follow(n, a)
	if !ok {
		return 0
	}
	switch n.op {
	case opPointer:
		bytes = int(n.elem.size) + w.measure(n.elem, target)
	case opMap:
		slots := max(count*3/2, mapMinSlots)
		bytes = mapHeader + slots*int(n.key.size+n.elem.size+1) + n.maps.measure(mem.Borrow(w), n, a)
	default:
		bytes = mem.As[mem.Slice](a).Cap*int(n.elem.size) + w.measureElements(n.elem, target, count)
	}
	w.leave()
	return bytes
}

func (w *walk) measureMarshaler(n *node, a mem.Addr) int {
	if n.hidden != nil {
		return w.measure(n.hidden, a)
	}
	if w.err != nil || n.immutable || n.isZero(a) {
		return 0
	}
	data, err := n.marshal(a)
	w.marshaled(len(data), err)
	return len(data)
}
