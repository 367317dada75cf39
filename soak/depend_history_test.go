package soak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// shopVersions is a version for each row.
type shopVersions [shopLevels][shopRows]int64

// shopHistory reads and writes at random on three instances, and checks each read against the writes before it.
type shopHistory struct {
	db      shopTables
	shops   []*shop
	writers [shopLevels][]shopWriter

	mu sync.Mutex
	// invalidated holds the latest versions for which an invalidation has returned nil.
	invalidated shopVersions
	events      map[string]int
}

// shopWriter is a Loader or an Invalidator.
type shopWriter interface {
	Invalidate(context.Context, ...int) error
	InvalidateTags(context.Context, ...string) error
	Clear(context.Context) error
}

func newShopHistory(t *testing.T, connect func() redis.UniversalClient, tiers bool) *shopHistory {
	h := &shopHistory{events: map[string]int{}}
	for id := range shopRows {
		h.db.versions[itemLevel][id].Store(int64(id))
	}
	for range 3 {
		h.shops = append(h.shops, openShop(t, connect(), &h.db, tiers))
	}
	apart := connect()
	for level, name := range levelNames {
		writer, err := corral.NewInvalidator[int](apart, name, quietAndPatient)
		must(t, err)
		closeAtEnd(t, writer)
		h.writers[level] = []shopWriter{writer}
		for _, s := range h.shops {
			h.writers[level] = append(h.writers[level], s.loaders[level])
		}
	}
	h.db.overtake = func(level, id int) {
		written := h.commit(level, id)
		if err := h.writers[level][0].Invalidate(ctx, id); err != nil {
			t.Error(err)
			return
		}
		h.noteInvalidated("overtaken load", written)
	}
	return h
}

func (h *shopHistory) count(event string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events[event]++
}

func (h *shopHistory) snapshot() (shopVersions, map[string]int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.invalidated, maps.Clone(h.events)
}

func (h *shopHistory) read(rng *rand.Rand) error {
	s, level, id := h.shops[rng.IntN(len(h.shops))], rng.IntN(shopLevels), rng.IntN(shopRows)
	oldest, _ := h.snapshot()
	var p product
	var err error
	how := "GetMany"
	if rng.IntN(5) == 0 {
		p, err = s.readMany(ctx, level, id, rng.IntN(shopRows), rng.IntN(shopRows))
	} else {
		var source corral.Source
		p, source, err = s.readOne(ctx, level, id)
		how = source.String()
	}
	if err != nil {
		return err
	}
	h.count(levelNames[level] + " from " + how)
	if level == pageLevel && len(p) == 1 && how != corral.FromLoad.String() {
		h.count("cached null page")
	}
	for _, row := range p {
		if from, to := oldest[row.Level][row.ID], h.db.versions[row.Level][row.ID].Load(); !row.isAmong(from, to) {
			return fmt.Errorf("%s %d from %s holds %s %d at version %d, want one from %d to %d",
				levelNames[level], id, how, levelNames[row.Level], row.ID, row.Version, from, to)
		}
	}
	return nil
}

func (row ingredient) isAmong(from, to int64) bool {
	for version := from; version <= to; version++ {
		if version == row.Version || row.Version == absentItem && !itemExists(version) {
			return true
		}
	}
	return false
}

func (h *shopHistory) write(rng *rand.Rand) error {
	var written product
	commit := func(level, id int) { written = append(written, h.commit(level, id)) }
	level, id := []int{itemLevel, itemLevel, itemLevel, pageLevel, siteLevel}[rng.IntN(5)], rng.IntN(shopRows)
	who := rng.IntN(len(h.writers[level]))
	writer := h.writers[level][who]
	var how string
	var err error
	switch n := rng.IntN(20); {
	case n < 2:
		commit(level, id)
		how, err = "Clear", writer.Clear(ctx)
	case n < 5:
		commit(level, id)
		how, err = "InvalidateTags", writer.InvalidateTags(ctx, shopTags(id)...)
	case n < 9:
		how, err = "Transaction", corral.Transaction(ctx, func(ctx context.Context) error {
			other := rng.IntN(shopRows)
			// As in an ORM's hook, the invalidations come before the commit.
			err := errors.Join(writer.Invalidate(ctx, id), h.writers[pageLevel][who].Invalidate(ctx, other))
			time.Sleep(upTo(rng, 2*time.Millisecond))
			commit(level, id)
			commit(pageLevel, other)
			return err
		})
	default:
		commit(level, id)
		how, err = "Invalidate", writer.Invalidate(ctx, id)
	}
	if err == nil {
		h.noteInvalidated(how, written...)
	}
	return err
}

func (h *shopHistory) commit(level, id int) ingredient {
	return ingredient{level, id, h.db.versions[level][id].Add(1)}
}

func (h *shopHistory) noteInvalidated(how string, written ...ingredient) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events[how]++
	for _, row := range written {
		h.invalidated[row.Level][row.ID] = max(h.invalidated[row.Level][row.ID], row.Version)
	}
}

// evict makes Redis evict by filling it, and deletes one of corral's keys that are no entries.
func (h *shopHistory) evict(admin redis.UniversalClient, rng *rand.Rand) error {
	time.Sleep(upTo(rng, 100*time.Millisecond))
	for range 4 {
		if err := admin.Set(ctx, fmt.Sprint("filler:", rng.Uint64()), strings.Repeat("x", 32<<10), 0).Err(); err != nil {
			return err
		}
	}
	stats := admin.InfoMap(ctx, "stats")
	if n := stats.Item("Stats", "evicted_keys"); n != "" && n != "0" {
		h.count("eviction")
	}
	keys, err := admin.Keys(ctx, "corral:{*").Result()
	if len(keys) == 0 {
		return err
	}
	return admin.Del(ctx, keys[rng.IntN(len(keys))]).Err()
}

// run repeats each step on a goroutine of its own. It goes on for that long, and then until each of the events
// has happened often: a history without hits would prove nothing.
func (h *shopHistory) run(t *testing.T, length time.Duration, steps []func(*rand.Rand) error, events []string) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	group, running := errgroup.WithContext(running)
	for i, step := range steps {
		group.Go(func() (err error) {
			for rng := rand.New(rand.NewPCG(seed, uint64(i))); err == nil && running.Err() == nil; {
				err = step(rng)
			}
			return err
		})
	}
	rare := func() (names []string) {
		_, counts := h.snapshot()
		for _, event := range events {
			if counts[event] < sized(3, 10) {
				names = append(names, event)
			}
		}
		return names
	}
	pause(running, length)
	for end := time.Now().Add(2 * patience); rare() != nil && running.Err() == nil && time.Now().Before(end); {
		pause(running, 50*time.Millisecond)
	}
	stop()
	err := group.Wait()
	_, counts := h.snapshot()
	t.Log(counts)
	must(t, err)
	if names := rare(); names != nil {
		t.Errorf("too few of %q", names)
	}
}

func TestHistoriesOfDependents(t *testing.T) {
	shareMachine(t)
	for _, c := range []struct {
		name                     string
		tiers, eviction, cluster bool
	}{
		{name: "plain"},
		{name: "tiers", tiers: true},
		{name: "eviction", eviction: true},
		{name: "tiers and eviction", tiers: true, eviction: true},
		{name: "tiers on Cluster", tiers: true, cluster: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			shareMachine(t)
			var connect func() redis.UniversalClient
			switch {
			case c.cluster && !soaking:
				t.Skip("only with CORRAL_SOAK=1")
			case c.cluster:
				cluster := testenv.Cluster(t, 0)
				connect = func() redis.UniversalClient { return cluster.Client(t) }
			default:
				var args []string
				if c.eviction {
					args = []string{"--maxmemory", "5mb", "--maxmemory-policy", "allkeys-random"}
				}
				server := testenv.Redis(t, args...)
				connect = func() redis.UniversalClient { return server.Client(t) }
			}
			h := newShopHistory(t, connect, c.tiers)
			var steps []func(*rand.Rand) error
			for range 8 {
				steps = append(steps, func(rng *rand.Rand) error {
					if rng.IntN(60) == 0 {
						return h.write(rng)
					}
					return h.read(rng)
				})
			}
			events := []string{
				"Invalidate", "InvalidateTags", "Clear", "Transaction", "overtaken load",
				"page from redis", "site from redis", "cached null page",
			}
			if c.tiers {
				events = append(events, "item from local", "page from local", "site from local")
			}
			if c.eviction {
				admin := connect()
				steps, events = append(steps, func(rng *rand.Rand) error { return h.evict(admin, rng) }), append(events, "eviction")
			}
			h.run(t, sized(2*time.Second, 12*time.Second), steps, events)
		})
	}
}
