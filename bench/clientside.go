package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

// drainInterval is how often go-redis, by default, looks for invalidations on idle connections.
const drainInterval = 5 * time.Millisecond

// clientSideCache is read-through as written by hand over go-redis's own client-side cache.
func (t table[K, V]) clientSideCache(s site) (*instance, error) {
	client := redis.NewClient(&redis.Options{
		Addr: s.addrs[0], Protocol: 3,
		ClientSideCacheConfig: &redis.ClientSideCacheConfig{MaxEntries: s.localEntries()},
		// ClientSideCacheRefreshOnInvalidate measures no faster.
		ClientSideCacheCoalesceMisses: true,
	})
	keys, ttl := t.texts(s), s.lifetime()
	var flights singleflight.Group
	load := func(ctx context.Context, i int) (string, error) {
		// The cache also keeps "no such key". Trusting that would repeat the query until the fill's
		// invalidation arrives.
		text, err := client.Get(redis.WithoutCache(ctx), keys[i]).Result()
		if !errors.Is(err, redis.Nil) {
			return text, err
		}
		data, err := encode(t.build(s.db.load(i)))
		if err != nil {
			return "", err
		}
		return string(data), client.Set(ctx, keys[i], data, ttl).Err()
	}
	setup := "go-redis's experimental client-side cache, with ClientSideCacheCoalesceMisses; on a miss, singleflight " +
		"around an uncached GET, the load and a SET; " + codecName
	in := t.reading(setup, func(ctx context.Context, i int) (v V, err error) {
		text, err := client.Get(ctx, keys[i]).Result()
		if errors.Is(err, redis.Nil) {
			var loaded any
			loaded, err, _ = flights.Do(keys[i], func() (any, error) { return load(ctx, i) })
			text = loaded.(string)
		}
		if err == nil {
			err = decode(bytesOf(text), &v)
		}
		return v, err
	})
	in.remove = func(ctx context.Context, i int) error { return client.Del(ctx, keys[i]).Err() }
	in.tierLag, in.close = 2*drainInterval, func() { client.Close() }
	return in, nil
}
