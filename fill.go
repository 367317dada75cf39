package corral

import (
	"errors"
	"fmt"
	"sync"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

// outcome is what a query found for one key.
type outcome[V any] struct {
	result[V]
	record    entry.Record
	cacheable bool
	// unsure marks a key that a batch left out in a way that does not prove it absent.
	unsure bool
	// slow marks a load that took long enough for other instances to have come to wait.
	slow bool
}

// makeRecord readies a loaded value for its callers and for Redis.
func (l *Loader[K, V]) makeRecord(f *flight[K, V], o *outcome[V]) error {
	o.record = entry.Record{Null: o.null, LoadedAt: o.loaded.UnixMilli()}
	if o.null {
		o.cacheable = !o.unsure && l.nullTTL > 0 && l.setLifetime(&o.record, Lifetime{TTL: l.nullTTL}, f.lease.ReplicaLagUntil())
		return nil
	}
	life := l.lifetimeFor(f.key, o.value)
	err := l.codec.encode(&o.held)
	if err == nil && !l.codec.shareable && (l.local != nil || l.codec.user != nil) {
		// The load function may go on using its value, and a user's codec must show that it can copy.
		var private V
		if err = l.codec.copyOut(&private, &o.held); err == nil {
			o.value = private
		}
	}
	if _, crashed := errors.AsType[*tasks.PanicError](err); crashed {
		return err
	}
	switch {
	case err != nil:
		if !l.codec.shareable {
			o.uncopyable = new(sync.Mutex)
		}
		l.uncached("a value is not cached: it could not be encoded", err)
	case len(o.payload) > maxValueSize:
		l.uncached("a value is not cached: it is too large", fmt.Errorf("%d bytes; the limit is %d", len(o.payload), maxValueSize))
	case !life.NoCache:
		o.cacheable = l.setLifetime(&o.record, life, f.lease.ReplicaLagUntil())
		pack(&o.record, o.payload)
	}
	if l.codec.user == nil {
		o.payload = ""
	}
	return nil
}

// fail ends flights whose query gave an error.
func (l *Loader[K, V]) fail(flights []*flight[K, V], err error) {
	if !errors.Is(err, ErrClosed) {
		err = l.wrap("load", err)
	}
	outcomes := make([]outcome[V], len(flights))
	for i := range outcomes {
		// A guard that refused background work may admit the same load for a reader.
		outcomes[i].err = err
		outcomes[i].inconclusive = flights[i].want.background() && errors.Is(err, ErrOverloaded)
	}
	l.settle(flights, outcomes)
}

// settle ends the flights' leases, with a fill where there is something to store, and lands them.
func (l *Loader[K, V]) settle(flights []*flight[K, V], outcomes []outcome[V]) {
	leases := make([]*store.Lease, 0, len(flights))
	for i, f := range flights {
		o := &outcomes[i]
		switch {
		case o.err == nil:
			l.failing.succeeded(f.hash)
		case blamesKey(o.err):
			l.failing.failed(l.fence, f.hash, f.mark)
		}
		if f.lease.Won {
			l.decide(f, o)
			leases = append(leases, &f.lease)
		}
	}
	l.store.Settle(leases)

	var waited []uint64
	for _, f := range flights {
		if f.lease.Waited {
			waited = append(waited, f.hash)
		}
	}
	if waited != nil {
		l.fleet.Wake(waited)
	}
	for i, f := range flights {
		l.account(f, &outcomes[i])
		l.flights.land(f, &outcomes[i].result)
	}
}

// decide says what becomes of a lease.
func (l *Loader[K, V]) decide(f *flight[K, V], o *outcome[V]) {
	o.token, o.stamp = f.lease.Token(), f.lease.Stamp()
	if o.slow {
		f.lease.Wake = l.fleet.WakeCall(f.hash) // saves its waiters a round trip
	}
	if o.null && o.cacheable && !l.nulls.admit(f.hash) {
		o.cacheable = false
		l.nullOverBudget()
	}
	switch {
	case o.err != nil && blamesKey(o.err):
		f.lease.Fail()
	case o.err != nil:
	case o.cacheable:
		f.lease.Fill(&o.record)
	default:
		f.lease.Discard()
	}
}

// account records how a lease ended, and brings the local tier into line.
func (l *Loader[K, V]) account(f *flight[K, V], o *outcome[V]) {
	if o.err != nil {
		return
	}
	if err := f.lease.Err; err != nil {
		if o.unstored = l.wrap("writing to Redis", err); f.lease.Won {
			l.redisFailed(err)
		}
	}
	if f.lease.Revoked && o.cacheable {
		l.count(EventRevokedFill, 1)
	}
	switch {
	case l.local == nil:
	case f.lease.Stored && f.want <= wantRenew:
		l.keepLocally(f.key, &o.held, f.mark, l.termOf(&o.record), 0)
	case o.cacheable && f.lease.Err != nil && !errors.Is(f.lease.Err, errNoLease):
		// Redis does not have it, so it is good for the outage TTL only.
		term := l.termOf(&o.record)
		term.ends = min(term.ends, term.loaded+millis(l.outageTTL))
		l.keepLocally(f.key, &o.held, f.mark, term, 0)
	case !f.lease.Revoked:
		l.local.drop(f.key)
	}
}
