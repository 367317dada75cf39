package admit

import (
	"container/list"
	"context"
	"fmt"
	"time"

	"github.com/corral/corral/internal/mono"
)

const (
	// The queue has this many places for each slot, and never fewer than minQueue.
	queuePerSlot = 128
	minQueue     = 1024
	// cancelMemory is how long a caller's cancellation shapes the order of the queue.
	cancelMemory = 10 * time.Second
)

var (
	errQueueFull = fmt.Errorf("%w: the load cap is reached and its queue is full", ErrOverloaded)
	errStalled   = fmt.Errorf("%w: the load cap is reached and no load has finished recently", ErrOverloaded)
	errNoSlot    = fmt.Errorf("%w: the load cap left no slot within the load timeout", ErrOverloaded)
)

// LateError refuses a load that would end after its callers have left. It says nothing of a caller
// whose deadline is later.
type LateError struct{ Deadline time.Duration }

func (*LateError) Error() string {
	return ErrOverloaded.Error() + ": the load cap is reached, and the answer would come after the deadline"
}

// Unwrap returns ErrOverloaded.
func (*LateError) Unwrap() error { return ErrOverloaded }

// waiter is a load in the queue. The cap's lock guards it.
type waiter struct {
	permit   *permit
	scope    *Scope // nil if the cap is used by itself
	interest interest
	timeout  time.Duration // the end of its load timeout
	retry    bool
	since    time.Duration

	queue  *list.List
	place  *list.Element
	lender *permit
	judged bool // it found no free slot, and its wait was judged acceptable

	decided  bool
	err      error
	decision chan struct{}
}

// wait returns when p has a slot or a loan, or the load is refused or withdrawn.
func (c *Cap) wait(ctx context.Context, p *permit, scope *Scope, load Load) error {
	w := &waiter{
		permit: p, scope: scope, timeout: DeadlineOf(ctx), retry: scope != nil && scope.Retry, since: mono.Now(), decision: make(chan struct{}),
	}
	timer := time.NewTimer(minStall)
	defer timer.Stop()
	for {
		current := interest{wanted: true, hasReaders: !load.Background, deadline: Never}
		var change <-chan struct{}
		if scope != nil {
			current, change = scope.watch()
		}
		timer.Reset(c.review(w, current, ctx.Err() != nil))
		select {
		case <-w.decision:
			return w.err
		case <-change:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// review decides on w if it can, and otherwise returns how long until it should be reviewed again.
func (c *Cap) review(w *waiter, current interest, timedOut bool) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := mono.Now()
	switch {
	case w.decided:
	case timedOut:
		c.decide(w, errNoSlot)
	case !current.wanted:
		c.noteCancel(current, w.since, now)
		c.decide(w, ErrWithdrawn)
	default:
		w.interest = current
		c.enqueue(w)
		c.borrow(w)
		c.dispatch(now)
		return c.judge(w, now)
	}
	return minStall
}

// enqueue puts w in the queue that it now belongs in.
func (c *Cap) enqueue(w *waiter) {
	queue := &c.others
	if w.interest.hasReaders || w.retry {
		queue = &c.readers
	}
	if w.queue == queue {
		return
	}
	w.leaveQueue()
	w.queue = queue
	if w.retry {
		w.place = queue.PushFront(w)
	} else {
		w.place = queue.PushBack(w)
	}
}

func (w *waiter) leaveQueue() {
	if w.queue != nil {
		w.queue.Remove(w.place)
	}
	w.queue, w.place, w.judged = nil, nil, false
}

func (c *Cap) decide(w *waiter, refusal error) {
	w.leaveQueue()
	w.decided, w.err = true, refusal
	close(w.decision)
}

// borrow asks for the permit of a load that waits for w. Whichever is free first, that or a slot, serves.
func (c *Cap) borrow(w *waiter) {
	if w.lender != nil && !w.lender.ended {
		return
	}
	w.lender = nil
	for _, scope := range w.interest.lenders {
		w.lender = scope.permitUnder(c)
		if w.lender != nil {
			w.lender.borrowers = append(w.lender.borrowers, w)
			c.lendToNext(w.lender)
			return
		}
	}
}

// dispatch gives the free slots to loads that can still use them.
func (c *Cap) dispatch(now time.Duration) {
	for limit := c.limit(now); c.running < limit; {
		w := c.next(now, limit)
		if w == nil {
			return
		}
		var refusal error
		if w.judged {
			refusal = w.refuseIfLate(now + withMargin(c.times.summary(now).median))
		}
		if refusal == nil {
			w.permit.waiter = w
			w.permit.background = w.queue == &c.others
			c.take(w.permit, now)
		}
		c.decide(w, refusal)
	}
}

// next returns the load whose turn it is, or nil.
//
// That is the oldest, unless it has waited half as long as a caller that cancelled lately. Callers who
// tell no deadline may be about to leave too, and serving the oldest would spend every slot on an answer
// that comes too late. The newest goes first then.
func (c *Cap) next(now time.Duration, limit int) *waiter {
	reader := waiterAt(c.readers.Front())
	if reader != nil && !reader.retry && c.cancel != nil && now-c.cancel.at < cancelMemory && now-reader.since > c.cancel.after/2 {
		reader = waiterAt(c.readers.Back())
	}
	other := waiterAt(c.others.Front())
	if other != nil && c.background < BackgroundShare(limit) && (reader == nil || other.since < reader.since) {
		return other
	}
	return reader
}

// cancellation is a caller that left a queued load before its deadline, if it had one.
type cancellation struct{ at, after time.Duration }

func (c *Cap) noteCancel(current interest, queuedAt, now time.Duration) {
	if current.cancelledAt != nil {
		c.cancel = &cancellation{now, *current.cancelledAt - queuedAt}
	}
}

func waiterAt(place *list.Element) *waiter {
	if place == nil {
		return nil
	}
	return place.Value.(*waiter)
}

// judge refuses w if waiting is futile, and returns how long until it should be judged again.
func (c *Cap) judge(w *waiter, now time.Duration) time.Duration {
	if w.decided || w.lender != nil {
		return minStall
	}
	isNew, ahead := !w.judged, w.queue.Len()-1
	w.judged = true
	times := c.times.summary(now)
	c.judgedMean = min(c.judgedMean, times.mean)
	untilStall := c.lastMove + times.stall() - now

	var refusal error
	switch {
	case isNew && ahead >= max(minQueue, queuePerSlot*c.ceiling):
		refusal = errQueueFull
	case w.queue == &c.others || !times.known: // background loads are patient
		untilStall = minStall
	case untilStall <= 0:
		refusal = errStalled
	case isNew && !w.retry:
		refusal = c.refuseNewcomer(w, ahead, times, now)
	}
	if refusal != nil {
		c.decide(w, refusal)
	}
	return min(untilStall, minStall)
}

func (c *Cap) refuseNewcomer(w *waiter, ahead int, times timeSummary, now time.Duration) error {
	_, longest := c.forecast(ahead, times, now)
	if longest > times.longestWait() {
		return errQueueFull
	}
	return w.refuseIfLate(now + withMargin(longest+times.slow))
}

// refuseOvertaken goes through the queue when loads have turned out slower than its waits were judged by.
func (c *Cap) refuseOvertaken(now time.Duration) {
	if c.readers.Len() == 0 {
		return
	}
	times := c.times.summary(now)
	if times.mean <= c.judgedMean+c.judgedMean/4 {
		return
	}
	c.judgedMean = times.mean
	ahead := 0
	for place := c.readers.Front(); place != nil; {
		w := waiterAt(place)
		place = place.Next()
		shortest, _ := c.forecast(ahead, times, now)
		if refusal := w.refuseIfLate(now + shortest + times.median); refusal != nil && w.lender == nil {
			c.decide(w, refusal)
		} else {
			ahead++
		}
	}
}

// forecast estimates the wait behind that many loads. It is shortest if the running loads end together,
// and longest if they end evenly spread.
func (c *Cap) forecast(ahead int, times timeSummary, now time.Duration) (shortest, longest time.Duration) {
	slots := max(1, c.limit(now)-c.background)
	meanAge := (now*time.Duration(c.running) - c.startSum) / time.Duration(max(1, c.running))
	shortest = max(0, times.mean-meanAge) + time.Duration(ahead/slots)*times.mean
	return shortest, max(shortest, time.Duration(ahead+1)*times.mean/time.Duration(slots))
}

// refuseIfLate returns the refusal for a load that would end at that time, if that is too late.
func (w *waiter) refuseIfLate(end time.Duration) error {
	switch {
	case end > w.timeout:
		return errNoSlot
	case end > w.interest.deadline:
		return &LateError{w.interest.deadline}
	}
	return nil
}

// withMargin allows for an estimate's error, and for the fill that follows the load.
func withMargin(d time.Duration) time.Duration { return d + d/10 + time.Millisecond }
