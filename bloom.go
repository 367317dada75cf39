package corral

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/corral/corral/internal/filter"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

// WithKeyCheck rejects keys that cannot exist, such as negative ids. They are not found, at no cost
// to Redis or the database.
func WithKeyCheck[V any, K comparable](valid func(K) bool) Option[K, V] {
	return func(c *config) {
		c.require(valid != nil, "WithKeyCheck: the function is nil")
		c.keyCheck = valid
	}
}

// WithBloom rejects keys that are not in the database, without asking Redis. keys lists all that are,
// and capacity is about how many; the filter grows if there are more, and takes 1.8 bytes for each.
//
// One instance runs keys, in the background, and the rest take the filter from Redis. Until then, and
// whenever it may be behind, every key is let through. Invalidate adds its keys on every instance;
// InvalidateTags lets all keys with the tag through until the next rebuild.
func WithBloom[V any, K comparable](capacity int, keys Keys[K], options ...BloomOption) Option[K, V] {
	return func(c *config) {
		c.require(capacity > 0 && capacity <= filter.MaxCapacity,
			"WithBloom: a capacity of %d is not from 1 to %d", capacity, filter.MaxCapacity)
		c.require(keys != nil, "WithBloom: the keys function is nil")
		c.bloom = bloomConfig{keys: keys, Config: filter.Config{
			Capacity: uint64(capacity), FalsePositives: 0.001, RebuildEvery: time.Hour, ProbeEvery: 200 * time.Millisecond,
		}}
		for _, option := range options {
			c.apply(option.set)
		}
	}
}

type bloomConfig struct {
	filter.Config
	keys any // a Keys[K]
}

// BloomOption configures WithBloom.
type BloomOption struct{ set Setting }

// BloomFalsePositives sets the share of absent keys that a full filter lets through. The default is 0.001.
func BloomFalsePositives(rate float64) BloomOption {
	return BloomOption{func(c *config) {
		c.require(rate >= 1e-9 && rate <= 0.5, "BloomFalsePositives: %v is not from 1e-9 to 0.5 (0.1%% is 0.001)", rate)
		c.bloom.FalsePositives = rate
	}}
}

// BloomRebuildEvery sets how often the fleet scans the keys again, which drops deleted rows and finds
// those inserted without Invalidate. The default is an hour.
func BloomRebuildEvery(d time.Duration) BloomOption {
	return BloomOption{func(c *config) { c.bloom.RebuildEvery = c.duration("BloomRebuildEvery", d, positive) }}
}

// BloomProbeEvery loads one rejected key in each d, on each instance, in the background. If its row
// exists it is added, and if no Invalidate follows, the filter is opened and rebuilt. The default is
// 200 ms; zero loads none.
func BloomProbeEvery(d time.Duration) BloomOption {
	return BloomOption{func(c *config) { c.bloom.ProbeEvery = c.duration("BloomProbeEvery", d, orZero) }}
}

func (l *Loader[K, V]) startFilter() {
	if l.scan == nil {
		return
	}
	config := l.bloom.Config
	config.Own, config.Scan = l.profile(), l.scanKeys
	config.Built = func(keys uint64, took time.Duration) {
		l.emit(Event{Kind: EventBloomBuild, Count: 1, Duration: took})
		l.log(slog.LevelInfo, "built the Bloom filter", "keys", keys, "took", took)
	}
	config.Opened = func(cause error) {
		l.log(slog.LevelInfo, "the Bloom filter is open until it is rebuilt", "cause", cause)
	}
	config.Trouble = func(what string, cause error) { l.log(slog.LevelWarn, what, "cause", cause) }
	l.filter = filter.New(l.ctx, config, l.store, l.fleet, &l.userCode)
}

func (l *Loader[K, V]) scanKeys(ctx context.Context, add func(hash uint64)) error {
	var buf []byte
	for key, err := range l.scan(ctx) {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		var hash uint64
		if buf, hash, err = l.spell(buf[:0], key); err == nil { // Get refuses the others too
			add(hash)
		}
	}
	return nil
}

// rejectKey answers for a key that fails the key check.
func (l *Loader[K, V]) rejectKey(key K, a *answer[V]) bool {
	var valid bool
	if err := tasks.Protect(func() error { valid = l.check(key); return nil }); err != nil {
		a.err = l.wrap("WithKeyCheck", err)
	} else if !valid {
		l.count(EventKeyRejection, 1)
		a.info.Source, a.err = FromFilter, l.nulls.err
	}
	return !valid
}

// rejectByFilter answers for a key that the Bloom filter does not have.
func (l *Loader[K, V]) rejectByFilter(r *read[K, V]) bool {
	now := mono.Now()
	// A pending key may be missing from a filter built since. This is asked first, because a key
	// stops being pending only after the filter has heard of it.
	if l.purger.Pending() > 0 {
		if _, pending := l.purger.PendingInvalidation(string(r.spelled), r.view.Tags); pending {
			return false
		}
	}
	if !l.filter.Rejects(r.hash, hashTags(r.view.Tags), now) {
		return false
	}
	if key := r.key; l.filter.TakeProbe(now) {
		l.tasks.Go(func() { l.probe(key) })
	}
	l.count(EventBloomRejection, 1)
	r.info.Source, r.err = FromFilter, l.nulls.err
	return true
}

// probe looks for a rejected key's row, in the background: its caller must not depend on the database.
func (l *Loader[K, V]) probe(key K) {
	var w window[K, V]
	w.add(l, key, wantWarm)
	_ = w.resolve(context.Background(), l, wantWarm, func(r *read[K, V]) { // it fails only after Close
		if r.err == nil {
			l.filter.Exists(r.hash)
		}
	})
}
