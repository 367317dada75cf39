package flight

import (
	"context"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/mono"
)

// MayShare reports whether a read that has missed the local tier may Follow or AwaitLook. One within a load may not.
func (e *Engine) MayShare(ctx context.Context) bool {
	return e.instance.Fleet.Trusted(mono.Now()) && admit.ScopeOf(ctx) == nil
}

// Follow makes r wait for a flight that is under way, if that needs no look at Redis. It rests on the same proof
// as a local hit: the instance hears of every write, and has heard of none since the flight last looked.
//
// A read that has not joined one is ready for Lookup. One that has, and has no Result, goes on with FetchAgain.
func (e *Engine) Follow(ctx context.Context, r *Read) (joined bool, _ error) {
	r.began = e.ticks.Load()
	r.deadline = admit.DeadlineOf(ctx)
	joined = e.flights.follow(r, admit.Caller{Reader: true, Deadline: r.deadline}, e.instance.Fence)
	if !joined {
		return false, nil
	}
	e.meter.Count(meter.Miss, 1)
	e.meter.Count(meter.Shared, 1)
	return true, e.await(ctx, r.Alone(), Call{Policy: Get})
}

// FetchAgain is Fetch for a read that has followed a flight in vain, and so has been counted as a miss already.
func (e *Engine) FetchAgain(ctx context.Context, r *Read) error {
	missed, err := e.startAgain(ctx, r.Alone(), Get)
	if err != nil {
		return err
	}
	return e.fetch(ctx, missed, &Call{Policy: Get})
}

// follow puts r on a flight whose mark stands, if there is one. A flight that has no lease yet will do even after a
// write, since it has yet to load or to look again, and r then accepts only what that brings.
func (t *table) follow(r *Read, caller admit.Caller, invalidations *fence.Table) (joined bool) {
	b := t.lock(r.Hash)
	defer b.Unlock()
	for f := range b.of(r.Hash) {
		l := &f.listing
		current := invalidations.Stands(&l.mark)
		if !l.open || l.filling || f.demand.Text != r.View.Key || !current && l.token != 0 {
			continue
		}
		if joined := f.demand.Join(caller); joined {
			r.flight = f
			if current {
				r.follows = f
			}
			return true
		}
	}
	return false
}

// noteLook keeps what a follower needs of the flight's latest look. If that found a record, a reader must
// look for itself: a stale value may do for it.
func (l *listing) noteLook(seen *Sighting) {
	l.mark, l.open = seen.Mark, seen.View.Err == nil && seen.View.Record() == nil
}
