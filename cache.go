// Package corral is a read-through cache over Redis that keeps the database standing, and does not
// return a row that the application has replaced.
//
// A [Loader] wraps one repository method:
//
//	users, err := corral.New(rdb, "user", repo.UserByID, corral.WithTTL(time.Hour))
//	u, err := users.Get(ctx, 42)
//	err = users.Invalidate(ctx, 42) // after the commit that changed row 42
//
// All Loaders with one name on one Redis form a fleet. The fleet runs one query for a key however
// many callers miss it, and once Invalidate has returned nil, no later read on any instance sees the
// old row. In return, a load function must read committed data and depend only on its key, and a row
// must have only one spelling of its key.
package corral

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// Loader is a cache in front of one load function. It is safe for concurrent use.
type Loader[K comparable, V any] struct {
	*instance
	keyer[K]
	load       func(context.Context, K) (V, error)
	batch      func(context.Context, []K) (map[K]V, error)
	lifetimeOf func(K, V) Lifetime
	codec      *codec[V]

	local     *localTier[K, V]
	flights   flights[K, V]
	merger    merger[K, V]
	refresher refresher[K, V]
	guards    guards
	nulls     nullPolicy
	jitter    jitter
	failing   failingKeys
	reads     sync.Pool
	windows   sync.Pool

	// ticks orders reads and loads in this process: a load is new enough for a read if it drew a
	// tick after the read began.
	ticks atomic.Uint64
}

// New returns a Loader that caches what load returns, under a name that all its instances share.
//
// rdb is a single, Sentinel or Cluster client with any options; the Loader neither reconfigures nor
// closes it. Add hooks to it before calling New. New succeeds while Redis is down, after waiting at
// most the Redis timeout. It fails on a bad option, and on a key or value type that cannot be stored
// intact.
func New[K comparable, V any](
	rdb redis.UniversalClient, name string, load func(context.Context, K) (V, error), options ...Option[K, V],
) (*Loader[K, V], error) {
	l := &Loader[K, V]{load: load}
	if err := l.build(rdb, name, options); err != nil {
		return nil, fmt.Errorf("corral: New %q: %w", name, err)
	}
	l.startFilter()
	l.start()
	l.tasks.Go(l.renewLeases)
	l.tasks.Go(l.runRefreshes)
	l.attachObservers(l.Stats)
	return l, nil
}

func (l *Loader[K, V]) build(rdb redis.UniversalClient, name string, options []Option[K, V]) error {
	if l.load == nil {
		return errors.New("the load function is nil")
	}
	c, err := configure(options)
	if err != nil {
		return err
	}
	l.batch = typed[func(context.Context, []K) (map[K]V, error)](c, c.batch)
	l.lifetimeOf = typed[func(K, V) Lifetime](c, c.lifetime)
	keyErr := l.initKeys(c)
	l.codec, err = newCodec[V](c)
	if err = errors.Join(keyErr, err, errors.Join(c.problems...)); err != nil {
		return err
	}
	if l.local, err = newLocalTier[K, V](c); err != nil {
		return err
	}
	l.instance, err = newInstance(rdb, name, c, role{
		spelling: l.encoder.Signature(), shape: l.codec.shape, reads: true, wake: l.flights.wake,
	})
	if err != nil {
		return err
	}
	l.prefix = l.store.Space.Entries
	l.guards.init(l.instance)
	l.nulls.init(l.instance)
	l.jitter.init(c.jitter)
	l.refresher.init()
	l.reads.New = func() any { return new(read[K, V]) }
	l.windows.New = func() any { return new(window[K, V]) }
	return nil
}

// answer is what a read comes to.
type answer[V any] struct {
	value V
	info  Info
	err   error
}

// read is one caller's read of one key, once it has got past this process's memory.
type read[K comparable, V any] struct {
	answer[V]
	key     K
	hash    uint64
	spelled []byte
	began   uint64          // the tick
	cause   context.Context // the read behind a refresh

	view   store.View
	mark   fence.Mark
	flight *flight[K, V]
	// wantsOwn asks for a load that is not shared, because its value cannot be copied.
	wantsOwn bool
	// known holds the tokens in Redis when a Refresh began: loads too early to count as its own.
	known [2]uint64

	alone [1]*read[K, V] // so that a single read is a batch of one without an allocation
	views [1]*store.View
}

func (r *read[K, V]) reset() { *r = read[K, V]{spelled: r.spelled} }

// goal is what a caller wants of a key.
type goal uint8

const (
	wantOne    goal = iota // Get
	wantMany               // GetMany
	wantRenew              // a background refresh: reload if due, unless somebody is at it
	wantWarm               // Warm: load if absent or due
	wantReload             // Refresh: load
)

func (g goal) background() bool { return g >= wantRenew }

// Get returns the value for key, from the cache or else from the load function. The value is the
// caller's own, unless the Loader has WithSharedValues.
//
// A missing row gives an error that matches ErrNotFound, sql.ErrNoRows and each sentinel given to
// WithNotFound, cached or not. If ctx ends, only this call fails: a load goes on for the others.
func (l *Loader[K, V]) Get(ctx context.Context, key K) (V, error) {
	var a answer[V]
	l.get(ctx, key, &a)
	return a.value, a.err
}

// GetInfo is Get, and also says where the answer came from and how old it is.
func (l *Loader[K, V]) GetInfo(ctx context.Context, key K) (V, Info, error) {
	var a answer[V]
	l.get(ctx, key, &a)
	return a.value, a.info, a.err
}

func (l *Loader[K, V]) get(ctx context.Context, key K, a *answer[V]) {
	if a.err = l.usable(ctx); a.err != nil {
		return
	}
	if bypassed(ctx) {
		l.loadDirectly(ctx, key, a)
		return
	}
	if l.answerFromMemory(ctx, key, a) {
		return
	}
	r := l.reads.Get().(*read[K, V])
	if l.prepare(r, key, wantOne) {
		r.alone[0] = r
		if a.err = l.resolve(ctx, r.alone[:], wantOne); a.err != nil {
			return
		}
	}
	*a = r.answer
	r.reset()
	l.reads.Put(r)
}

// answerFromMemory is the first stage of a read: the key check and the local tier.
func (l *Loader[K, V]) answerFromMemory(ctx context.Context, key K, a *answer[V]) bool {
	if l.check != nil && l.rejectKey(key, a) {
		return true
	}
	if l.local == nil {
		return false
	}
	now := mono.Now()
	return l.fleet.Trusted(now) && l.answerFromLocal(ctx, key, now, Forever, a)
}

// prepare is the second stage: the key's text and the Bloom filter. It reports whether the read goes on.
func (l *Loader[K, V]) prepare(r *read[K, V], key K, want goal) bool {
	r.key = key
	if r.spelled, r.hash, r.err = l.spell(r.spelled[:0], key); r.err != nil {
		return false
	}
	if r.view.Tags, r.err = l.tagsOf(key); r.err != nil {
		return false
	}
	if l.filter != nil && !want.background() && l.rejectByFilter(r) {
		return false
	}
	r.view.Key, r.began = string(r.spelled), l.ticks.Load()
	return true
}

// resolve is the rest of a read: Redis, and then a flight, which takes the mutex or waits for its
// holder, passes the guards, loads and fills. It gives every read an answer, unless ctx ends: then it
// returns ctx's error. It reorders reads.
func (l *Loader[K, V]) resolve(ctx context.Context, reads []*read[K, V], want goal) error {
	for first := true; len(reads) > 0; first = false {
		if err := l.lookup(ctx, reads); err != nil {
			return err
		}
		missed := reads[:0]
		for _, r := range reads {
			if !l.answerFromRedis(ctx, r, want, first) {
				missed = append(missed, r)
			}
		}
		if len(missed) == 0 {
			break
		}
		if first && !want.background() {
			l.count(EventMiss, len(missed))
		}
		var err error
		if reads, err = l.fetch(ctx, missed, want); err != nil {
			return err
		}
	}
	return nil
}

func (l *Loader[K, V]) lookup(ctx context.Context, reads []*read[K, V]) error {
	views := reads[0].views[:0]
	if len(reads) > 1 {
		views = make([]*store.View, 0, len(reads))
	}
	for _, r := range reads {
		r.mark = l.beforeLookup(r.hash, &r.view)
		views = append(views, &r.view)
	}
	return l.store.Lookup(ctx, views)
}

// Close cancels the loads under way, tries to deliver pending invalidations, and leaves the fleet,
// all within a few seconds. If some stay undelivered it names them in an error that matches
// ErrPending. Later calls of the Loader's methods get ErrClosed; Close itself may be repeated.
func (l *Loader[K, V]) Close() error { return l.close() }
