package flight

import (
	"context"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/mono"
)

// Follow gives r the result of a flight that is under way, if that needs no look at Redis. Otherwise r has
// no Result, and is ready for Lookup. It is for a read that the local tier could have answered, and rests on the
// same proof: the instance hears of every write, and has heard of none since the flight last looked.
// So it is not for a read within a load.
func (e *Engine) Follow(ctx context.Context, r *Read) error {
	r.began = e.ticks.Load()
	if !e.instance.Fleet.Trusted(mono.Now()) || admit.ScopeOf(ctx) != nil {
		return nil
	}
	r.deadline = admit.DeadlineOf(ctx)
	e.flights.follow(r, admit.Caller{Reader: true, Deadline: r.deadline}, e.instance.Fence)
	if r.follows == nil {
		return nil
	}
	e.meter.Count(meter.Miss, 1)
	e.meter.Count(meter.Shared, 1)
	return e.await(ctx, r.Alone(), Call{Policy: Get})
}

// follow puts r on a flight whose mark stands, if there is one.
func (t *table) follow(r *Read, caller admit.Caller, invalidations *fence.Table) {
	s := t.lock(r.Hash)
	defer s.Unlock()
	for f := s.byHash[r.Hash]; f != nil; f = f.listing.next {
		if !f.listing.open || f.listing.filling || f.demand.Text != r.View.Key || !invalidations.Stands(&f.listing.mark) {
			continue
		}
		if joined := f.demand.Join(caller); joined {
			r.flight, r.follows = f, f
			return
		}
	}
}

// noteLook keeps what a follower needs of the flight's latest look. If that found a record, a reader must
// look for itself: a stale value may do for it.
func (l *listing) noteLook(seen *Sighting) {
	l.mark, l.open = seen.Mark, seen.View.Err == nil && seen.View.Record() == nil
}
