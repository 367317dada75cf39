package filter

import (
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"

	"github.com/bits-and-blooms/bloom/v3"
	"github.com/puzpuzpuz/xsync/v4"
)

// bits is one build of the filter, safe for concurrent use.
type bits struct {
	id       uint64
	builtAt  int64 // Unix milliseconds at the start of its scan
	capacity uint64

	// It holds the keys of its scan and those in the log from start to through.
	logID          uint64
	start, through int64
	// epoch is the one in which it last caught up with the log. It is used only in that one.
	epoch atomic.Uint64

	mu    *xsync.RBMutex
	bloom *bloom.BloomFilter
	keys  atomic.Uint64
}

func newBits(capacity uint64, falsePositives float64) *bits {
	return &bits{
		id: rand.Uint64(), capacity: capacity,
		mu: xsync.NewRBMutex(), bloom: bloom.NewWithEstimates(uint(capacity), falsePositives),
	}
}

func (b *bits) has(hash uint64) bool {
	var data [8]byte
	binary.BigEndian.PutUint64(data[:], hash)
	token := b.mu.RLock()
	found := b.bloom.Test(data[:])
	b.mu.RUnlock(token)
	return found
}

// add sets the hashes' bits and counts those that were new. Most writes are updates, whose bits are
// set already, and those never hold up readers.
func (b *bits) add(hashes []uint64) {
	for i, hash := range hashes {
		if !b.has(hash) {
			b.keys.Add(b.set(hashes[i:]))
			return
		}
	}
}

func (b *bits) set(hashes []uint64) (fresh uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var data [8]byte
	for _, hash := range hashes {
		binary.BigEndian.PutUint64(data[:], hash)
		if !b.bloom.TestOrAdd(data[:]) {
			fresh++
		}
	}
	return fresh
}

// overfull allows a twentieth over the capacity, so that a table of exactly that size is no cause to grow.
func (b *bits) overfull() bool {
	return b.keys.Load() > b.capacity+b.capacity/20 && b.capacity < MaxCapacity
}
