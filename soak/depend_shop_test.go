package soak

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

// The shop has three tables, each with a Loader. An item is its row alone. A page is its own row, two
// items read through their Loader and one read as in a JOIN. A site is its own row and two pages.
const (
	itemLevel = iota
	pageLevel
	siteLevel
	shopLevels

	shopRows = 12
	// absentItem stands for the version of an item that was not found.
	absentItem = -1
)

var levelNames = [shopLevels]string{"item", "page", "site"}

// itemExists makes every fourth write of an item a delete, and the next an insert.
func itemExists(version int64) bool { return version%4 != 3 }

func shopTags(id int) []string { return []string{fmt.Sprint("group:", id%4)} }

// ingredient is a row as a load saw it.
type ingredient struct {
	Level, ID int
	Version   int64
}

// product is a cached value: all the rows that it was built from.
type product []ingredient

// orAbsent gives a "not found" its meaning: item id is missing, and with it page id.
func orAbsent(p product, id int) product {
	if p == nil {
		return product{{itemLevel, id, absentItem}}
	}
	return p
}

// shopTables holds each row's version.
type shopTables struct {
	versions [shopLevels][shopRows]atomic.Int64
	// overtake replaces and invalidates a row that a load has just read.
	overtake func(level, id int)
}

// read sometimes lingers after it has the row, so that writes and later readers overtake loads.
func (db *shopTables) read(level, id int) product {
	version := db.versions[level][id].Load()
	switch n := rand.IntN(40); {
	case n == 0:
		db.overtake(level, id)
		time.Sleep(rand.N(20 * time.Millisecond))
	case n < 10:
		time.Sleep(rand.N(2 * time.Millisecond))
	}
	if level == itemLevel && !itemExists(version) {
		return nil
	}
	return product{{level, id, version}}
}

func (db *shopTables) existingItems(ctx context.Context) iter.Seq2[int, error] {
	var ids []int
	for id := range shopRows {
		if itemExists(db.versions[itemLevel][id].Load()) {
			ids = append(ids, id)
		}
	}
	return corral.KeysOf(ids...)(ctx)
}

type (
	shopLoader = corral.Loader[int, product]
	shopOption = corral.Option[int, product]
	shopLoad   = func(context.Context, int) (product, error)
)

var quietAndPatient = corral.Settings(
	corral.WithRedisTimeout(patience), corral.WithLoadTimeout(patience), corral.WithLogger(slog.New(slog.DiscardHandler)))

func closeAtEnd(t *testing.T, closer interface{ Close() error }) {
	t.Cleanup(func() {
		if err := closer.Close(); err != nil {
			t.Error(err)
		}
	})
}

// shop is one instance.
type shop struct {
	db      *shopTables
	loaders [shopLevels]*shopLoader
}

func openShop(t *testing.T, rdb redis.UniversalClient, db *shopTables, tiers bool) *shop {
	s := &shop{db: db}
	for level, load := range [shopLevels]shopLoad{s.item, s.page, s.site} {
		options := []shopOption{quietAndPatient, corral.WithTags[product](shopTags)}
		if level != siteLevel {
			options = append(options, corral.WithBatch(oneByOne(load)))
		}
		if tiers {
			options = append(options, corral.WithLocal(100))
		}
		if tiers && level == itemLevel {
			options = append(options, corral.WithBloom[product](1000, db.existingItems, corral.BloomProbeEvery(0)))
		}
		var err error
		s.loaders[level], err = corral.New(rdb, levelNames[level], load, options...)
		must(t, err)
		closeAtEnd(t, s.loaders[level])
	}
	return s
}

func oneByOne(load shopLoad) func(context.Context, []int) (map[int]product, error) {
	return func(ctx context.Context, ids []int) (map[int]product, error) {
		found := map[int]product{}
		for _, id := range ids {
			p, err := load(ctx, id)
			if err == nil {
				found[id] = p
			} else if !errors.Is(err, corral.ErrNotFound) {
				return nil, err
			}
		}
		return found, nil
	}
}

func (s *shop) item(_ context.Context, id int) (product, error) {
	if p := s.db.read(itemLevel, id); p != nil {
		return p, nil
	}
	return nil, corral.ErrNotFound
}

func (s *shop) page(ctx context.Context, id int) (product, error) {
	items, joined := s.loaders[itemLevel], (id+2)%shopRows
	// The JOIN comes first: after a nested read, DependsOn would share that read's position in the log.
	own := orAbsent(s.db.read(itemLevel, joined), joined)
	corral.DependsOn(ctx, items, joined)
	p, err := items.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	more, err := s.readMany(ctx, itemLevel, (id+1)%shopRows)
	return slices.Concat(own, p, more, s.db.read(pageLevel, id)), err
}

func (s *shop) site(ctx context.Context, id int) (product, error) {
	p, _, err := s.readOne(ctx, pageLevel, id)
	if err != nil {
		return nil, err
	}
	more, err := s.readMany(ctx, pageLevel, (id+1)%shopRows)
	return append(append(p, more...), s.db.read(siteLevel, id)...), err
}

func (s *shop) readOne(ctx context.Context, level, id int) (product, corral.Source, error) {
	p, info, err := s.loaders[level].GetInfo(ctx, id)
	if errors.Is(err, corral.ErrNotFound) {
		err = nil
	}
	return orAbsent(p, id), info.Source, err
}

func (s *shop) readMany(ctx context.Context, level int, ids ...int) (all product, err error) {
	found, err := s.loaders[level].GetMany(ctx, ids)
	for _, id := range ids {
		all = append(all, orAbsent(found[id], id)...)
	}
	return all, err
}
