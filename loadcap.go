package corral

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/mono"
)

const (
	maxCap = 1 << 20
	// The queue has this many places for each slot, and never fewer than minQueue.
	queuePerSlot = 128
	minQueue     = 1024
	// A load is refused at once if its wait is expected to be longer than this.
	longestWait = 3 * time.Second
	// With no load ending for this long, the database has stalled and waiting is futile.
	stallTime = time.Second
)

var (
	errQueueFull = fmt.Errorf("%w: the load cap is reached and its queue is full", ErrOverloaded)
	errStalled   = fmt.Errorf("%w: the load cap is reached and no load is ending", ErrOverloaded)
	errNoSlot    = fmt.Errorf("%w: the load cap left no slot in time", ErrOverloaded)

	errUrgent = errors.New("a reader is waiting, so the load is no longer background work")
)

// WithMaxLoads caps this Loader's loads in flight; see LoadCap. The default is 64.
func WithMaxLoads(n int) Setting {
	return func(c *config) {
		c.require(n > 0 && n <= maxCap, "WithMaxLoads: %d is not from 1 to %d", n, maxCap)
		c.maxLoads = n
	}
}

// LoadCap is a Guard that limits loads in flight. Each Loader has its own; give one to several with
// WithGuard to cap them together, as when they use one connection pool.
//
// Loads over the cap wait in a bounded queue. They are refused when it is full, when the wait would
// be over 3 s, or when no load has ended for a second. Background loads take at most half of the
// slots, and a load started from within another uses that one's slot.
type LoadCap struct {
	slots      chan struct{}
	background chan struct{}
	waiting    atomic.Int64
	lastMove   atomic.Int64 // when a slot was last taken, on the mono clock
	meanHold   atomic.Int64
}

// NewLoadCap returns a cap of n loads. New refuses one whose n is not positive.
func NewLoadCap(n int) *LoadCap {
	if n <= 0 {
		return &LoadCap{}
	}
	return &LoadCap{slots: make(chan struct{}, n), background: make(chan struct{}, backgroundShare(n))}
}

func backgroundShare(slots int) int { return max(1, slots/2) }

// seat is one load's place under a cap: a slot, or the loan of another load's seat.
type seat struct {
	limit      *LoadCap
	from       *seat
	background bool
	since      time.Duration
	users      atomic.Int32  // its load, and the one it is lent to, which may outlast it
	lent       chan struct{} // full while it is lent; made when somebody wants to borrow
}

// Admit implements Guard.
func (c *LoadCap) Admit(ctx context.Context, load LoadInfo) (func(error), error) {
	s, own := &seat{limit: c}, frameOf(ctx)
	if load.Background {
		err := c.take(ctx, c.background, s, own, true)
		if s.background = err == nil && s.from == nil; err != nil && !errors.Is(err, errUrgent) {
			return nil, err
		}
	}
	if s.from == nil {
		if err := c.take(ctx, c.slots, s, own, load.Background); err != nil {
			s.leaveBackground()
			return nil, err
		}
	}
	s.since = mono.Now()
	if s.from == nil {
		c.lastMove.Store(int64(s.since))
	}
	if s.users.Store(1); own != nil {
		own.hold(s)
	}
	return s.leave, nil
}

// take gets a place in pool, or else borrows a seat for s. Background loads are few, and patient.
func (c *LoadCap) take(ctx context.Context, pool chan struct{}, s *seat, own *frame, patient bool) error {
	if own == nil || own.parent() == nil {
		select {
		case pool <- struct{}{}:
			return nil
		default:
		}
	}
	ahead := c.waiting.Add(1)
	defer c.waiting.Add(-1)
	// The load must have time left to run.
	giveUp := mono.Now() + maxDuration
	if deadline, ok := ctx.Deadline(); ok {
		giveUp = mono.Now() + time.Until(deadline)/2
	}
	var offers, loan chan struct{}
	if own != nil {
		offers = own.offers()
	}
	timer := time.NewTimer(stallTime)
	defer timer.Stop()
	for {
		if pool == c.background && own.urgent() {
			return errUrgent
		}
		var lender *seat
		if loan = nil; own != nil {
			if lender = own.seatToBorrow(c); lender != nil {
				loan = lender.lent
			}
		}
		now := mono.Now()
		wait := giveUp - now
		if wait <= 0 {
			return errNoSlot
		}
		if !patient && lender == nil && len(pool) == cap(pool) {
			untilStall := time.Duration(c.lastMove.Load()) + c.stallAfter() - now
			if err := c.refusal(ahead, untilStall); err != nil {
				return err
			}
			wait, ahead = min(wait, untilStall), 0
		}
		timer.Reset(wait)
		select {
		case pool <- struct{}{}:
			return nil
		case loan <- struct{}{}:
			if s.borrow(lender) {
				return nil
			}
		case <-offers:
		case <-timer.C:
		case <-ctx.Done():
			return errNoSlot
		}
	}
}

// stallAfter allows for a database whose loads are slow as a rule.
func (c *LoadCap) stallAfter() time.Duration {
	return min(max(stallTime, 2*time.Duration(c.meanHold.Load())), longestWait)
}

func (c *LoadCap) refusal(ahead int64, untilStall time.Duration) error {
	slots := int64(cap(c.slots))
	switch {
	case untilStall <= 0:
		return errStalled
	case ahead > max(minQueue, queuePerSlot*slots), time.Duration(ahead/slots*c.meanHold.Load()) > longestWait:
		return errQueueFull
	}
	return nil
}

// borrow completes a loan, unless the lender's load has ended.
func (s *seat) borrow(lender *seat) bool {
	if !lender.users.CompareAndSwap(1, 2) {
		<-lender.lent
		return false
	}
	s.from = lender
	return true
}

func (s *seat) leave(error) {
	if s.users.Add(-1) > 0 {
		return
	}
	s.leaveBackground()
	if s.from != nil {
		s.from.leave(nil)
		<-s.from.lent
		return
	}
	c, now := s.limit, mono.Now()
	mean := c.meanHold.Load()
	c.meanHold.Store(mean + (int64(now-s.since)-mean)/16)
	c.lastMove.Store(int64(now))
	<-c.slots
}

func (s *seat) leaveBackground() {
	if s.background {
		<-s.limit.background
	}
}
