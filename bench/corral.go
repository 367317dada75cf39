package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

// corralSet is one instance's Loaders, which share a client. Row i belongs to Loader i modulo their number.
type corralSet[K comparable, V any] struct {
	client  redis.UniversalClient
	keys    []K
	loaders []*corral.Loader[K, V]
	parts   *parts // nil unless values have dependencies
}

func (c *corralSet[K, V]) loaderOf(i int) *corral.Loader[K, V] { return c.loaders[i%len(c.loaders)] }

func (c *corralSet[K, V]) close() {
	for _, loader := range c.loaders {
		loader.Close()
	}
	if c.parts != nil {
		c.parts.loader.Close()
	}
	c.client.Close()
}

func (t table[K, V]) corral(s site) (*instance, error) {
	c := &corralSet[K, V]{client: s.goRedis(0), keys: make([]K, len(s.db.rows))}
	for i := range c.keys {
		c.keys[i] = t.key.of(i)
	}
	monitor := newMonitoring()
	options, setup := t.corralOptions(s, monitor)
	if err := t.openLoaders(c, s, options); err != nil {
		c.close()
		return nil, err
	}

	// With one Loader, a hit does not pay for choosing it.
	loader, keys := c.loaders[0], c.keys
	get := func(ctx context.Context, i int) (V, error) { return loader.Get(ctx, keys[i]) }
	if len(c.loaders) > 1 {
		get = func(ctx context.Context, i int) (V, error) { return c.loaderOf(i).Get(ctx, keys[i]) }
	}
	in := t.reading(setup+s.describe(), get)
	in.remove = func(ctx context.Context, i int) error { return c.loaderOf(i).Invalidate(ctx, keys[i]) }
	in.cached = func(ctx context.Context, i int) (bool, error) {
		_, hit, err := c.loaderOf(i).Peek(ctx, keys[i])
		return hit, err
	}
	in.readRange = func(ctx context.Context, from, to int) error {
		values, err := loader.GetMany(ctx, keys[from:to])
		if err != nil {
			return err
		}
		return checkRange(values, keys, from, to, t.inspect)
	}
	t.useFeatures(in, c, s.features)
	stopScraping := func() {}
	if s.metrics {
		stopScraping = monitor.scrape(loader)
	}
	in.close = func() {
		stopScraping()
		c.close()
	}
	return in, nil
}

// openLoaders returns once every local tier is in use.
func (t table[K, V]) openLoaders(c *corralSet[K, V], s site, options []corral.Option[K, V]) (err error) {
	load := func(_ context.Context, key K) (V, error) { return t.build(s.db.load(t.key.index(key))), nil }
	if s.dependencies > 0 {
		c.parts, err = openParts(c.client, s)
		if err != nil {
			return err
		}
		load = func(ctx context.Context, key K) (V, error) {
			i := t.key.index(key)
			return t.build(s.db.load(i)), c.parts.use(ctx, i)
		}
	}
	for n := range max(s.loaders, 1) {
		name := s.fleet
		if n > 0 {
			name += "-" + strconv.Itoa(n)
		}
		loader, err := corral.New(c.client, name, load, options...)
		if err != nil {
			return err
		}
		c.loaders = append(c.loaders, loader)
	}
	for _, loader := range c.loaders {
		for start := time.Now(); s.local && !loader.Stats().LocalTrusted; time.Sleep(time.Millisecond) {
			if time.Since(start) > 10*time.Second {
				return errors.New("the local tier did not come into use")
			}
		}
	}
	return nil
}

func (t table[K, V]) corralOptions(s site, monitor monitoring) (options []corral.Option[K, V], setup string) {
	setup = "defaults, on a default go-redis client"
	add := func(name string, option corral.Option[K, V]) {
		options, setup = append(options, option), setup+"; "+name
	}
	if s.ttl != 0 {
		add("WithTTL", corral.WithTTL(s.ttl))
	}
	if s.redisTimeout != 0 {
		add("WithRedisTimeout", corral.WithRedisTimeout(s.redisTimeout))
	}
	if s.local {
		add("WithLocal", corral.WithLocal(s.localEntries()))
	}
	if s.shared {
		add("WithSharedValues", corral.WithSharedValues())
	}
	if s.audit > 0 {
		add("WithAudit("+strconv.FormatFloat(s.audit, 'g', -1, 64)+")", corral.WithAudit(s.audit))
	}
	if s.tags {
		var tags [16][]string
		for i := range tags {
			tags[i] = []string{"tenant:" + strconv.Itoa(i), "region:" + strconv.Itoa(i%4)}
		}
		add("WithTags, 2 of 20 on each key", corral.WithTags[V](func(key K) []string { return tags[t.key.index(key)%len(tags)] }))
	}
	if s.metrics {
		add("corralprom and corralotel, both collected every "+scrapeEvery.String(), monitor.setting())
	}
	return options, setup
}

// checkRange checks the answer to a batch read of keys[from:to].
func checkRange[K comparable, V any](values map[K]V, keys []K, from, to int, inspect func(V) stamp) error {
	for i := from; i < to; i++ {
		if inspect(values[keys[i]]).id != int64(i) {
			return wrongAnswer(i)
		}
	}
	return nil
}
