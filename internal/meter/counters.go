package meter

import (
	"sync/atomic"

	"github.com/corral/corral/internal/value/mem"
)

// rows is how many counts each kind of event has, so that goroutines which count at the same time seldom
// write to one cache line.
const rows = 64

// counters is that many rows, each with a count for every kind.
type counters []atomic.Uint64

func newCounters() counters { return make(counters, rows*len(Kinds)) }

func (c counters) add(kind Kind, n int) {
	row := int(mem.StackHint() % rows)
	c[row*len(Kinds)+int(kind)].Add(uint64(n))
}

func (c counters) total(kind Kind) (sum uint64) {
	for at := int(kind); at < len(c); at += len(Kinds) {
		sum += c[at].Load()
	}
	return sum
}
