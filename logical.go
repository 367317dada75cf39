package corral

import (
	"context"
	"time"

	"github.com/corral/corral/internal/flight"
)

// WithEarlyRefresh makes a read in this last share of a value's lifetime start a reload in the
// background, so that a hot key never expires. The default is 0.2; zero switches it off.
func WithEarlyRefresh(share float64) Setting {
	return option("WithEarlyRefresh", func(c *config) { c.earlyRefresh = c.share(share) })
}

// WithLogicalExpiry keeps a value for maxStale past its TTL. A read in that time is answered at once
// with the old value, and starts a reload in the background. Invalidate still removes it at once.
func WithLogicalExpiry(maxStale time.Duration) Setting {
	return option("WithLogicalExpiry", func(c *config) { c.maxStale = c.duration(maxStale, staleBound) })
}

// WithStaleOnError keeps a value for maxStale past its TTL, as a fallback. A read past the TTL
// reloads, and answers with the old value if that fails, is refused, or outlasts patience; with zero
// patience it waits for the load's end. An invalidated value is gone, and never comes back this way.
func WithStaleOnError(maxStale, patience time.Duration) Setting {
	return option("WithStaleOnError", func(c *config) {
		c.staleOnError = c.duration(maxStale, staleBound)
		c.patience = c.duration(patience, orZero)
	})
}

// refreshSoon asks for a refresh of a key that has that much of its TTL left.
func refreshSoon[K comparable](cause context.Context, misses *flight.Engine, keys *keyEncoder[K], key K, left time.Duration) {
	r := newRead()
	defer r.release()
	if err := keys.describe(key, r); err == nil && misses.WantsRefresh(r.read.Hash) {
		misses.RefreshSoon(cause, keys.backgroundRead(key, r), left)
	}
}
