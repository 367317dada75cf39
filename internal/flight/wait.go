package flight

import (
	"context"
	"time"

	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

const (
	// FirstPoll and lastPoll space a waiter's looks at Redis. A message ends a wait; polling covers a
	// message that is lost, and a holder that has died.
	FirstPoll = 5 * time.Millisecond
	lastPoll  = 100 * time.Millisecond

	// gatherTime is how long a load without a lease waits for the one before it, taking on callers.
	gatherTime = 25 * time.Millisecond
	// After this many leases that ended with nothing stored, waiting for the mutex is futile.
	maxEmptyLeases = 2
)

// waitHistory is what a flight remembers of its wait for the mutex.
type waitHistory struct {
	since       time.Duration // when it first waited for a holder
	poll        time.Duration
	holder      uint64 // the lease on which it has asked for a message
	rejected    uint64 // the token of the record that was not good enough
	emptyLeases int
	lostClaims  int
	justLost    bool
	gathered    bool
}

func (w *waitHistory) worthwhile(maxWait time.Duration) bool {
	var waited time.Duration
	if w.since != 0 {
		waited = mono.Now() - w.since
	}
	return waited < maxWait && w.emptyLeases < maxEmptyLeases
}

// wait pauses until the key may have changed, and then looks at it again.
func (e *Engine) wait(f *flight) {
	if f.listing.wake == nil {
		e.flights.update(f, func(l *listing) { l.wake = make(chan struct{}, 1) })
	}
	switch {
	case f.wait.justLost: // the key has changed already
		f.wait.justLost = false
	case f.seen.View.Holder() != 0 && e.config.MaxWait > 0:
		e.waitForLease(f)
	case e.flights.others(f) > 0:
		tasks.Sleep(e.instance.Context, gatherTime, f.listing.wake)
	}
	e.lookAgain(f)
}

func (e *Engine) waitForLease(f *flight) {
	w := &f.wait
	if w.since == 0 {
		w.since, w.poll = mono.Now(), e.config.FirstPoll
		e.meter.Count(meter.Wait, 1)
	}
	if w.holder != f.seen.View.Holder() {
		w.holder = f.seen.View.Holder()
		stands := e.store.Await(&f.seen.View)
		if !stands {
			return
		}
	}
	tasks.Sleep(e.instance.Context, w.poll, f.listing.wake)
	w.poll = max(w.poll, min(2*w.poll, lastPoll))
}

// lookAgain finishes f if somebody else has filled its key.
func (e *Engine) lookAgain(f *flight) {
	tick := e.ticks.Add(1)
	_ = e.look(context.Background(), []*Sighting{&f.seen}, f.policy) // fails only with its context
	e.flights.update(f, func(l *listing) { l.noteLook(&f.seen) })
	f.state = claiming
	if holder := f.seen.View.Holder(); f.wait.holder != 0 && holder != 0 && !store.SameTurn(holder, f.wait.holder) {
		f.wait.holder = 0
		f.wait.emptyLeases++
	}
	token := recordToken(&f.seen.View)
	if token == 0 || token == f.wait.rejected {
		return
	}
	f.wait.rejected = token

	var cached *Result
	var deadlines Deadlines
	crash := tasks.Isolate(func() error {
		cached, deadlines = e.cached(f.key, &f.seen)
		return nil
	})
	switch {
	case crash != nil:
		f.result.Err, f.state = e.meter.Wrap("decoding", crash), finished
	case cached != nil && !cached.Stale:
		if f.policy.Local {
			e.source.Keep(f.key, cached.Value, f.seen.Validity(deadlines))
		}
		f.result, f.state = *cached, finished
		f.result.tick = tick
		e.noteGoodKey(f, 0)
	}
}
