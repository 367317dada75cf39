package corral

import (
	"context"
	"time"

	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

// WithStaleOnError keeps a value for maxStale past its TTL, as a fallback. A read past the TTL
// reloads, and answers with the old value if that fails, is refused, or outlasts patience; with zero
// patience it waits for the load's end. An invalidated value is gone, and never comes back this way.
func WithStaleOnError(maxStale, patience time.Duration) Setting {
	return func(c *config) {
		c.staleOnError = c.duration("WithStaleOnError: maxStale", maxStale, staleBound)
		c.patience = c.duration("WithStaleOnError: patience", patience, orZero)
	}
}

func (l *Loader[K, V]) hasFallback(r *read[K, V], want goal) bool {
	return l.staleOnError > 0 && !want.background() && l.canFallBack(&r.view)
}

func (l *Loader[K, V]) canFallBack(v *store.View) bool {
	return v.Record() != nil && v.Now < l.termOf(v.Record()).fallback
}

// outlasts reports whether f is still in the air at the end of the caller's patience.
func (l *Loader[K, V]) outlasts(ctx context.Context, f *flight[K, V], patience time.Time) bool {
	if patience.IsZero() || !tasks.Sleep(ctx, time.Until(patience), f.done) {
		return false
	}
	select {
	case <-f.done:
		return false
	default:
		return true
	}
}

// answerStale answers r with the old value. It asks Redis again, because the value may have been
// invalidated, or have passed its bound, while r waited.
func (l *Loader[K, V]) answerStale(ctx context.Context, r *read[K, V]) bool {
	v := &store.View{Key: r.view.Key, Tags: r.view.Tags}
	l.beforeLookup(r.hash, v)
	var h held[V]
	if l.store.Lookup(ctx, []*store.View{v}) != nil || !l.canFallBack(v) || !l.decode(v.Record(), &h) {
		return false
	}
	if r.value = h.value; h.null {
		r.err = l.nulls.err
	}
	r.info = Info{Source: FromRedis, Age: ageOf(v.Record(), v.Now), Stale: v.Now >= l.termOf(v.Record()).expires}
	if r.info.Stale {
		l.count(EventStale, 1)
	}
	return true
}
