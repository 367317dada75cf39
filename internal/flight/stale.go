package flight

import (
	"context"
	"time"

	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

// hasFallback reports whether r saw a stale value that may stand in for a load which fails or is slow.
func hasFallback(r *Read) bool { return r.View.Now < r.Fallback }

// outlasting returns the reads with a fallback whose flights still run at the end of the caller's patience.
func outlasting(ctx context.Context, reads []*Read, patienceEnds time.Time) (late []*Read) {
	if patienceEnds.IsZero() {
		return nil
	}
	for _, r := range reads {
		if r.Result != nil || !hasFallback(r) {
			continue
		}
		tasks.Sleep(ctx, time.Until(patienceEnds), r.flight.answered)
		select {
		case <-r.flight.answered:
		default:
			late = append(late, r)
		}
	}
	return late
}

// fallBack answers reads with their stale values, where it can. It asks Redis again, because a value may
// have been invalidated, or have passed its bound, while they waited.
func (e *Engine) fallBack(ctx context.Context, reads []*Read) {
	if len(reads) == 0 {
		return
	}
	sightings := make([]*Sighting, len(reads))
	for i, r := range reads {
		sightings[i] = &Sighting{Hash: r.Hash, View: store.View{Key: r.View.Key, Tags: r.View.Tags}}
	}
	if err := e.look(ctx, sightings, Get); err != nil {
		return
	}
	for i, r := range reads {
		result, deadlines := e.cached(r.Key, sightings[i])
		if result == nil || sightings[i].View.Now >= deadlines.Fallback {
			continue
		}
		r.Result = result
		if result.Stale {
			e.meter.Count(meter.Stale, 1)
		}
	}
}
