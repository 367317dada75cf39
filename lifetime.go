package corral

import (
	"errors"
	"time"

	"github.com/corral/corral/internal/entry"
)

// WithTTL sets how long a value is served, counted from the start of its load. The default is 10 minutes.
func WithTTL(d time.Duration) Setting {
	return func(c *config) { c.ttl = c.duration("WithTTL", d, positive) }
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
	return func(c *config) {
		c.require(choose != nil, "WithLifetime: the function is nil")
		c.lifetime = choose
	}
}

// lifetimeFor returns the lifetime of a value, with the defaults filled in.
func (l *Loader[K, V]) lifetimeFor(key K, value V) Lifetime {
	var life Lifetime
	if l.lifetimeOf != nil {
		life = l.lifetimeOf(key, value)
	}
	if life.TTL == 0 {
		life.TTL = l.ttl
	}
	if life.MaxStale == 0 {
		life.MaxStale = l.maxStale
	}
	if life.NoCache = life.NoCache || life.TTL < 0; !life.NoCache {
		if err := errors.Join(positive.check(life.TTL), staleBound.check(life.MaxStale)); err != nil {
			l.uncached("a value is not cached: WithLifetime gave it a bad lifetime", err)
			life.NoCache = true
		}
	}
	return life
}

// setLifetime gives a record whose LoadedAt is set its spans. It reports false if they are over.
func (l *Loader[K, V]) setLifetime(r *entry.Record, life Lifetime, hold int64) bool {
	r.TTL = l.jitter.shorten(life.TTL).Milliseconds()
	if !r.Null {
		r.Stale, r.Keep = millis(life.MaxStale), millis(max(life.MaxStale, l.staleOnError))
	}
	if hold > r.LoadedAt {
		// The load may have read a replica that lacks the last write.
		r.TTL, r.Stale, r.Keep = min(r.TTL, hold-r.LoadedAt), 0, 0
	}
	return r.Ends() > time.Now().UnixMilli()
}

func millis(d time.Duration) int64 {
	if d == Forever {
		return entry.Forever
	}
	return d.Milliseconds()
}

// term is the life of a record as this Loader sees it, in Unix milliseconds.
type term struct {
	loaded   int64
	due      int64 // from here a read starts a refresh
	expires  int64 // from here it is stale
	ends     int64 // from here it is not served
	fallback int64 // until here it stands in for a load that fails
}

// termOf holds a record to this Loader's own limits too: another build may have stored it.
func (l *Loader[K, V]) termOf(r *entry.Record) term {
	ttl, stale, early := r.TTL, r.Stale, l.earlyRefresh
	switch {
	case r.Null:
		ttl, early = min(ttl, millis(l.nullTTL)), 0
	case l.lifetimeOf == nil:
		ttl, stale = min(ttl, millis(l.ttl)), min(stale, millis(l.maxStale))
	}
	expires := r.LoadedAt + ttl
	return term{
		loaded: r.LoadedAt, due: expires - int64(float64(ttl)*early), expires: expires,
		ends: expires + stale, fallback: expires + min(r.Keep, millis(l.staleOnError)),
	}
}

func ageOf(r *entry.Record, now int64) time.Duration {
	return time.Duration(max(0, now-r.LoadedAt)) * time.Millisecond
}

func tokenOf(r *entry.Record) uint64 {
	if r == nil {
		return 0
	}
	return r.Token
}
