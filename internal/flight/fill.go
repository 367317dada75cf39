package flight

import (
	"errors"
	"log/slog"
	"time"

	"github.com/corral/corral/internal/meter"
)

// slowLoad is long enough for other instances to have come to wait.
const slowLoad = time.Millisecond / 2

// fill ends the flights' leases, storing what there is to store. Where it can, it answers the callers without
// waiting for Redis, and reports that it has left the flights to end by themselves.
func (e *Engine) fill(flights []*flight) (early bool) {
	leases := flights[0].room.leases[:0]
	for _, f := range flights {
		switch err := f.result.Err; {
		case err == nil:
			e.failing.succeeded(f.demand.Hash)
			e.noteGoodKey(f, f.query.took)
		case blamesKey(err):
			e.failing.failed(f.demand.Hash, f.seen.Mark)
		}
		if f.lease.Won {
			e.chooseEnding(f)
			leases = append(leases, &f.lease)
		}
	}
	settlement := e.store.Settle(leases)
	for _, f := range flights {
		// It is the mark, not the lease, that protects a local copy.
		if f.stores() && f.policy.Local {
			e.source.Keep(f.key, f.row.Value, f.validity())
		}
	}
	if !e.mayAnswerEarly(flights) {
		settlement.Wait()
		e.afterFill(flights)
		return false
	}
	e.answerEarly(flights, settlement)
	return true
}

// stores reports whether f's lease ends with a row or a null.
func (f *flight) stores() bool { return f.lease.Won && f.result.Err == nil && f.row.Cacheable }

func (f *flight) validity() Validity {
	return Validity{Deadlines: f.row.Deadlines, Mark: f.seen.Mark, Dependencies: f.result.Built.Set}
}

// fillNeedsMore reports whether afterFill has anything to do for f.
func (f *flight) fillNeedsMore() bool { return !f.lease.Stored || f.lease.Waited || !f.policy.Local }

// afterFill acts on Redis's answer to a fill.
func (e *Engine) afterFill(flights []*flight) {
	var waitedFor []uint64
	for _, f := range flights {
		if f.lease.Waited {
			waitedFor = append(waitedFor, f.demand.Hash)
		}
		if f.result.Err == nil {
			e.reportFill(f)
			e.correctLocalTier(f)
		}
		f.state = finished
	}
	if waitedFor != nil {
		e.instance.Fleet.Wake(waitedFor)
	}
}

// chooseEnding says what becomes of a lease. After a refusal the key goes back to how it was.
func (e *Engine) chooseEnding(f *flight) {
	f.result.token, f.result.stamp = f.lease.Token(), f.lease.Stamp()
	if err := f.result.Err; err != nil {
		switch {
		case blamesKey(err):
			f.lease.Fail()
		case f.result.late != nil || f.demand.Withdrawn():
			f.lease.Withdraw()
		}
		return
	}
	f.result.Unchanged = f.lease.Holds(&f.row.Record)
	if f.query.took > slowLoad {
		f.lease.Wake = e.instance.Fleet.WakeCall(f.demand.Hash) // saves its waiters a round trip
	}
	if f.row.Cacheable && f.row.Value == nil {
		e.chargeNull(f)
	}
	if f.row.Cacheable {
		f.lease.Fill(&f.row.Record)
	} else {
		f.lease.Discard(&f.row.Record)
	}
}

func (e *Engine) chargeNull(f *flight) {
	f.row.Cacheable = e.nulls.Take(f.demand.Hash, &f.lease)
	if !f.row.Cacheable {
		e.meter.Count(meter.NullOverBudget, 1)
		e.meter.Log(slog.LevelWarn, "so many missing rows are asked for that not all are cached; WithBloom would keep them from the database")
	}
}

func (e *Engine) reportFill(f *flight) {
	if err := f.lease.Err; err != nil && !f.policy.Uncached {
		f.result.Unstored = e.meter.Wrap("writing to Redis", err)
		if f.lease.Won {
			e.instance.RedisFailed(err)
		}
	}
	if f.lease.Revoked && f.row.Cacheable {
		e.meter.Count(meter.RevokedFill, 1)
	}
}

// correctLocalTier deals with a row that Redis does not have.
func (e *Engine) correctLocalTier(f *flight) {
	switch {
	case f.policy.Uncached, f.lease.Stored && f.policy.Local:
	case f.row.Cacheable && f.lease.Err != nil && !errors.Is(f.lease.Err, errNoLease) && e.config.OutageTTL > 0:
		validity := f.validity()
		validity.Ends = min(validity.Ends, validity.Loaded+e.config.OutageTTL.Milliseconds())
		e.source.Keep(f.key, f.row.Value, validity)
	case f.lease.Revoked && !e.instance.Fence.Stands(&f.seen.Mark): // its copy is void, and a newer one may be there
	default:
		e.source.Drop(f.key)
	}
}
