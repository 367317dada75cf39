package corral

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/filter"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/mono"
)

// WithKeyCheck rejects keys that cannot exist, such as negative ids. They are not found, at no cost
// to Redis or the database.
func WithKeyCheck[V any, K comparable](valid func(K) bool) Option[K, V] {
	return option("WithKeyCheck", func(c *config) {
		c.require(valid != nil, "the function is nil")
		c.keyCheck = valid
	})
}

// WithBloom rejects keys that are not in the database, without asking Redis. keys lists all that are,
// and capacity is about how many; the filter grows if there are more, and takes 1.8 bytes for each.
//
// One instance runs keys, in the background, and the rest take the filter from Redis. Until then, and
// whenever it may be behind, every key is let through. Invalidate adds its keys on every instance;
// InvalidateTags lets all keys with the tag through until the next rebuild.
func WithBloom[V any, K comparable](capacity int, keys Keys[K], options ...BloomOption) Option[K, V] {
	return option("WithBloom", func(c *config) {
		c.require(capacity > 0 && capacity <= filter.MaxCapacity,
			"a capacity of %d is not from 1 to %d", capacity, filter.MaxCapacity)
		c.require(keys != nil, "the keys function is nil")
		c.bloom = bloomConfig{keys: keys, Config: filter.Config{
			Capacity: uint64(capacity), FalsePositives: 0.001, RebuildEvery: time.Hour, ProbeEvery: 200 * time.Millisecond,
		}}
		for _, o := range options {
			c.apply(o.set)
		}
	})
}

type bloomConfig struct {
	filter.Config
	keys any // a Keys[K]
}

// BloomOption configures WithBloom.
type BloomOption struct{ set Setting }

// BloomFalsePositives sets the share of absent keys that a full filter lets through. The default is 0.001.
func BloomFalsePositives(rate float64) BloomOption {
	return BloomOption{option("BloomFalsePositives", func(c *config) {
		c.require(rate >= 1e-9 && rate <= 0.5, "%v is not from 1e-9 to 0.5 (0.1%% is 0.001)", rate)
		c.bloom.FalsePositives = rate
	})}
}

// BloomRebuildEvery sets how often the fleet scans the keys again, which drops deleted rows and finds
// those inserted without Invalidate. The default is an hour.
func BloomRebuildEvery(d time.Duration) BloomOption {
	return BloomOption{option("BloomRebuildEvery", func(c *config) { c.bloom.RebuildEvery = c.duration(d, positive) })}
}

// BloomProbeEvery loads one rejected key in each d, on each instance, in the background. If its row
// exists it is added, and if no Invalidate follows, the filter is opened and rebuilt. The default is
// 200 ms; zero loads none.
func BloomProbeEvery(d time.Duration) BloomOption {
	return BloomOption{option("BloomProbeEvery", func(c *config) { c.bloom.ProbeEvery = c.duration(d, orZero) })}
}

// bloomFor returns the configuration of the Loader's filter, or nil if it has none.
func bloomFor[K comparable](c *config, keys *keyEncoder[K]) *filter.Config {
	list := typed[Keys[K]](c, c.bloom.keys)
	if list == nil {
		return nil
	}
	config := c.bloom.Config
	config.Scan = func(ctx context.Context, add func(hash uint64)) error {
		var buf []byte
		for key, listErr := range list(ctx) {
			if err := errors.Join(listErr, ctx.Err()); err != nil {
				return err
			}
			encoded, hash, err := keys.encode(buf, key)
			if err == nil { // Get refuses the others too
				add(hash)
			}
			buf = encoded
		}
		return nil
	}
	return &config
}

// answerFromKeyCheck answers for a key that fails the key check.
func (l *Loader[K, V]) answerFromKeyCheck(key K, a *answer[V]) bool {
	valid, err := l.keys.passesCheck(key)
	switch {
	case err != nil:
		a.err = err
	case !valid:
		a.info.Source, a.err = FromFilter, l.source.notFound
	}
	return !valid
}

// answerFromFilter answers for a key that cannot be encoded, or that the Bloom filter does not have.
// For any other it readies r for Lookup.
func (l *Loader[K, V]) answerFromFilter(key K, r *pooledRead, nested bool, a *answer[V]) bool {
	a.err = l.keys.describe(key, r)
	if a.err != nil {
		return true
	}
	in := l.instance
	if in.Filter == nil || !in.FilterRejects(r.redisKey, r.read.Hash, r.read.View.Tags, nested) {
		r.read.View.Key = string(r.redisKey)
		return false
	}
	if myTurn := in.Filter.TakeProbe(mono.Now()); myTurn {
		probe(in, l.misses, l.keys.backgroundRead(key, r))
	}
	l.meter.Count(meter.BloomRejection, 1)
	a.info.Source, a.err = FromFilter, l.source.notFound
	return true
}

// probe looks for a rejected key's row, in the background: its caller must not depend on the database.
func probe(in *instance.Instance, misses *flight.Engine, r *flight.Read) {
	in.Tasks.Go(func() {
		err := misses.Ensure(context.Background(), r.Alone(), flight.Warm)
		if err == nil && r.Result.Value != nil {
			in.Filter.Exists(r.Hash)
		}
	})
}
