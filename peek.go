package corral

import (
	"context"
	"errors"

	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// Peek returns what is cached for key, without loading, waiting or refreshing, and counts in no statistic.
// ok says that there is a value. If not, the error matches ErrNotFound for a row that is known to be
// missing, is Redis's if that failed, and is otherwise nil. Under Bypass and ModeOff nothing is cached.
func (l *Loader[K, V]) Peek(ctx context.Context, key K) (value V, ok bool, err error) {
	within := settingOf(ctx)
	if err := l.instance.Usable(ctx); err != nil || within.bypasses() || Mode(l.mode.Load()) == ModeOff {
		return value, false, err
	}
	if within.load != nil {
		l.writer.willBeRead(ctx, within.load, []K{key})
	}
	var a answer[V]
	found, shared := l.peek(ctx, key, within.load != nil, &a)
	if a.info.Source != 0 {
		l.source.give(found, shared, &a)
	}
	a.passTo(within.load)
	return a.value, a.info.Source != 0 && a.err == nil, a.err
}

// peek sets all of a but its value, which it returns, or nil for a missing row. With nothing cached, a has no Source.
func (l *Loader[K, V]) peek(ctx context.Context, key K, nested bool, a *answer[V]) (found *sharedValue[V], shared bool) {
	if l.local != nil && !nested {
		now := mono.Now()
		if e := l.currentLocal(key, now); e != nil {
			a.info = e.info(now)
			found, _ = e.value.(*sharedValue[V])
			return found, true
		}
	}
	r := newRead()
	a.err = l.keys.describe(key, r)
	if a.err != nil {
		return nil, false
	}
	v := &r.read.View
	v.Key = string(r.redisKey)
	a.err = l.misses.Lookup(ctx, r.read.Alone(), flight.Get)
	if a.err == nil && v.Err != nil && !errors.Is(v.Err, store.ErrPendingInvalidation) {
		a.err = l.meter.Wrap("reading Redis", v.Err)
	}
	if a.err != nil {
		return nil, false
	}
	defer r.release()
	record, found := v.Record(), new(sharedValue[V])
	deadlines, ok := l.source.decode(key, record, v.Now, found)
	if !ok || v.Now >= deadlines.Ends {
		return nil, false
	}
	a.info, a.built = redisInfo(record, deadlines, v.Now), r.read.Built()
	if record.Null {
		return nil, false
	}
	return found, false
}
