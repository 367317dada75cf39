package soak

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

const largeValue = 1 << 20

// row is the cached value. It says where it came from, so that the checker can tell its age.
type row struct {
	Key, Version int
	LoadedBy     int
	LoadedAt     instant
	// Mutable repeats Version in memory that a careless cache would share between callers.
	Mutable []int
	Bulk    []byte
}

func newRow(key, version, by int, at instant) row {
	return row{Key: key, Version: version, LoadedBy: by, LoadedAt: at, Mutable: []int{version}}
}

// noise is the same in every process, and cannot be compressed.
var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 2*largeValue)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
})

// bulkOf returns the bytes that fill a row up to a large value.
func (s setup) bulkOf(key, version int) []byte {
	if !s.Large {
		return nil
	}
	return noise()[(version*tableSize+key)%largeValue:][:largeValue]
}

// withoutBulk returns r in a size that a journal can hold. It is no longer intact if its bulk was wrong.
func (s setup) withoutBulk(r row) row {
	if r.Version > 0 && !bytes.Equal(r.Bulk, s.bulkOf(r.Key, r.Version)) {
		r.Mutable = nil
	}
	r.Bulk = nil
	return r
}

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
	Life                         lifetimes
	ID                           int
	Name                         string // of the Loader and its table; firstTable if empty
	Local, MaxLoads              int
	Batch, Tags, NoFilter, Large bool
	RedisTimeout, MutexFor       time.Duration
}

// instance is a Loader with a load function that keeps count.
type instance struct {
	setup
	*corral.Loader[int, row]
	db table

	// afterQuery, if set, runs in each load once the rows have been read.
	afterQuery    atomic.Pointer[func(ctx context.Context, keys []int) error]
	loading, peak atomic.Int64
}

func newInstance(s setup, client redis.UniversalClient, db table, log *slog.Logger) (*instance, error) {
	in := &instance{setup: s, db: db}
	s.bulkOf(0, 0) // made now, so that it is not taken for a leak later
	name := cmp.Or(s.Name, firstTable)
	// The Loader's own log leaves out what it has said lately.
	logChange := func(e corral.Event) {
		if e.Kind == corral.EventRedisDown || e.Kind == corral.EventRedisUp || e.Kind == corral.EventBloomBuild {
			log.Info(e.Kind.String(), "loader", name, "cause", e.Err)
		}
	}
	options := []corral.Option[int, row]{corral.WithLogger(log), corral.WithObserver(corral.Observer{Event: logChange})}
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
	in.Loader, err = corral.New(client, name, in.loadOne, options...)
	return in, err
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
			r := newRow(key, version, in.ID, start)
			r.Bulk = in.bulkOf(key, version)
			rows[key] = r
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

// caughtUp returns an error unless the instance reads every row as the database has it. Without
// writes that must come about by itself, for rows that nobody invalidated too.
func (in *instance) caughtUp() error {
	keys := keysBelow(tableSize)
	versions, dbErr := in.db.versions(ctx, keys)
	rows, readErr := in.GetMany(ctx, keys)
	if err := errors.Join(dbErr, readErr); err != nil {
		return err
	}
	for key, version := range versions {
		if !exists(key, version) {
			version = 0
		}
		if got := rows[key].Version; got != version {
			return fmt.Errorf("instance %d reads version %d of key %d, not %d", in.ID, got, key, version)
		}
	}
	return nil
}
