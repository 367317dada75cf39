package main

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

// cache is one instance's cache. A *corral.Loader is one.
type cache interface {
	Get(ctx context.Context, id int64) (Policy, error)
	Stats() corral.Stats
	Close() error
}

// design builds one instance's cache, whose Redis keys all contain name.
type design func(rdb *redis.Client, name string, repo *repository) (cache, error)

// cacheAside is what most services start with.
type cacheAside struct {
	rdb          *redis.Client
	prefix       string
	ttl          time.Duration
	repo         *repository
	hits, misses atomic.Uint64
}

func naive(ttl time.Duration) design {
	return func(rdb *redis.Client, name string, repo *repository) (cache, error) {
		return &cacheAside{rdb: rdb, prefix: name + ":", ttl: ttl, repo: repo}, nil
	}
}

func (c *cacheAside) Get(ctx context.Context, id int64) (policy Policy, err error) {
	key := c.prefix + strconv.FormatInt(id, 10)
	data, err := c.rdb.Get(ctx, key).Bytes()
	if err == nil {
		c.hits.Add(1)
		err = json.Unmarshal(data, &policy)
		return policy, err
	}
	if !errors.Is(err, redis.Nil) {
		return policy, err
	}
	c.misses.Add(1)
	policy, err = c.repo.Policy(ctx, id)
	if err != nil {
		return policy, err
	}
	data, err = json.Marshal(policy)
	if err != nil {
		return policy, err
	}
	return policy, c.rdb.Set(ctx, key, data, c.ttl).Err()
}

func (c *cacheAside) Stats() corral.Stats {
	return corral.Stats{RedisHits: c.hits.Load(), Misses: c.misses.Load()}
}

func (*cacheAside) Close() error { return nil }

type option = corral.Option[int64, Policy]

// common is given to every Loader.
var common = corral.WithLogger(slog.New(&warnings{Handler: slog.DiscardHandler}))

// withCorral is a Loader with these options, and the defaults otherwise.
func withCorral(options ...option) design {
	return func(rdb *redis.Client, name string, repo *repository) (cache, error) {
		prefix := corral.WithPrefix(name + "/") // for the keys that corral keeps for a whole client
		return corral.New(rdb, name, repo.Policy, append([]option{common, prefix}, options...)...)
	}
}

// withBatch is withCorral, plus the instance's batch function.
func withBatch(options ...option) design {
	return func(rdb *redis.Client, name string, repo *repository) (cache, error) {
		batch := []option{
			corral.WithBatch(repo.Policies),
		}
		return withCorral(append(batch, options...)...)(rdb, name, repo)
	}
}

// regionIDs lists the ids that exist, in one query.
func (s *stage) regionIDs(ctx context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		rows, err := s.db.query(ctx, allRegions(), 0)
		if err != nil {
			yield(0, err)
			return
		}
		for id := range rows {
			if !yield(id, nil) {
				return
			}
		}
	}
}

func allRegions() []int64 {
	ids := make([]int64, regions)
	for i := range ids {
		ids[i] = int64(i + 1)
	}
	return ids
}
