package admit

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/mono"
)

// Never is the deadline of a caller that has none.
const Never = time.Duration(math.MaxInt64)

// DeadlineOf returns ctx's deadline on the mono clock.
func DeadlineOf(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return Never
	}
	return mono.Now() + min(time.Until(deadline), Never/2)
}

// Caller is somebody who wants a key loaded.
type Caller struct {
	// Reader says that it waits for the answer, which background work does not.
	Reader bool
	// Keep says that the load is of use even after the caller has left.
	Keep bool
	// Deadline is when it stops waiting, on the mono clock.
	Deadline time.Duration
	// From is the load whose function it is, if any.
	From *Scope
}

// Demand is who wants one key loaded. The guards follow it while the load waits.
type Demand struct {
	Hash uint64
	Text string
	// Parent is the load whose function first asked for the key, if one did.
	Parent *Scope

	mu        sync.Mutex
	readers   int
	deadline  time.Duration // the latest of the callers'
	joined    bool
	keep      bool
	withdrawn bool
	// cancelledAt is when the last reader left, if that was before its deadline.
	cancelledAt *time.Duration
	// lender is a load whose function has joined. It lends its slot: otherwise loads that all wait for
	// keys queued behind them would fill the load cap and stop.
	lender *Scope
	load   *Scope // its own, once it has one
	// batched is set once the key has been loaded with others.
	batched bool
}

// Join adds a caller, unless the load has been withdrawn.
func (d *Demand) Join(c Caller) (joined bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.withdrawn {
		return false
	}
	if c.Reader {
		d.readers++
	}
	if !d.joined || c.Deadline > d.deadline {
		d.deadline = c.Deadline
	}
	if c.From != nil {
		d.lender = c.From
	}
	d.joined, d.keep = true, d.keep || c.Keep
	d.load.changed()
	return true
}

// Leave takes away a reader, which has an answer from elsewhere or else has cancelled. If that
// leaves the load of no use to anybody, it is withdrawn.
func (d *Demand) Leave(cancelled bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.readers--
	if d.readers == 0 {
		d.withdrawn = !d.keep
		if now := mono.Now(); cancelled && now < d.deadline {
			d.cancelledAt = &now
		}
		d.load.changed()
	}
}

// Withdrawn reports that nobody wants the key any more. That is final.
func (d *Demand) Withdrawn() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.withdrawn
}

// Start reports whether the key is still wanted. If it is, it can no longer be withdrawn.
func (d *Demand) Start() (wanted bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.keep = !d.withdrawn
	return d.keep
}

func (d *Demand) attach(load *Scope, batched bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.load, d.batched = load, d.batched || batched
}

func (d *Demand) wasBatched() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.batched
}

// interest is the demand for all the keys of one load, at one moment.
type interest struct {
	wanted      bool
	hasReaders  bool
	deadline    time.Duration // the latest of the callers'; Never if the load is to be kept
	cancelledAt *time.Duration
	lenders     []*Scope // the loads that wait for this one
}

func (d *Demand) addTo(sum *interest) {
	d.mu.Lock()
	defer d.mu.Unlock()
	sum.cancelledAt = cmp.Or(sum.cancelledAt, d.cancelledAt)
	if d.withdrawn {
		return
	}
	deadline := d.deadline
	if d.keep {
		deadline = Never
	}
	if !sum.wanted || deadline > sum.deadline {
		sum.deadline = deadline
	}
	sum.wanted, sum.hasReaders = true, sum.hasReaders || d.readers > 0
	if d.lender != nil && !slices.Contains(sum.lenders, d.lender) {
		sum.lenders = append(sum.lenders, d.lender)
	}
}
