package corral

import (
	"context"
	"math"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/corral/corral/internal/depend"
	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/meter"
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
	return option("WithLocal", func(c *config) {
		c.require(entries > 0 && entries <= maxLocalEntries, "%d entries is not from 1 to %d", entries, maxLocalEntries)
		c.local = localConfig{entries: entries, bytes: defaultLocalBytes}
		for _, o := range options {
			c.apply(o.set)
		}
	})
}

type localConfig struct {
	entries int
	bytes   int64
}

// LocalOption configures WithLocal.
type LocalOption struct{ set Setting }

// LocalMaxBytes bounds the estimated heap of the local tier's keys and values. The default is 256 MiB.
func LocalMaxBytes(bytes int64) LocalOption {
	return LocalOption{option("LocalMaxBytes", func(c *config) {
		c.require(bytes > 0, "%d is not positive", bytes)
		c.local.bytes = bytes
	})}
}

// WithOutageTTL lets the local tier answer while Redis is out of reach, with values up to d old from the
// start of their load. Invalidations cannot arrive then, so such an answer may be an old row, and its
// Info says Stale. The default is zero, which sends every such read to the database.
func WithOutageTTL(d time.Duration) Setting {
	return option("WithOutageTTL", func(c *config) { c.outageTTL = c.duration(d, orZero) })
}

// localEntry is a value in the local tier. Its times are on the mono clock. It does not know the value's type,
// because each further type of otter cache adds 150 KB to a program.
type localEntry[K comparable] struct {
	// What a hit reads comes last, beside the value.
	bytes       int
	nextRefresh atomic.Int64
	removed     atomic.Bool // from its cache

	key                            K
	mark                           fence.Mark
	loaded, refresh, expires, ends time.Duration
	dependencies                   *depend.Local // nil if it has none
	value                          any           // a *sharedValue[V], or nil for a missing row
}

// localTier keeps nulls apart, so that they cannot push out rows. An entry that has expired or been
// invalidated is passed over, and stays until it is replaced or evicted.
type localTier[K comparable] struct {
	rows, nulls *otter.Cache[K, *localEntry[K]]
	front       frontTable[K]
	fence       *fence.Table
	cloner      keytext.Cloner[K]
	outageTTL   time.Duration
}

func newLocalTier[K comparable](c *config, invalidations *fence.Table, cloner keytext.Cloner[K]) *localTier[K] {
	if c.local.entries == 0 {
		return nil
	}
	front := newFrontTable[K](c.local)
	return &localTier[K]{
		rows:  newBoundedCache(c.local.entries, c.local.bytes, front.remove),
		nulls: newBoundedCache(c.local.entries/10+1, c.local.bytes/10+1, front.remove),
		front: front, fence: invalidations, cloner: cloner, outageTTL: c.outageTTL,
	}
}

// newBoundedCache makes one bound of two: an entry weighs its share of the bytes or of the entries,
// whichever is more.
func newBoundedCache[K comparable](entries int, bytes int64, removed func(*localEntry[K])) *otter.Cache[K, *localEntry[K]] {
	const unit = 64
	total := uint64(entries) * unit
	perByte := float64(total) / float64(bytes)
	return otter.Must(&otter.Options[K, *localEntry[K]]{
		MaximumWeight: total,
		Weigher: func(_ K, e *localEntry[K]) uint32 {
			return uint32(min(max(unit, math.Ceil(float64(e.bytes)*perByte)), math.MaxUint32))
		},
		OnAtomicDeletion: func(event otter.DeletionEvent[K, *localEntry[K]]) { removed(event.Value) },
	})
}

// get returns key's entry, unless that has ended or is known to have been invalidated.
func (t *localTier[K]) get(key K, now time.Duration) *localEntry[K] {
	e := t.find(key, now)
	if e == nil || now >= e.ends || !t.fence.Stands(&e.mark) || e.dependencies != nil && !e.dependencies.Stands() {
		return nil
	}
	return e
}

// find answers most reads of a hot key from the front table. One in 16 goes to the caches all the same,
// which evict by how often they are asked, and that one brings its entry to the front.
func (t *localTier[K]) find(key K, now time.Duration) *localEntry[K] {
	const spread = 0x9e37_79b9_7f4a_7c15
	sampled := uint64(now)*spread>>60 == 0 // the clock is random enough, and has been read already
	if e := t.front.get(key); e != nil && !sampled {
		return e
	}
	e, ok := t.rows.GetIfPresent(key)
	if !ok {
		e, ok = t.nulls.GetIfPresent(key)
	}
	if ok && sampled {
		t.front.add(e)
	}
	return e
}

// put completes and stores e, unless its key has been invalidated since it was fetched, and reports whether it did.
func (t *localTier[K]) put(key K, e *localEntry[K], validity *flight.Validity) bool {
	// A key with a NaN in it could never be found, or removed.
	if key != key || !t.fence.Stands(&validity.Mark) { //nolint:staticcheck // see above
		return false
	}
	const otterNode = 96
	own := otterNode + int(reflect.TypeFor[localEntry[K]]().Size()+reflect.TypeFor[K]().Size()) + t.cloner.StringBytes(key) + validity.Mark.Bytes()
	e.mark = validity.Mark
	if validity.Dependencies != nil {
		e.dependencies = validity.Dependencies.Local
		own += e.dependencies.Bytes()
	}
	e.bytes += own + own/8 // the allocator rounds sizes up
	e.setDeadlines(validity.Deadlines)
	into, other := t.rows, t.nulls
	if e.value == nil {
		into, other = other, into
	}
	e.key = t.cloner.Clone(key)
	wasHot := t.front.get(key) != nil
	into.Set(e.key, e)
	if _, present := other.GetEntryQuietly(key); present {
		other.Invalidate(key)
	}
	if wasHot {
		t.front.add(e)
	}
	return true
}

func (t *localTier[K]) drop(key K) {
	t.rows.Invalidate(key)
	t.nulls.Invalidate(key)
}

func (e *localEntry[K]) setDeadlines(d flight.Deadlines) {
	now, wall := mono.Now(), time.Now().UnixMicro()
	at := func(ms int64) time.Duration {
		return now + time.Duration(min(ms-wall/1000, maxDuration.Milliseconds())*1000-wall%1000)*time.Microsecond
	}
	e.loaded, e.refresh, e.expires, e.ends = min(now, at(d.Loaded)), at(d.Refresh), at(d.Expires), at(d.Ends)
}

// takeRefreshTurn reports whether this hit is the one that should ask for a refresh.
func (e *localEntry[K]) takeRefreshTurn(now time.Duration) bool {
	next := e.nextRefresh.Load()
	return int64(now) >= next && e.nextRefresh.CompareAndSwap(next, int64(now+localRefreshSpacing))
}

// currentLocal returns key's entry in the local tier, if every invalidation that could concern it has arrived.
func (l *Loader[K, V]) currentLocal(key K, now time.Duration) *localEntry[K] {
	if !l.instance.Fleet.Trusted(now) {
		return nil
	}
	e := l.local.get(key, now)
	// The marks are asked again: a renewal that reveals a gap voids them before it extends the trust.
	if e != nil && e.dependencies != nil && (!e.dependencies.Trusted(now) || !e.dependencies.Stands()) {
		return nil
	}
	return e
}

func (e *localEntry[K]) info(now time.Duration) Info {
	return Info{Source: FromLocal, Age: max(0, now-e.loaded), Stale: now >= e.expires}
}

func (l *Loader[K, V]) answerFromLocal(ctx context.Context, key K, e *localEntry[K], now time.Duration, inOutage bool, a *answer[V]) {
	found, _ := e.value.(*sharedValue[V])
	a.info = e.info(now)
	a.info.Stale = a.info.Stale || inOutage
	l.source.give(found, true, a)
	l.noteHit(meter.LocalHit, key, found == nil, a.info.Stale)
	if now < e.refresh {
		return
	}
	if myTurn := e.takeRefreshTurn(now); myTurn {
		refreshSoon(ctx, l.misses, l.keys, key, e.expires-now)
	}
}
