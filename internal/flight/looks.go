package flight

import (
	"context"
	"sync"

	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/tasks"
)

// looks holds the reads that have missed the local tier and are looking at Redis. After a write, many callers
// miss a hot key at once. One looks, and the others then find its value in the tier, or its flight.
//
// They take nothing from that look itself, so this saves work and proves nothing.
type looks [256]lookSlot

// lookSlot is for one look at a time. A read of another key that finds it taken goes on by itself.
type lookSlot struct {
	mu    sync.Mutex
	taken bool
	hash  uint64
	mark  fence.Mark
	ended chan struct{} // made when somebody waits for that
}

// AwaitLook waits for another read's look at r's key, if that could put it in the local tier, and reports whether it
// has waited. If not, other reads may wait for r, until EndLook.
func (e *Engine) AwaitLook(ctx context.Context, r *Read) (waited bool) {
	ended := e.looks.slot(r).take(r, e.instance.Fence)
	// The limit is for a look that is held up in the user's codec or observer.
	return ended != nil && tasks.Sleep(ctx, e.store.Link.Timeout(), ended)
}

// EndLook lets the reads that wait for r go on. Fetch calls it once r is on a flight.
func (e *Engine) EndLook(r *Read) {
	if !r.leads {
		return
	}
	s := e.looks.slot(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended != nil {
		close(s.ended)
	}
	r.leads, s.taken, s.ended = false, false, nil
}

func (l *looks) slot(r *Read) *lookSlot { return &l[r.Hash%uint64(len(l))] }

// take gives r the slot if that is free. It returns the end of a look that is worth waiting for, or nil.
func (s *lookSlot) take(r *Read, invalidations *fence.Table) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.taken {
		r.leads, s.taken, s.hash, s.mark = true, true, r.Hash, invalidations.Mark(r.Hash, nil)
		return nil
	}
	if s.hash != r.Hash || !invalidations.Stands(&s.mark) {
		return nil
	}
	if s.ended == nil {
		s.ended = make(chan struct{})
	}
	return s.ended
}
