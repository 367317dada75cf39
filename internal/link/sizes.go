package link

import (
	"math"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

const (
	largeCall  = 64 << 10 // a call that is expected to move this much stays apart from small ones
	largeValue = 16 << 10
	firstGuess = largeValue - 1
	maxTypical = 2 * largeCall
	// A call of more ops than this is a batch. One key takes a few: the entry, its TTL and its generations.
	loneOps = 8
)

// sizes predicts the replies to a link's reads. A wrong guess only costs time.
type sizes struct {
	// The usual size for keys that are not in large, or zero before the first read. A batch of large
	// values must not make the lone reads beside it look large, or they would queue behind it.
	lone, batched atomic.Int32
	// large has the sizes of keys whose values were large: half of a key's hash, and the size. Links
	// that never meet one need no table, and hash nothing.
	large atomic.Pointer[[4096]atomic.Uint64]
}

// expected returns how many bytes op will probably move.
func (s *sizes) expected(op *Op) int32 {
	if !op.isRead() {
		return int32(min(op.payloadSize(), math.MaxInt32))
	}
	if size := s.largeSize(op.Key); size > 0 {
		return size
	}
	if typical := s.typical(op).Load(); typical > 0 {
		return typical
	}
	return firstGuess
}

func (s *sizes) typical(op *Op) *atomic.Int32 {
	if op.batched {
		return &s.batched
	}
	return &s.lone
}

func (s *sizes) largeSize(key string) int32 {
	if s.large.Load() == nil {
		return 0
	}
	slot, tag := s.slot(key)
	if entry := slot.Load(); entry&^math.MaxUint32 == tag {
		return int32(entry)
	}
	return 0
}

func (s *sizes) slot(key string) (slot *atomic.Uint64, tag uint64) {
	table, hash := s.large.Load(), xxhash.Sum64String(key)
	return &table[hash%uint64(len(table))], hash &^ math.MaxUint32
}

// noteValue records the size of the value under key, and reports whether it was known to be large.
func (s *sizes) noteValue(key string, size int) (known bool) {
	known = s.largeSize(key) > 0
	switch {
	case size >= largeValue:
		if s.large.Load() == nil {
			s.large.CompareAndSwap(nil, new([4096]atomic.Uint64))
		}
		slot, tag := s.slot(key)
		slot.Store(tag | uint64(min(size, math.MaxInt32)))
	case known:
		slot, _ := s.slot(key)
		slot.Store(0)
	}
	return known
}

// learn takes note of the answered ops of one call.
func (s *sizes) learn(ops []*Op) {
	reads, bytes := 0, 0
	for _, op := range ops {
		if !op.isRead() {
			if op.size >= largeValue {
				s.noteValue(op.Key, int(op.size))
			}
			continue
		}
		known := s.noteValue(op.Key, len(op.Text))
		if !known {
			reads, bytes = reads+1, bytes+len(op.Text)
		}
	}
	if reads == 0 {
		return
	}
	// A lone read looks large only after several that were. Small changes are not worth a write that all readers see.
	typical := s.typical(ops[0])
	mean, before := int32(min(bytes/reads, maxTypical))+1, typical.Load()
	if before > 0 && !ops[0].batched {
		mean = min(mean, 4*before)
	}
	if mean > before || mean < before/2 {
		typical.Store(mean)
	}
}
