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

// outlasts reports whether f is still running at the end of the caller's patience.
func outlasts(ctx context.Context, f *flight, patience time.Time) bool {
	if patience.IsZero() {
		return false
	}
	tasks.Sleep(ctx, time.Until(patience), f.done)
	select {
	case <-f.done:
		return false
	default:
		return ctx.Err() == nil
	}
}

// fallBack answers r with the stale value, if it can. It asks Redis again, because the value may have
// been invalidated, or have passed its bound, while r waited.
func (e *Engine) fallBack(ctx context.Context, r *Read) {
	v := &store.View{Key: r.View.Key, Tags: r.View.Tags}
	e.instance.BeforeLookup(r.Hash, v)
	if err := e.store.Lookup(ctx, []*store.View{v}); err != nil {
		return
	}
	result, deadlines := e.cached(r.Key, v)
	if result == nil || v.Now >= deadlines.Fallback {
		return
	}
	r.Result = result
	if result.Stale {
		e.meter.Count(meter.Stale, 1)
	}
}
