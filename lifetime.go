package corral

import (
	"cmp"
	"errors"
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/meter"
)

// WithTTL sets how long a value is served, counted from the start of its load. The default is 10 minutes.
func WithTTL(d time.Duration) Setting {
	return option("WithTTL", func(c *config) { c.ttl = c.duration(d, positive) })
}

// Lifetime says how one value is cached. The zero Lifetime means the Loader's own settings.
type Lifetime struct {
	// TTL, unless zero, replaces that of WithTTL. A negative one has run out: the value is not cached.
	TTL time.Duration
	// MaxStale, unless zero, replaces that of WithLogicalExpiry.
	MaxStale time.Duration
	// NoCache returns the value to its callers and stores nothing.
	NoCache bool
}

// WithLifetime chooses a lifetime for each value that is loaded. Jitter applies to it.
func WithLifetime[K comparable, V any](choose func(K, V) Lifetime) Option[K, V] {
	return option("WithLifetime", func(c *config) {
		c.require(choose != nil, "the function is nil")
		c.lifetime = choose
	})
}

// lifetimes gives records their lifetimes, and reads them back.
type lifetimes struct {
	config *config
	jitter *jitter
}

func newLifetimes(c *config) *lifetimes { return &lifetimes{c, newJitter(c.jitter)} }

// assign gives a loaded row its lifetime, in which zero stands for the Loader's own settings.
func (t *lifetimes) assign(row *flight.Row, life Lifetime, replicaLagUntil int64) {
	c := t.config
	if life.NoCache || life.TTL < 0 {
		return
	}
	ttl, maxStale := cmp.Or(life.TTL, c.ttl), cmp.Or(life.MaxStale, c.maxStale)
	if err := errors.Join(positive.check(ttl), staleBound.check(maxStale)); err != nil {
		c.meter.Warn(meter.Uncached, "a value is not cached: WithLifetime gave it a bad lifetime", err)
		return
	}
	row.Record.Stale, row.Record.Keep = millis(maxStale), millis(max(maxStale, c.staleOnError))
	t.setTTL(row, ttl, replicaLagUntil)
}

func (t *lifetimes) assignNull(row *flight.Row, replicaLagUntil int64) {
	row.Record.Null = true
	if t.config.nullTTL > 0 {
		t.setTTL(row, t.config.nullTTL, replicaLagUntil)
	}
}

func (t *lifetimes) setTTL(row *flight.Row, ttl time.Duration, replicaLagUntil int64) {
	r := &row.Record
	r.TTL = t.jitter.shorten(ttl).Milliseconds()
	if replicaLagUntil > r.LoadedAt {
		// The load may have read a replica that lacks the last write.
		r.TTL, r.Stale, r.Keep = min(r.TTL, replicaLagUntil-r.LoadedAt), 0, 0
	}
	row.Cacheable, row.Deadlines = r.Ends() > time.Now().UnixMilli(), t.deadlines(r)
}

// deadlines holds a record to this Loader's own limits too: another build may have stored it.
func (t *lifetimes) deadlines(r *entry.Record) flight.Deadlines {
	c := t.config
	ttl, stale, early := r.TTL, r.Stale, c.earlyRefresh
	switch {
	case r.Null:
		ttl, early = min(ttl, millis(c.nullTTL)), 0
	case c.lifetime == nil:
		ttl, stale = min(ttl, millis(c.ttl)), min(stale, millis(c.maxStale))
	}
	expires := r.LoadedAt + ttl
	d := flight.Deadlines{Loaded: r.LoadedAt, Refresh: expires - int64(float64(ttl)*early), Expires: expires, Ends: expires + stale}
	if c.staleOnError > 0 {
		d.Fallback = expires + min(r.Keep, millis(c.staleOnError))
	}
	return d
}

func millis(d time.Duration) int64 {
	if d == Forever {
		return entry.Forever
	}
	return d.Milliseconds()
}
