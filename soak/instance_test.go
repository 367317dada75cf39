package soak

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

// row is the cached value. It says where it came from, so that the checker can tell its age.
type row struct {
	Key, Version int
	LoadedBy     int
	LoadedAt     instant
	// Mutable repeats Version in memory that a careless cache would share between callers.
	Mutable []int
}

func newRow(key, version, by int, at instant) row { return row{key, version, by, at, []int{version}} }

func (r row) intact(key int) bool { return r.Key == key && slices.Equal(r.Mutable, []int{r.Version}) }

func (r row) scribble() { clear(r.Mutable) }

// lifetimes are the options that a fleet agrees on and the checker must know. Zero leaves the default.
type lifetimes struct {
	TTL, NullTTL, LogicalExpiry, StaleOnError, LoadTimeout time.Duration
	// RebuildEvery, if set, gives instances a Bloom filter, unless they have NoFilter.
	RebuildEvery time.Duration
}

// setup describes one instance. Its fields are exported so that it can be sent to a child process.
type setup struct {
	Life                   lifetimes
	ID                     int
	Redis, DSN             string
	Local, MaxLoads        int
	Batch, Tags, NoFilter  bool
	RedisTimeout, MutexFor time.Duration
}

// instance is a Loader on a default client of its own, with a load function that keeps count.
type instance struct {
	setup
	*corral.Loader[int, row]
	db     table
	client *redis.Client

	// afterQuery, if set, runs in each load once the rows have been read.
	afterQuery    atomic.Pointer[func(ctx context.Context, keys []int) error]
	loading, peak atomic.Int64
	redisErrors   atomic.Int64
	redisDown     atomic.Int64
}

func newInstance(s setup, db table) (*instance, error) {
	in := &instance{setup: s, db: db, client: redis.NewClient(&redis.Options{Addr: s.Redis})}
	options := []corral.Option[int, row]{
		corral.WithLogger(slog.New(slog.DiscardHandler)), corral.WithObserver(corral.Observer{Event: in.observe}),
	}
	add := func(wanted bool, option corral.Option[int, row]) {
		if wanted {
			options = append(options, option)
		}
	}
	add(s.Life.TTL > 0, corral.WithTTL(s.Life.TTL))
	add(s.Life.NullTTL > 0, corral.WithNullTTL(s.Life.NullTTL))
	add(s.Life.LogicalExpiry > 0, corral.WithLogicalExpiry(s.Life.LogicalExpiry))
	add(s.Life.StaleOnError > 0, corral.WithStaleOnError(s.Life.StaleOnError, 20*time.Millisecond))
	add(s.Life.LoadTimeout > 0, corral.WithLoadTimeout(s.Life.LoadTimeout))
	add(s.Life.RebuildEvery > 0 && !s.NoFilter, corral.WithBloom[row](tableSize, in.scan, corral.BloomRebuildEvery(s.Life.RebuildEvery)))
	add(s.Local > 0, corral.WithLocal(s.Local))
	add(s.MaxLoads > 0, corral.WithMaxLoads(s.MaxLoads))
	add(s.Batch, corral.WithBatch(in.loadMany))
	add(s.Tags, corral.WithTags[row](tagsOf))
	add(s.RedisTimeout > 0, corral.WithRedisTimeout(s.RedisTimeout))
	add(s.MutexFor > 0, corral.WithMutex(s.MutexFor))
	var err error
	in.Loader, err = corral.New(in.client, "item", in.loadOne, options...)
	return in, err
}

func (in *instance) close() error { return errors.Join(in.Close(), in.client.Close()) }

func (in *instance) observe(e corral.Event) {
	switch e.Kind {
	case corral.EventRedisError:
		// A Redis that answers with an error, as a full one does, is within reach.
		if _, replied := errors.AsType[redis.Error](e.Err); !replied {
			in.redisErrors.Add(1)
		}
	case corral.EventRedisDown:
		in.redisDown.Add(1)
	case corral.EventRedisUp:
		in.redisErrors.Add(1)
		in.redisDown.Add(-1)
	}
}

func (in *instance) loadMany(ctx context.Context, keys []int) (map[int]row, error) {
	start, loading := now(), in.loading.Add(1)
	defer in.loading.Add(-1)
	for peak := in.peak.Load(); loading > peak && !in.peak.CompareAndSwap(peak, loading); {
		peak = in.peak.Load()
	}
	versions, err := in.db.versions(ctx, keys)
	if after := in.afterQuery.Load(); err == nil && after != nil {
		err = (*after)(ctx, keys)
	}
	if err != nil {
		return nil, err
	}
	rows := map[int]row{}
	for key, version := range versions {
		if exists(key, version) {
			rows[key] = newRow(key, version, in.ID, start)
		}
	}
	return rows, nil
}

func (in *instance) loadOne(ctx context.Context, key int) (row, error) {
	rows, err := in.loadMany(ctx, []int{key})
	r, found := rows[key]
	if err == nil && !found {
		err = sql.ErrNoRows
	}
	return r, err
}

// scan lists the rows of one moment, slowly enough for inserts to overtake it.
func (in *instance) scan(ctx context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		versions, err := in.db.versions(ctx, keysBelow(tableSize))
		if err != nil {
			yield(0, err)
			return
		}
		pause(ctx, 20*time.Millisecond)
		for key, version := range versions {
			if exists(key, version) && !yield(key, nil) {
				return
			}
		}
	}
}

// read returns a key's version, zero if it has no row, and where the answer came from.
func (in *instance) read(key int) (int, corral.Source, error) {
	r, info, err := in.GetInfo(ctx, key)
	if errors.Is(err, corral.ErrNotFound) {
		err = nil
	}
	return r.Version, info.Source, err
}

// update writes a key, invalidates it, and returns its new version.
func (in *instance) update(key int) (int, error) {
	version, err := in.db.write(key)
	if err != nil {
		return 0, err
	}
	return version, in.Invalidate(ctx, key)
}
