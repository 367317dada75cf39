package flight

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// ownFailureMemory is how long after its own failure an instance respects the fleet's backoff.
const ownFailureMemory = 2 * time.Second

// failingKeys holds the keys whose loads have failed on this instance. Keys that share a place forget
// each other's failures.
type failingKeys struct {
	fence  *fence.Table
	places [1024]atomic.Pointer[failure]
}

type failure struct {
	hash  uint64
	count uint8
	at    time.Duration
	mark  fence.Mark
}

var noFailure failure

func (t *failingKeys) place(hash uint64) *atomic.Pointer[failure] {
	return &t.places[hash%uint64(len(t.places))]
}

func (t *failingKeys) last(hash uint64) *failure {
	f := t.place(hash).Load()
	if f == nil || f.hash != hash || mono.Now()-f.at > store.FailureMemory || !t.fence.Stands(&f.mark) {
		return &noFailure
	}
	return f
}

// backingOffWithFleet reports whether the backoff in Redis holds for this instance. The failures behind
// it may all be those of one instance with a wrong password, so each tries for itself now and then.
func (t *failingKeys) backingOffWithFleet(hash uint64, v *store.View) bool {
	if !v.BackingOff() {
		return false
	}
	f := t.last(hash)
	return f.count > 0 && mono.Now() < f.at+ownFailureMemory
}

// backingOff paces a key by this instance's failures alone, for loads without a lease.
func (t *failingKeys) backingOff(hash uint64) bool {
	f := t.last(hash)
	return mono.Now() < f.at+store.Backoff(f.count)
}

func (t *failingKeys) failed(hash uint64, mark fence.Mark) {
	count := min(t.last(hash).count, math.MaxUint8-1) + 1
	t.place(hash).Store(&failure{hash, count, mono.Now(), mark})
}

func (t *failingKeys) succeeded(hash uint64) {
	if f := t.place(hash).Load(); f != nil && f.hash == hash {
		t.place(hash).CompareAndSwap(f, nil)
	}
}
