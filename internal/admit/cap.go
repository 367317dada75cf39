package admit

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/mono"
)

const (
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

// Cap limits the loads that run at once.
type Cap struct {
	slots      chan struct{}
	background chan struct{}
	waiting    atomic.Int64
	lastMove   atomic.Int64 // when a slot was last taken, on the mono clock
	meanHold   atomic.Int64
}

// NewCap returns a cap of n loads.
func NewCap(n int) *Cap {
	return &Cap{slots: make(chan struct{}, n), background: make(chan struct{}, BackgroundShare(n))}
}

// BackgroundShare is how many of a cap's slots background loads may take.
func BackgroundShare(slots int) int { return max(1, slots/2) }

// permit is one load's place under a cap: a slot, or the loan of another load's permit.
type permit struct {
	limit      *Cap
	from       *permit
	background bool
	since      time.Duration
	users      atomic.Int32  // its load, and the one it is lent to, which may outlast it
	lent       chan struct{} // full while it is lent; made when somebody wants to borrow
}

// Admit waits for a slot, and returns the function that frees it.
func (c *Cap) Admit(ctx context.Context, load Load) (func(error), error) {
	s, own := &permit{limit: c}, ScopeOf(ctx)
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

// take gets a place in pool, or else borrows a permit for s. Background loads are few, and patient.
func (c *Cap) take(ctx context.Context, pool chan struct{}, s *permit, own *Scope, patient bool) error {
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
	giveUp := mono.Now() + 1000*time.Hour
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
		var lender *permit
		if loan = nil; own != nil {
			if lender = own.permitToBorrow(c); lender != nil {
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
func (c *Cap) stallAfter() time.Duration {
	return min(max(stallTime, 2*time.Duration(c.meanHold.Load())), longestWait)
}

func (c *Cap) refusal(ahead int64, untilStall time.Duration) error {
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
func (s *permit) borrow(lender *permit) bool {
	if !lender.users.CompareAndSwap(1, 2) {
		<-lender.lent
		return false
	}
	s.from = lender
	return true
}

func (s *permit) leave(error) {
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

func (s *permit) leaveBackground() {
	if s.background {
		<-s.limit.background
	}
}
