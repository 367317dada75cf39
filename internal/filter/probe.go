package filter

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/mono"
)

// A row is read between its commit and its invalidation now and then. This long after, it is no accident.
const invalidationGrace = 2 * time.Second

var errUnannounced = errors.New("a row exists that no Invalidate announced: something inserts rows without telling corral")

// probes finds out about writers that never call corral, by checking a few rejected keys.
type probes struct {
	nextProbe atomic.Int64

	mu          sync.Mutex
	unannounced map[uint64]time.Duration // rows that the filter rejected, and when their invalidation is overdue
}

// TakeProbe reports whether this rejected key should be looked for all the same.
func (s *Shared) TakeProbe(now time.Duration) bool {
	next := s.nextProbe.Load()
	return s.ProbeEvery > 0 && int64(now) >= next && s.nextProbe.CompareAndSwap(next, int64(now+s.ProbeEvery))
}

// Exists reports that a key chosen by TakeProbe has a row.
func (s *Shared) Exists(hash uint64) {
	now := mono.Now()
	s.mu.Lock()
	// Under the lock: its invalidation has then either been applied, or will find it here.
	if s.Rejects(hash, nil, now) {
		if s.unannounced == nil {
			s.unannounced = map[uint64]time.Duration{}
		}
		s.unannounced[hash] = now + invalidationGrace
	}
	s.mu.Unlock()
	found := fleet.Message{Kind: fleet.Found, Hashes: []uint64{hash}}
	s.Apply(found)
	s.tasks.Go(func() { _ = s.Announce(s.ctx, found) }) // or else others probe
}

// noteAnnounced takes the invalidation of keys whose rows a probe may have found first.
func (s *Shared) noteAnnounced(hashes []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unannounced) > 0 {
		for _, hash := range hashes {
			delete(s.unannounced, hash)
		}
	}
}

// withdrawIfRowHidden opens the fleet's filter if a probed row's invalidation has not come: there may
// be more like it.
func (s *Shared) withdrawIfRowHidden() {
	now, overdue := mono.Now(), false
	s.mu.Lock()
	for deadline := range maps.Values(s.unannounced) {
		overdue = overdue || now > deadline
	}
	s.mu.Unlock()
	if !overdue {
		return
	}
	withdrawn := fleet.Message{Kind: fleet.Filter}
	if err := record(s.ctx, s.store, withdrawn); err != nil {
		return
	}
	s.mu.Lock()
	s.unannounced = nil
	s.mu.Unlock()
	s.current.Store(nil)
	s.Trouble("the Bloom filter hid a row, and is open until it is rebuilt", errUnannounced)
	s.fleet.Tell(withdrawn)
}
