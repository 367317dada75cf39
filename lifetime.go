package corral

import (
	"cmp"
	"errors"
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/tasks"
)

// maxClockSkew is how far, in milliseconds, another instance's clock may be ahead.
const maxClockSkew = 1000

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

// WithLifetime chooses a lifetime for each value that is loaded. Jitter applies to it. It is also asked
// about values that come from Redis, so that a shorter lifetime holds from the deploy that brings it.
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
func (t *lifetimes) assign(row *flight.Row, life Lifetime) {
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
	t.setTTL(row, Lifetime{TTL: ttl, MaxStale: maxStale})
}

func (t *lifetimes) assignNull(row *flight.Row) {
	row.Record.Null = true
	if t.config.nullTTL > 0 {
		t.setTTL(row, Lifetime{TTL: t.config.nullTTL})
	}
}

func (t *lifetimes) setTTL(row *flight.Row, life Lifetime) {
	r := &row.Record
	r.TTL = t.jitter.shorten(life.TTL).Milliseconds()
	if row.FromStale {
		r.TTL = 0 // it is no fresher than what it was built from
	}
	if row.HoldUntil > r.LoadedAt {
		// The load may have read a replica that lacks the last write.
		r.TTL, r.Stale, r.Keep = min(r.TTL, row.HoldUntil-r.LoadedAt), 0, 0
	}
	now := time.Now().UnixMilli()
	row.Cacheable, row.Deadlines = r.Ends() > now, t.deadlines(r, life, now)
}

// presentLifetime asks the user's function about a record from Redis.
func presentLifetime(choose func() Lifetime, r *entry.Record, now int64) (life Lifetime, err error) {
	err = tasks.Protect(func() error {
		life = choose()
		// An answer that changes from call to call, like time.Until(v.Expires), counts from now.
		if life.TTL > 0 && millis(life.TTL) < r.TTL && choose().TTL != life.TTL {
			life.TTL += ageAt(now, r.LoadedAt)
		}
		return nil
	})
	return life, err
}

// deadlines holds a record to this Loader's own limits too: another build may have stored it.
func (t *lifetimes) deadlines(r *entry.Record, life Lifetime, now int64) flight.Deadlines {
	c := t.config
	ttl, maxStale, keep, early := cmp.Or(life.TTL, c.ttl), cmp.Or(life.MaxStale, c.maxStale), c.staleOnError, c.earlyRefresh
	switch {
	case r.Null:
		ttl, early = c.nullTTL, 0
	case life.NoCache || ttl < 0:
		ttl, maxStale, keep = 0, 0, 0
	}
	fresh := min(r.TTL, millis(ttl))
	d := flight.Deadlines{Loaded: r.LoadedAt}
	// The age of a record from the future is unknown, so it counts as just expired.
	if r.LoadedAt > now+maxClockSkew || fresh == 0 {
		d.Loaded = min(r.LoadedAt, now-fresh)
	}
	d.Expires = d.Loaded + fresh
	d.Refresh, d.Ends = d.Expires-int64(float64(fresh)*early), d.Expires+min(r.Stale, millis(maxStale))
	if keep > 0 {
		d.Fallback = d.Expires + min(r.Keep, millis(keep))
	}
	return d
}

func millis(d time.Duration) int64 {
	if d == Forever {
		return entry.Forever
	}
	return d.Milliseconds()
}
