package corral

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/tasks"
)

// subject is the key of a flight, as the loads around it see it.
type subject struct {
	hash uint64
	text string
	// parent is the load whose function began the flight, if one did.
	parent *frame
	// lender is a load whose function has joined the flight, and so is waiting for it.
	lender atomic.Pointer[frame]
	// loader is the flight's own load, once it has one.
	loader atomic.Pointer[frame]
}

// lend offers the flight the slots of a load that waits for it. Otherwise loads that all wait for
// flights queued behind them would fill the load cap and stop.
func (s *subject) lend(from *frame) {
	if from == nil {
		return
	}
	s.lender.Store(from)
	if f := s.loader.Load(); f != nil {
		tasks.Signal(f.offers())
	}
}

// frame is the context of one load. Reads made with it are known to be nested in that load.
type frame struct {
	context.Context
	instance *instance
	subjects []*subject

	mu      sync.Mutex
	seats   []*seat
	offered chan struct{}
}

type frameKey struct{}

func (f *frame) Value(key any) any {
	if _, ok := key.(frameKey); ok {
		return f
	}
	return f.Context.Value(key)
}

func frameOf(ctx context.Context) *frame {
	f, _ := ctx.Value(frameKey{}).(*frame)
	return f
}

// parent returns the load that f is nested in. The flights of such a load all have the same one.
func (f *frame) parent() *frame { return f.subjects[0].parent }

// isLoading reports whether f, or a load that it is nested in, is loading the key. f may be nil.
func (f *frame) isLoading(in *instance, text string) bool {
	for ; f != nil; f = f.parent() {
		for _, s := range f.subjects {
			if f.instance == in && s.text == text {
				return true
			}
		}
	}
	return false
}

func (f *frame) offers() chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.offered == nil {
		f.offered = make(chan struct{}, 1)
	}
	return f.offered
}

func (f *frame) hold(s *seat) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seats = append(f.seats, s)
}

// seatToBorrow returns a seat under limit that belongs to a load which is waiting for f.
func (f *frame) seatToBorrow(limit *LoadCap) *seat {
	if s := f.parent().nearestSeat(limit); s != nil {
		return s
	}
	for _, subject := range f.subjects {
		if s := subject.lender.Load().nearestSeat(limit); s != nil {
			return s
		}
	}
	return nil
}

func (f *frame) nearestSeat(limit *LoadCap) *seat {
	for ; f != nil; f = f.parent() {
		if s := f.seatUnder(limit); s != nil {
			return s
		}
	}
	return nil
}

func (f *frame) seatUnder(limit *LoadCap) *seat {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.seats {
		if s.limit == limit && s.users.Load() > 0 {
			if s.lent == nil {
				s.lent = make(chan struct{}, 1)
			}
			return s
		}
	}
	return nil
}
