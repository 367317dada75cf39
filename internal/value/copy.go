package value

import "github.com/corral/corral/internal/value/mem"

// detach turns the shallow copy at a into a deep one, by replacing everything mutable that it refers to.
func (w *walk) detach(n *node, a mem.Addr) {
	if n.immutable {
		return
	}
	switch n.op {
	case opStruct:
		for _, f := range n.mutable {
			w.detach(f.node, a.Add(f.offset))
		}
	case opArray:
		w.detachElements(n.elem, a, n.length)
	case opReset:
		n.mem.Value(a).SetZero()
	case opLocation: // it never changes
	case opAny:
		w.detachAny(mem.As[any](a))
	case opMarshaler:
		w.detachMarshaler(n, a)
	default:
		w.detachReference(n, a)
	}
}

func (w *walk) detachElements(elem *node, first mem.Addr, count int) {
	for i := 0; i < count && !elem.immutable && w.err == nil; i++ {
		w.detach(elem, elem.at(first, i))
	}
}

func (w *walk) detachReference(n *node, a mem.Addr) {
	target, count, ok := w.follow(n, a)
	if !ok {
		return
	}
	switch n.op {
	case opPointer:
		clone := n.elem.mem.Clone(target)
		*mem.As[mem.Addr](a) = clone
		w.detach(n.elem, clone)
	case opMap:
		n.maps.detach(mem.Borrow(w), n, a)
	default:
		s := mem.As[mem.Slice](a)
		*s = n.elem.mem.CloneSlice(*s)
		w.detachElements(n.elem, s.Data, count)
	}
	w.leave()
}

func (w *walk) detachMarshaler(n *node, a mem.Addr) {
	if n.hidden != nil {
		w.detach(n.hidden, a)
		return
	}
	if w.err != nil || n.isZero(a) {
		return
	}
	data, err := n.marshal(a)
	if err == nil {
		err = n.unmarshal(a, data)
	}
	w.marshaled(len(data), err)
}
