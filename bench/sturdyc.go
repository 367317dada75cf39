package main

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/viccon/sturdyc"
)

func (t table[K, V]) sturdyc(s site) (*instance, error) {
	client, commands, setup, err := s.peerRedis()
	if err != nil {
		return nil, err
	}
	keys, ttl := t.texts(s), s.lifetime()
	storage := &sturdyStorage{redis: commands, ttl: ttl}
	options := []sturdyc.Option{sturdyc.WithNoContinuousEvictions(), sturdyc.WithDistributedStorage(storage)}
	setup = "GetOrFetch over Redis as its distributed storage, where it fixes the codec (encoding/json); " + setup
	if s.earlyRefresh {
		options = append(options, sturdyc.WithEarlyRefreshes(ttl/2, ttl*3/4, ttl, 0),
			sturdyc.WithDistributedStorageEarlyRefreshes(storage, ttl/2))
		setup += "; early refreshes from half of the TTL"
	}
	var cache *sturdyc.Client[V]
	if s.local {
		cache = sturdyc.New[V](s.localEntries(), 128, ttl, 10, options...)
		setup += "; 128 shards, whose values callers share"
	} else {
		cache = sturdyc.New[V](128, 128, time.Nanosecond, 0, append(options, sturdyc.WithEvictionInterval(time.Hour))...)
		setup += "; its memory tier is full and expired"
	}
	if s.getFirst {
		setup += "; a plain Get before it, which allocates nothing"
	}

	in := t.reading(setup, func(ctx context.Context, i int) (V, error) {
		if s.getFirst {
			if v, hit := cache.Get(keys[i]); hit {
				return v, nil
			}
		}
		return cache.GetOrFetch(ctx, keys[i], func(context.Context) (V, error) {
			storage.unwritten.Add(1)
			return t.build(s.db.load(i)), nil
		})
	})
	in.remove = func(ctx context.Context, i int) error {
		err := commands.Del(ctx, keys[i]).Err()
		cache.Delete(keys[i])
		return err
	}
	in.readRange = func(ctx context.Context, from, to int) error {
		values, err := cache.GetOrFetchBatch(ctx, keys[from:to], func(key string) string { return key },
			func(context.Context, []string) (map[string]V, error) {
				return nil, errors.New("a batch of warm keys reached the database")
			})
		if err != nil {
			return err
		}
		return checkRange(values, keys, from, to, t.inspect)
	}
	in.stored = t.storing(keys, func(v any) ([]byte, error) {
		return json.Marshal(map[string]any{"created_at": time.Now(), "value": v, "is_missing_record": false})
	})
	in.settle = func() {
		for storage.unwritten.Load() > 0 {
			time.Sleep(100 * time.Microsecond)
		}
	}
	in.close = func() { client.Close() }
	return in, nil
}

// sturdyStorage is the Redis adapter that sturdyc leaves to its user. The interface has no room for errors.
type sturdyStorage struct {
	redis redis.Cmdable
	ttl   time.Duration
	// unwritten counts loads whose write, which sturdyc makes in the background, has not ended.
	unwritten atomic.Int64
}

func (s *sturdyStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	data, err := s.redis.Get(ctx, key).Bytes()
	return data, err == nil
}

func (s *sturdyStorage) Set(ctx context.Context, key string, data []byte) {
	s.redis.Set(ctx, key, data, s.ttl)
	s.unwritten.Add(-1)
}

func (s *sturdyStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	records := make(map[string][]byte, len(keys))
	for i, reply := range s.redis.MGet(ctx, keys...).Val() {
		if text, hit := reply.(string); hit {
			records[keys[i]] = bytesOf(text)
		}
	}
	return records
}

func (s *sturdyStorage) SetBatch(ctx context.Context, records map[string][]byte) {
	for key, data := range records {
		s.redis.Set(ctx, key, data, s.ttl)
	}
}

func (s *sturdyStorage) Delete(ctx context.Context, key string) { s.redis.Del(ctx, key) }

func (s *sturdyStorage) DeleteBatch(ctx context.Context, keys []string) { s.redis.Del(ctx, keys...) }
