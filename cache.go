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
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/audit"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// Loader is a cache in front of one load function. It is safe for concurrent use.
type Loader[K comparable, V any] struct {
	writer   *Invalidator[K]
	instance *instance.Instance
	meter    *meter.Meter
	keys     *keyEncoder[K]
	source   *source[K, V]
	local    *localTier[K] // nil without WithLocal
	misses   *flight.Engine

	mode       atomic.Uint32
	auditShare float64
	auditor    *audit.Auditor[K]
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
	l, err := newLoader(rdb, name, load, options)
	if err != nil {
		return nil, meter.Wrap(name, "New", err)
	}
	l.writer.start(l.misses.Wake, l.Stats)
	return l, nil
}

func newLoader[K comparable, V any](
	rdb redis.UniversalClient, name string, load func(context.Context, K) (V, error), options []Option[K, V],
) (*Loader[K, V], error) {
	c, err := configure(name, options)
	if err != nil {
		return nil, err
	}
	keys, keysErr := newKeyEncoder[K](c)
	source, sourceErr := newSource(c, load)
	joining := c.instanceConfig()
	joining.Reader, joining.LocalEntries, joining.Bloom = true, c.local.entries, bloomFor(c, keys)
	if err := errors.Join(keysErr, sourceErr, errors.Join(c.problems...)); err != nil {
		return nil, err
	}
	joining.Shape = source.codec.shape
	writer, err := newInvalidator(rdb, c, keys, joining)
	if err != nil {
		return nil, err
	}
	in := writer.instance
	source.local = newLocalTier(c, in.Fence, keys.cloner)
	l := &Loader[K, V]{
		writer: writer, instance: in, meter: in.Meter, keys: keys, source: source, local: source.local,
		misses: flight.New(c.flightConfig(in), source, in), auditShare: c.auditShare,
	}
	l.auditor = audit.New(in, l.auditSubject(), c.auditDelay)
	return l, nil
}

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
	a.err = l.instance.Usable(ctx)
	if a.err != nil {
		return
	}
	within := settingOf(ctx)
	if within.load != nil {
		l.writer.willBeRead(ctx, within.load, []K{key})
	}
	switch {
	case within.bypasses():
		l.loadDirectly(ctx, key, a)
	case Mode(l.mode.Load()) != ModeOn:
		for _, only := range l.readFromDatabase(ctx, []K{key}, flight.Get, within.load != nil) {
			*a = only // a key with a NaN in it could not be looked up
		}
	default:
		l.read(ctx, key, within.load != nil, a)
	}
	a.passTo(within.load)
}

// read is the order of a read: memory, Redis, and then a flight, which takes the mutex or waits for
// its holder, passes the guards, loads and fills. readMany takes the same steps with many keys.
func (l *Loader[K, V]) read(ctx context.Context, key K, nested bool, a *answer[V]) {
	if l.answerFromMemory(ctx, key, nested, a) {
		return
	}
	r := newRead()
	if l.answerFromFilter(key, r, nested, a) {
		r.release()
		return
	}
	if err := l.fetch(ctx, key, &r.read, a); err != nil {
		a.err = err
		return // r may still be in use
	}
	r.release()
}

// fetch takes the steps outside this process's memory. It returns an error if the read is cut short.
func (l *Loader[K, V]) fetch(ctx context.Context, key K, r *flight.Read, a *answer[V]) error {
	if l.local != nil && l.misses.MayShare(ctx) {
		defer l.misses.EndLook(r)
		answered, err := l.answerFromOthers(ctx, key, r, a)
		if answered || err != nil {
			return err
		}
	}
	if err := l.misses.Lookup(ctx, r.Alone(), flight.Get); err != nil {
		return err
	}
	if l.answerFromRedis(ctx, key, r, a) {
		return nil
	}
	if err := l.misses.Fetch(ctx, r.Alone(), &flight.Call{Policy: flight.Get}); err != nil {
		return err
	}
	l.answerFromFlight(r.Result, a)
	return nil
}

// answerFromMemory tries the key check and the local tier. A read within a load skips the tier, which
// hears of a write only after the load could have taken that write for past.
func (l *Loader[K, V]) answerFromMemory(ctx context.Context, key K, skipTier bool, a *answer[V]) bool {
	if l.keys.check != nil && l.answerFromKeyCheck(key, a) {
		return true
	}
	return l.local != nil && !skipTier && l.answerFromTier(ctx, key, a)
}

func (l *Loader[K, V]) answerFromTier(ctx context.Context, key K, a *answer[V]) bool {
	now := mono.Now()
	e := l.currentLocal(key, now)
	if e != nil {
		l.answerFromLocal(ctx, key, e, now, false, a)
	}
	return e != nil
}

// answerFromRedis tries what Lookup found. If that is not enough, it readies r for Fetch.
func (l *Loader[K, V]) answerFromRedis(ctx context.Context, key K, r *flight.Read, a *answer[V]) bool {
	v := &r.View
	if v.Err != nil && l.answerInOutage(ctx, key, v, a) {
		return true
	}
	record := v.Record()
	var value sharedValue[V]
	deadlines, ok := l.source.decode(key, record, v.Now, &value)
	if !ok || v.Now >= deadlines.Ends {
		l.keys.detach(key, r)
		r.Fallback = deadlines.Fallback
		return false
	}
	found := &value
	if record.Null {
		found = nil
	}
	kept := false
	if l.local != nil {
		validity := r.Validity(deadlines)
		kept = l.source.keep(key, found, &validity)
	}
	a.built = r.Built()
	a.info = redisInfo(record, deadlines, v.Now)
	l.source.give(found, kept, a)
	l.noteHit(meter.RedisHit, key, record.Null, a.info.Stale)
	if found != nil && l.misses.WantsGoodKey(v.Now) {
		l.misses.NoteGoodKey(l.keys.cloner.Clone(key), r)
	}
	if v.Now >= deadlines.Refresh && !l.misses.Busy(r) {
		refreshSoon(ctx, l.misses, l.keys, key, milliseconds(deadlines.Expires-v.Now))
	}
	return true
}

// answerInOutage tries the local tier for a read that Redis has failed; see WithOutageTTL.
func (l *Loader[K, V]) answerInOutage(ctx context.Context, key K, v *store.View, a *answer[V]) bool {
	reachable := errors.Is(v.Err, store.ErrPendingInvalidation) && l.instance.Store.Link.NodesDown() == 0
	if l.local == nil || reachable {
		return false
	}
	now := mono.Now()
	e := l.local.get(key, now)
	if e == nil || now-e.loaded >= l.local.outageTTL {
		return false
	}
	l.answerFromLocal(ctx, key, e, now, true, a)
	a.built.Unproven = true
	return true
}

func (l *Loader[K, V]) answerFromFlight(result *flight.Result, a *answer[V]) {
	if result.Err != nil {
		a.err = result.Err
		return
	}
	a.info, a.built = infoOf(result), result.Built
	found, _ := result.Value.(*sharedValue[V])
	l.source.give(found, !result.Uncopyable, a)
}

// Close cancels the loads under way, tries to deliver pending invalidations, and leaves the fleet,
// all within a few seconds. If some stay undelivered it names them in an error that matches
// ErrPending. Later calls of the Loader's methods get ErrClosed; Close itself may be repeated.
func (l *Loader[K, V]) Close() error { return l.writer.Close() }
