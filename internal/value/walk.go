package value

import (
	"fmt"

	"github.com/corral/corral/internal/value/mem"
)

const (
	// maxDepth is how many pointers, slices and maps may lie inside one another.
	maxDepth = 10_000
	// maxBytes is the most memory that one walk covers.
	maxBytes = 1 << 30
	// Past trackAfter bytes a walk remembers where it has been, and gives up once it has covered maxRepeated bytes
	// again. Depth alone would not stop a small value whose levels each refer twice to the next.
	trackAfter  = 16 << 20
	maxRepeated = 32 << 20
	// referenceCost stands for the time it takes to follow a reference, however little lies behind it.
	referenceCost = 64
	// longString is the length from which a string is costly enough to be counted as a reference.
	longString = 256
)

var (
	errTooDeep  = fmt.Errorf("the value is cyclic or nested more than %d deep", maxDepth)
	errRepeats  = fmt.Errorf("the value is cyclic or repeats over %d MiB of itself through shared references", maxRepeated>>20)
	errTooLarge = fmt.Errorf("the value holds over %d GiB", maxBytes>>30)
)

// walk is one pass over a value, to encode or copy it. The first error ends it.
type walk struct {
	held     *heldTypes
	err      error
	depth    int
	covered  int
	repeated int
	seen     map[region]struct{}
}

type region struct {
	start mem.Addr
	bytes int
}

// follow enters the pointer, slice or map at a, and returns where it leads and how many items are there. It returns
// false for nil and after an error; otherwise leave must be called.
func (w *walk) follow(n *node, a mem.Addr) (target mem.Addr, count int, ok bool) {
	target = *mem.As[mem.Addr](a)
	if target.IsNil() {
		return target, 0, false
	}
	size := n.elem.size
	switch n.op {
	case opPointer:
		count = 1
	case opMap:
		count, size = n.mem.Value(a).Len(), size+n.key.size
	default:
		count = mem.As[mem.Slice](a).Len
	}
	return target, count, w.enter(target, count*max(int(size), 1))
}

// enter goes one level down, to the bytes at target. If it returns true, leave must be called.
func (w *walk) enter(target mem.Addr, bytes int) bool {
	if w.depth >= maxDepth {
		w.fail(errTooDeep)
	}
	if !w.cover(target, bytes) {
		return false
	}
	w.depth++
	return true
}

func (w *walk) leave() { w.depth-- }

// cover accounts for the bytes at target and reports whether the walk may go on.
func (w *walk) cover(target mem.Addr, bytes int) bool {
	if bytes > trackAfter-w.covered {
		w.track(region{target, bytes})
	}
	w.covered += bytes + referenceCost
	return w.err == nil
}

func (w *walk) track(r region) {
	if r.bytes > maxBytes-w.covered {
		w.fail(errTooLarge)
	}
	if r.bytes == 0 { // all empty slices may share one address
		return
	}
	if w.seen == nil {
		w.seen = map[region]struct{}{}
	}
	before := len(w.seen)
	w.seen[r] = struct{}{}
	if len(w.seen) > before {
		return
	}
	w.repeat(r.bytes + referenceCost)
}

func (w *walk) repeat(bytes int) {
	w.repeated += bytes
	if w.repeated > maxRepeated {
		w.fail(errRepeats)
	}
}

// marshaled accounts for a marshaler's output. Where that came from cannot be seen, so it is taken for a repeat once
// anything has been one.
func (w *walk) marshaled(bytes int, err error) {
	w.fail(err)
	if w.repeated > 0 {
		w.repeat(bytes)
	}
	w.covered += bytes
	if w.covered > maxBytes {
		w.fail(errTooLarge)
	}
}

func (w *walk) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}
