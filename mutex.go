package corral

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

const (
	// A message ends a wait. Polling covers one that is lost, and a holder that has died.
	firstPoll = 5 * time.Millisecond
	lastPoll  = 100 * time.Millisecond

	// maxLoadsPerKey holds when leases cannot: under constant writes, or without Redis.
	maxLoadsPerKey = 2
	// gatherTime is how long a load without a lease waits for the one before it, taking on callers.
	gatherTime = 25 * time.Millisecond
	// After this many leases that ended unfilled, or lost claims, queueing for the mutex is futile.
	maxEmptyLeases = 2
	maxLostClaims  = 4
)

var (
	errResting = fmt.Errorf("%w: this key's loads keep failing, and the next is not due yet", ErrOverloaded)
	errNoLease = errors.New("other instances kept the key's mutex")
)

// WithMutex sets the lease on a key's mutex: how long the fleet waits for an instance that dies while
// loading. A live one renews it. The default is 3 s. Zero is the same as WithMaxWait(0).
func WithMutex(lease time.Duration) Setting {
	return func(c *config) {
		if lease == 0 {
			c.maxWait = 0
		} else {
			c.lease = c.duration("WithMutex", lease, span{least: 10 * time.Millisecond})
		}
	}
}

// WithMaxWait sets how long to wait for another instance's load. After that this one loads for
// itself, under the guards, and caches nothing. The default is the load timeout; zero never waits.
func WithMaxWait(d time.Duration) Setting {
	return func(c *config) { c.maxWait = c.duration("WithMaxWait", d, orZero) }
}

// waiting is what a flight remembers of its wait for the mutex.
type waiting struct {
	since       time.Duration
	holder      uint64
	emptyLeases int
	lostClaims  int
	gathered    bool
}

// fly takes new flights to their end, or leaves them with goroutines that will. Those that must wait
// do so apart from the rest, so two batches never wait for each other.
func (l *Loader[K, V]) fly(flights []*flight[K, V]) {
	ready, blocked := l.advance(flights)
	for _, f := range blocked {
		l.tasks.Go(func() {
			tasks.Finally(func() error { l.persist(f); return nil }, func(crash error) {
				if crash != nil {
					l.flights.land(f, &result[V]{err: l.wrap("decoding", crash)})
				}
			})
		})
	}
	l.dispatch(ready)
}

// advance acts on what each flight last saw in Redis. Those that are neither ready to load nor
// blocked have landed.
func (l *Loader[K, V]) advance(flights []*flight[K, V]) (ready, blocked []*flight[K, V]) {
	withoutLease := func(f *flight[K, V], why error) {
		switch {
		case f.want.background():
			l.flights.land(f, &result[V]{err: l.wrap("taking the mutex", why), inconclusive: true})
		case l.failing.resting(l.fence, f.hash):
			l.refuse(f)
		case !f.gathered && l.flights.others(f) > 0:
			f.gathered, blocked = true, append(blocked, f)
		default:
			f.lease.Reset(&f.view)
			f.lease.Err, ready = why, append(ready, f)
		}
	}
	claiming, leases := flights[:0], make([]*store.Lease, 0, len(flights))
	for _, f := range flights {
		switch {
		case l.closed.Load():
			l.flights.land(f, &result[V]{err: ErrClosed})
		case f.private:
			f.gathered = true
			withoutLease(f, errNoLease)
		case l.flights.others(f) >= maxLoadsPerKey:
			blocked = append(blocked, f)
		case f.view.Err != nil:
			withoutLease(f, f.view.Err)
		case f.view.BackingOff():
			l.refuse(f)
		case f.view.Holder() != 0 && f.mayWait(l.maxWait):
			blocked = append(blocked, f)
		case f.view.Holder() != 0 || f.lostClaims >= maxLostClaims:
			withoutLease(f, errNoLease)
		default:
			f.lease.Reset(&f.view)
			claiming, leases = append(claiming, f), append(leases, &f.lease)
		}
	}
	l.store.Claim(leases)
	for _, f := range claiming {
		switch {
		case link.Refused(f.lease.Err):
			l.redisFailed(f.lease.Err)
			withoutLease(f, f.lease.Err)
		case f.lease.Won:
			l.flights.update(f, func() { f.token, f.stamp, f.ticket = f.lease.Token(), f.lease.Stamp(), f.lease.Ticket() })
			if ready = append(ready, f); f.lease.Repaired {
				l.damaged(errors.New("the key holds another Redis type"))
			}
		default: // lost, or unanswered: the next look tells whether Redis is there
			f.lostClaims++
			f.view.Contested, blocked = true, append(blocked, f)
		}
	}
	return ready, blocked
}

func (l *Loader[K, V]) refuse(f *flight[K, V]) {
	l.count(EventRefusal, 1)
	l.flights.land(f, &result[V]{err: l.wrap("load", errResting)})
}

func (f *flight[K, V]) mayWait(maxWait time.Duration) bool {
	now := mono.Now()
	if f.since == 0 {
		f.since = now
	}
	if f.holder != 0 && f.holder != f.view.Holder() {
		f.holder = 0
		f.emptyLeases++
	}
	return now-f.since < maxWait && f.emptyLeases < maxEmptyLeases
}

// persist looks at Redis again and again until a blocked flight has a result or may load.
func (l *Loader[K, V]) persist(f *flight[K, V]) {
	nudged := make(chan struct{}, 1)
	l.flights.update(f, func() { f.nudged = nudged })
	for poll, lostClaims := l.firstPoll, 0; ; poll = max(poll, min(2*poll, lastPoll)) {
		switch holder := f.view.Holder(); {
		case f.lostClaims > lostClaims: // the key has just changed
			lostClaims = f.lostClaims
		case holder != 0 && l.maxWait > 0:
			if f.holder == 0 && f.emptyLeases == 0 {
				l.count(EventWait, 1)
			}
			if known := holder == f.holder; known || l.store.Await(&f.view) {
				tasks.Sleep(l.ctx, poll, nudged)
			}
			f.holder = holder
		case l.flights.others(f) > 0:
			tasks.Sleep(l.ctx, gatherTime, nudged)
		}
		if l.lookAgain(f) {
			return
		}
		if ready, blocked := l.advance([]*flight[K, V]{f}); blocked == nil {
			l.dispatch(ready)
			return
		}
	}
}

// lookAgain lands f if somebody else has filled its key.
func (l *Loader[K, V]) lookAgain(f *flight[K, V]) (landed bool) {
	res := &result[V]{source: FromRedis, tick: l.ticks.Add(1)}
	f.mark = l.beforeLookup(f.hash, &f.view)
	_ = l.store.Lookup(context.Background(), []*store.View{&f.view}) // fails only with its context
	record := f.view.Record()
	if record == nil || record.Token == f.replaces {
		return false
	}
	term := l.termOf(record)
	if f.view.Now >= term.expires || !l.decode(record, &res.held) {
		f.replaces = record.Token
		return false
	}
	res.token, res.stamp, res.loaded = record.Token, record.Stamp, time.UnixMilli(record.LoadedAt)
	if l.local != nil && f.want <= wantRenew {
		l.keepLocally(f.key, &res.held, f.mark, term, f.view.Left)
	}
	l.flights.land(f, res)
	return true
}

// renewLeases keeps the leases of the flights in the air, so none outlives its flight.
func (l *Loader[K, V]) renewLeases() {
	for tasks.Sleep(l.ctx, l.lease/4, nil) {
		var tickets []store.Ticket
		l.flights.each(func(f *flight[K, V]) {
			if f.token != 0 {
				tickets = append(tickets, f.ticket)
			}
		})
		if tickets != nil {
			l.store.Renew(tickets)
		}
	}
}
