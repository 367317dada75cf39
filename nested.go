package corral

import (
	"context"
	"slices"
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
	// batched is set once it has been loaded with other keys, and urgent once a reader has joined.
	batched, urgent atomic.Bool
}

// joined tells the flight's load who else waits for it. A reader takes it out of the queue for
// background loads. A load lends it its slots: otherwise loads that all wait for flights queued
// behind them would fill the load cap and stop.
func (s *subject) joined(reader bool, from *frame) {
	news := reader && !s.urgent.Swap(true)
	if from != nil {
		s.lender.Store(from)
	}
	if f := s.loader.Load(); f != nil && (news || from != nil) {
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

// nesting says how a read made within f stands to the loads of its own Loader. f may be nil.
//
// A key that one of them is loading by itself is a cycle. Under a batch there may be none, but the
// key can be in that batch, or in one that waits for it, so the read must wait for no other load.
func (f *frame) nesting(in *instance, text string) (nested, cycle, underBatch bool) {
	for ; f != nil; f = f.parent() {
		if f.instance == in {
			nested = true
			cycle = cycle || len(f.subjects) == 1 && f.subjects[0].text == text
			underBatch = underBatch || f.subjects[0].batched.Load()
		}
	}
	return nested, cycle, underBatch
}

// urgent reports whether a reader has come to wait for f, which may be nil.
func (f *frame) urgent() bool {
	return f != nil && slices.ContainsFunc(f.subjects, func(s *subject) bool { return s.urgent.Load() })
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
