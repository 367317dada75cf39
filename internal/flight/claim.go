package flight

import (
	"errors"
	"fmt"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

const (
	// maxLoadsPerKey holds when leases cannot: under constant writes, or without Redis.
	maxLoadsPerKey = 2
	// After this many lost claims, trying for the mutex is futile.
	maxLostClaims = 4
)

var (
	errBackingOff = fmt.Errorf("%w: this key's loads keep failing, and the next is not due yet", admit.ErrOverloaded)
	errNoLease    = errors.New("other instances kept the key's mutex")
)

// claim acts on what each flight last saw in Redis. Those whose key is free try for its mutex together.
func (e *Engine) claim(flights []*flight) {
	leases := flights[0].room.leases[:0]
	for _, f := range flights {
		f.lease.Reset(&f.seen.View)
		e.claimOrWait(f)
		if f.state == claiming {
			leases = append(leases, &f.lease)
		}
	}
	e.store.Claim(leases)
	for _, f := range flights {
		if f.state == claiming {
			e.afterClaim(f)
		}
	}
	e.planBatches(flights)
}

// claimOrWait leaves f in the claiming state only if it should try for the mutex now.
func (e *Engine) claimOrWait(f *flight) {
	held := f.seen.View.Holder() != 0
	switch {
	case e.instance.Closed():
		f.result.Err, f.state = instance.ErrClosed, finished
	case f.demand.Withdrawn():
		f.result.Err, f.state = admit.ErrWithdrawn, finished
	case f.listing.private:
		f.wait.gathered = true
		e.loadWithoutLease(f, errNoLease)
	case e.flights.others(f) >= maxLoadsPerKey:
		f.state = waiting
	case f.seen.View.Err != nil:
		e.loadWithoutLease(f, f.seen.View.Err)
	case e.failing.backingOffWithFleet(f.demand.Hash, &f.seen.View):
		e.refuse(f)
	case held && f.wait.worthwhile(e.config.MaxWait):
		f.state = waiting
	case held || f.wait.lostClaims >= maxLostClaims:
		e.loadWithoutLease(f, errNoLease)
	}
}

func (e *Engine) afterClaim(f *flight) {
	lease := &f.lease
	switch {
	case link.Refused(lease.Err):
		e.instance.RedisFailed(lease.Err)
		e.loadWithoutLease(f, lease.Err)
	case lease.Won:
		e.flights.update(f, func(l *listing) { l.token, l.stamp, l.ticket = lease.Token(), lease.Stamp(), lease.Ticket() })
		if lease.Repaired {
			e.meter.DamagedEntry(errors.New("the key holds another Redis type"))
		}
		f.state = queued
	default: // lost, or unanswered: the next look tells whether Redis is there
		f.wait.lostClaims++
		f.wait.justLost, f.seen.View.Contested, f.state = true, true, waiting
	}
}

// loadWithoutLease sends f to the database with nothing to store its row under, if that is of any use.
func (e *Engine) loadWithoutLease(f *flight, why error) {
	e.flights.update(f, func(l *listing) { l.open = false }) // whoever has the mutex may fill the key first
	switch {
	case f.policy.Background && !f.policy.Uncached:
		f.result.Err, f.result.inconclusive, f.state = e.meter.Wrap("taking the mutex", why), true, finished
	case e.failing.backingOff(f.demand.Hash):
		e.refuse(f)
	case !f.wait.gathered && e.flights.others(f) > 0:
		f.wait.gathered, f.state = true, waiting
	default:
		f.lease.Reset(&f.seen.View)
		f.lease.Err, f.state = why, queued
	}
}

func (e *Engine) refuse(f *flight) {
	e.meter.Count(meter.Refusal, 1)
	f.result.Err, f.state = e.meter.Wrap("load", errBackingOff), finished
}

// renewLeases keeps the leases of the listed flights, so none outlives its flight.
func (e *Engine) renewLeases() {
	for tasks.Sleep(e.instance.Context, e.store.Lease/4, nil) {
		var tickets []store.Ticket
		e.flights.each(func(l *listing) {
			if l.token != 0 {
				tickets = append(tickets, l.ticket)
			}
		})
		if tickets != nil {
			e.store.Renew(tickets)
		}
	}
}
