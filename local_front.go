package corral

import (
	"hash/maphash"
	"math/bits"
	"sync/atomic"
)

const maxFrontSlots = 1 << 16

// frontTable points to the local tier's hottest entries, and finds one in a third of the caches' time.
// Each key has one slot, which another key may take. It holds nothing that the caches have let go.
type frontTable[K comparable] struct {
	seed  maphash.Seed
	slots []atomic.Pointer[localEntry[K]] // a power of two of them
}

func newFrontTable[K comparable](c localConfig) frontTable[K] {
	const bytesPerSlot = 512 // so that the table is small beside the tier
	slots := min(int64(c.entries), c.bytes/bytesPerSlot, maxFrontSlots-1)
	return frontTable[K]{maphash.MakeSeed(), make([]atomic.Pointer[localEntry[K]], 1<<bits.Len64(uint64(slots)))}
}

func (t *frontTable[K]) slot(key K) *atomic.Pointer[localEntry[K]] {
	return &t.slots[maphash.Comparable(t.seed, key)&uint64(len(t.slots)-1)]
}

func (t *frontTable[K]) get(key K) *localEntry[K] {
	if e := t.slot(key).Load(); e != nil && e.key == key {
		return e
	}
	return nil
}

func (t *frontTable[K]) add(e *localEntry[K]) {
	slot := t.slot(e.key)
	if slot.Load() == e {
		return
	}
	slot.Store(e)
	if e.removed.Load() { // since the caller found it
		slot.CompareAndSwap(e, nil)
	}
}

func (t *frontTable[K]) remove(e *localEntry[K]) {
	e.removed.Store(true)
	t.slot(e.key).CompareAndSwap(e, nil)
}
