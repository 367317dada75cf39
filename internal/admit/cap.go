package admit

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/corral/corral/internal/mono"
)

// fullPause is how long a slot stays unused after the database had no connection for its load.
const fullPause = 50 * time.Millisecond

// Cap limits the loads that run at once. This file has the slots, and queue.go the loads that wait.
type Cap struct {
	ceiling int

	mu         sync.Mutex
	running    int           // slots in use
	background int           // of those, by loads that no reader waits for
	pausing    int           // of those, by no load: see fullPause
	startSum   time.Duration // of the slots in use, for their mean age
	lastMove   time.Duration // when a slot was last taken or freed
	times      loadTimes

	// The limit was lowered to this, at that time. Zero means that it is at the ceiling.
	lowered   int
	loweredAt time.Duration

	readers, others list.List // of *waiter, oldest first
	judgedMean      time.Duration
	cancel          *cancellation
}

// NewCap returns a cap of n loads.
func NewCap(n int) *Cap { return &Cap{ceiling: n} }

// BackgroundShare is how many of a cap's slots background loads may take.
func BackgroundShare(slots int) int { return max(1, slots/2) }

// permit is one load's place under a cap: a slot, or the loan of another load's permit. The cap's
// lock guards it.
type permit struct {
	cap        *Cap
	from       *permit
	since      time.Duration
	background bool
	waiter     *waiter // if it got its slot through the queue

	// A permit is lent to one load at a time, which may outlast the lender.
	ended, lent bool
	borrowers   []*waiter
}

// Limit returns how many loads may run at present.
func (c *Cap) Limit() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limit(mono.Now())
}

// limit grows back by one after a second without a complaint from the database, then by two, four and so on.
func (c *Cap) limit(now time.Duration) int {
	if c.lowered == 0 {
		return c.ceiling
	}
	seconds := min((now-c.loweredAt)/time.Second, 30)
	return min(c.lowered+1<<seconds-1, c.ceiling)
}

// Admit waits for a slot, and returns the function that frees it.
func (c *Cap) Admit(ctx context.Context, load Load) (done func(error), err error) {
	p, scope := &permit{cap: c}, ScopeOf(ctx)
	taken := !load.Background && !load.Nested && c.tryTake(p)
	if !taken {
		if err := c.wait(ctx, p, scope, load); err != nil {
			return nil, err
		}
	}
	if scope != nil {
		scope.hold(p)
	}
	return p.end, nil
}

func (c *Cap) tryTake(p *permit) bool {
	now := mono.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	free := c.running < c.limit(now) && c.readers.Len() == 0
	if free {
		c.take(p, now)
	}
	return free
}

func (c *Cap) take(p *permit, now time.Duration) {
	p.since, c.lastMove = now, now
	c.running++
	c.startSum += now
	if p.background {
		c.background++
	}
}

// end is told how p's load ended.
func (p *permit) end(err error) {
	c, now, full := p.cap, mono.Now(), Classify(err) == DatabaseFull
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := p.waiter; w != nil && w.scope != nil {
		c.noteCancel(w.scope.interest(), w.since, now)
	}
	p.ended, p.borrowers = true, nil
	// The loads that still run are what the database has room for.
	if full {
		c.lowered, c.loweredAt = max(1, min(c.limit(now), c.running-c.pausing-1)), now
	}
	switch {
	case p.lent: // the borrower will release it
	case full && p.from == nil:
		c.pausing++
		time.AfterFunc(fullPause, p.endPause)
	default:
		c.release(p, now, !errors.Is(err, ErrOverloaded))
	}
}

func (p *permit) endPause() {
	c := p.cap
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pausing--
	c.release(p, mono.Now(), true)
}

// release frees a slot or returns a loan. used is false if the load did not get to run.
func (c *Cap) release(p *permit, now time.Duration, used bool) {
	if lender := p.from; lender != nil {
		lender.lent = false
		if lender.ended {
			c.release(lender, now, true)
		} else {
			c.lendToNext(lender)
		}
		return
	}
	c.running--
	c.startSum -= p.since
	c.lastMove = now
	if p.background {
		c.background--
	}
	if used {
		c.times.add(now-p.since, now)
	}
	c.dispatch(now)
	c.refuseOvertaken(now)
}

func (c *Cap) lendToNext(lender *permit) {
	for !lender.lent && len(lender.borrowers) > 0 {
		w := lender.borrowers[0]
		lender.borrowers = lender.borrowers[1:]
		if !w.decided {
			lender.lent, w.permit.from = true, lender
			c.decide(w, nil)
		}
	}
}
