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
	// maxTypical keeps one huge value from making the reads after it look large for long.
	maxTypical = 2 * largeCall
)

// sizes predicts the replies to a link's reads. A wrong guess only costs time.
type sizes struct {
	typical atomic.Int32 // of the keys that are not in large; zero before the first read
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
	if typical := s.typical.Load(); typical > 0 {
		return typical
	}
	return firstGuess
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
	// It rises at once and falls by halves. Small changes are not worth a write that all readers see.
	mean, typical := int32(min(bytes/reads, maxTypical))+1, s.typical.Load()
	if mean > typical || mean < typical/2 {
		s.typical.Store(max(mean, typical/2))
	}
}
