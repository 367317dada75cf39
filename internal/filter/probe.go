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
const suspectGrace = 2 * time.Second

var errUnannounced = errors.New("a row exists that no Invalidate announced: something inserts rows without telling corral")

// probes finds out about writers that never call corral, by checking a few rejected keys.
type probes struct {
	nextProbe atomic.Int64

	mu       sync.Mutex
	suspects map[uint64]time.Duration // rows found against the filter's word, and their deadlines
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
	// Under the lock: its invalidation has then either been applied, or will find the suspect.
	if s.Rejects(hash, nil, now) {
		if s.suspects == nil {
			s.suspects = map[uint64]time.Duration{}
		}
		s.suspects[hash] = now + suspectGrace
	}
	s.mu.Unlock()
	hashes := []uint64{hash}
	s.Apply(fleet.Message{Kind: fleet.Found, Hashes: hashes})
	s.tasks.Go(func() { _ = Spread(s.ctx, s.store, s.fleet, fleet.Found, hashes) }) // or else others probe
}

func (s *Shared) acquit(hashes []uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.suspects) > 0 {
		for _, hash := range hashes {
			delete(s.suspects, hash)
		}
	}
}

// convict opens the fleet's filter if a suspect's invalidation has not come: there may be more like it.
func (s *Shared) convict() {
	now, guilty := mono.Now(), false
	s.mu.Lock()
	for deadline := range maps.Values(s.suspects) {
		guilty = guilty || now > deadline
	}
	s.mu.Unlock()
	withdrawn := fleet.Message{Kind: fleet.Filter}
	if !guilty || Record(s.ctx, s.store, withdrawn) != nil {
		return
	}
	s.mu.Lock()
	s.suspects = nil
	s.mu.Unlock()
	s.current.Store(nil)
	s.Trouble("the Bloom filter hid a row, and is open until it is rebuilt", errUnannounced)
	s.fleet.Tell(withdrawn)
}
