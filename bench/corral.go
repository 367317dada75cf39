package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/corral/corral"
)

func (t table[K, V]) corral(s site) (*instance, error) {
	keys := make([]K, len(s.db.rows))
	for i := range keys {
		keys[i] = t.key.of(i)
	}
	monitor := newMonitoring()
	options, setup := t.corralOptions(s, monitor)
	client := s.goRedis(0)
	loader, err := corral.New(client, s.fleet, func(_ context.Context, key K) (V, error) {
		return t.build(s.db.load(t.key.index(key))), nil
	}, options...)
	if err != nil {
		client.Close()
		return nil, err
	}

	in := t.reading(setup, func(ctx context.Context, i int) (V, error) { return loader.Get(ctx, keys[i]) })
	in.remove = func(ctx context.Context, i int) error { return loader.Invalidate(ctx, keys[i]) }
	in.readRange = func(ctx context.Context, from, to int) error {
		values, err := loader.GetMany(ctx, keys[from:to])
		if err != nil {
			return err
		}
		return checkRange(values, keys, from, to, t.inspect)
	}
	stopScraping := func() {}
	if s.metrics {
		stopScraping = monitor.scrape(loader)
	}
	in.close = func() {
		stopScraping()
		loader.Close()
		client.Close()
	}
	for start := time.Now(); s.local && !loader.Stats().LocalTrusted; time.Sleep(time.Millisecond) {
		if time.Since(start) > 10*time.Second {
			in.close()
			return nil, errors.New("the local tier did not come into use")
		}
	}
	return in, nil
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
