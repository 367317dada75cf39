package corral

import (
	"context"
	"errors"
	"math"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/mono"
)

const (
	defaultLocalBytes = 256 << 20
	maxLocalEntries   = 1 << 30
	// localRefreshSpacing is how often a due entry asks whether Redis has a newer one.
	localRefreshSpacing = 50 * time.Millisecond
)

// WithLocal keeps up to that many decoded values in this process, and a tenth as many nulls beside
// them. Invalidate waits until every such tier in the fleet has dropped the key, so a local hit is
// as current as one from Redis. It needs pub/sub; without it the tier is bypassed.
func WithLocal(entries int, options ...LocalOption) Setting {
	return func(c *config) {
		c.require(entries > 0 && entries <= maxLocalEntries, "WithLocal: %d entries is not from 1 to %d", entries, maxLocalEntries)
		c.local = localConfig{entries: entries, bytes: defaultLocalBytes}
		for _, option := range options {
			c.apply(option.set)
		}
	}
}

type localConfig struct {
	entries int
	bytes   int64
}

// LocalOption configures WithLocal.
type LocalOption struct{ set Setting }

// LocalMaxBytes bounds the estimated heap of the local tier's values. The default is 256 MiB.
func LocalMaxBytes(bytes int64) LocalOption {
	return LocalOption{func(c *config) {
		c.require(bytes > 0, "LocalMaxBytes: %d is not positive", bytes)
		c.local.bytes = bytes
	}}
}

// WithOutageTTL sets how old a local value may be, from the start of its load, while Redis is out of
// reach and invalidations cannot arrive. The default is a second; zero sends every such read to the database.
func WithOutageTTL(d time.Duration) Setting {
	return func(c *config) { c.outageTTL = c.duration("WithOutageTTL", d, orZero) }
}

// localEntry is a value in the local tier. Its times are on the mono clock.
type localEntry[V any] struct {
	mark                       fence.Mark
	loaded, due, expires, ends time.Duration
	nextRefresh                atomic.Int64
	bytes                      int
	held[V]
}

// localTier keeps nulls apart, so that they cannot push out rows. An entry that has expired or been
// invalidated is passed over, and stays until it is replaced or evicted.
type localTier[K comparable, V any] struct {
	rows, nulls *otter.Cache[K, *localEntry[V]]
	overhead    int
}

func newLocalTier[K comparable, V any](c *config) (*localTier[K, V], error) {
	if c.local.entries == 0 {
		return nil, nil
	}
	const otterNode = 96
	t := &localTier[K, V]{overhead: otterNode + int(reflect.TypeFor[localEntry[struct{}]]().Size())}
	var rowsErr, nullsErr error
	t.rows, rowsErr = newBoundedCache[K, V](c.local.entries, c.local.bytes)
	t.nulls, nullsErr = newBoundedCache[K, V](c.local.entries/10+1, c.local.bytes/10+1)
	return t, errors.Join(rowsErr, nullsErr)
}

// newBoundedCache makes one bound of two: an entry weighs its share of the bytes or of the entries,
// whichever is more.
func newBoundedCache[K comparable, V any](entries int, bytes int64) (*otter.Cache[K, *localEntry[V]], error) {
	const unit = 64
	total := uint64(entries) * unit
	perByte := float64(total) / float64(bytes)
	return otter.New(&otter.Options[K, *localEntry[V]]{
		MaximumWeight: total,
		Weigher: func(_ K, e *localEntry[V]) uint32 {
			return uint32(min(max(unit, math.Ceil(float64(e.bytes)*perByte)), math.MaxUint32))
		},
	})
}

func (t *localTier[K, V]) get(key K) *localEntry[V] {
	e, ok := t.rows.GetIfPresent(key)
	if !ok {
		e, _ = t.nulls.GetIfPresent(key)
	}
	return e
}

func (t *localTier[K, V]) put(key K, e *localEntry[V]) {
	into, other := t.rows, t.nulls
	if e.null {
		into, other = other, into
	}
	into.Set(key, e)
	other.Invalidate(key)
}

func (t *localTier[K, V]) drop(key K) {
	t.rows.Invalidate(key)
	t.nulls.Invalidate(key)
}

// answerFromLocal answers from an entry younger than maxAge, if there is one.
func (l *Loader[K, V]) answerFromLocal(ctx context.Context, key K, now, maxAge time.Duration, a *answer[V]) bool {
	e := l.local.get(key)
	if e == nil || now >= e.ends || now-e.loaded >= maxAge || !l.fence.Stands(&e.mark) {
		return false
	}
	a.info = Info{Source: FromLocal, Age: max(0, now-e.loaded), Stale: now >= e.expires}
	l.handOver(&e.held, a)
	l.countHit(EventLocalHit, e.null, a.info.Stale)
	if now >= e.due {
		if next := e.nextRefresh.Load(); int64(now) >= next && e.nextRefresh.CompareAndSwap(next, int64(now+localRefreshSpacing)) {
			l.refreshSoon(ctx, key, e.expires-now)
		}
	}
	return true
}

// keepLocally stores h, which nobody may change afterwards, and reports whether it did. mark is from
// before h was fetched; left, if positive, is the longest it may stay.
func (l *Loader[K, V]) keepLocally(key K, h *held[V], mark fence.Mark, t term, left time.Duration) bool {
	if !l.fence.Stands(&mark) {
		return false
	}
	now, wall := mono.Now(), time.Now().UnixMicro()
	at := func(ms int64) time.Duration {
		return now + time.Duration(min(ms-wall/1000, maxDuration.Milliseconds())*1000-wall%1000)*time.Microsecond
	}
	e := &localEntry[V]{
		mark: mark, held: *h, bytes: l.local.overhead + keyBytes(key),
		loaded: min(now, at(t.loaded)), due: at(t.due), expires: at(t.expires), ends: at(t.ends),
	}
	if left > 0 {
		e.ends = min(e.ends, now+left)
	}
	if !h.null {
		e.bytes += l.codec.size(h)
	}
	l.local.put(key, e)
	return true
}

func keyBytes[K comparable](key K) int {
	if v := reflect.ValueOf(key); v.Kind() == reflect.String {
		return v.Len()
	}
	return 0
}
