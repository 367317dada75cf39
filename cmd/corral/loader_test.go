package main

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	library "github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

type option = library.Option[int, string]

// rows is how many rows the table has. Its ids start at 0.
const rows = 300

func queryRow(_ context.Context, id int) (string, error) {
	if id >= rows {
		return "", library.ErrNotFound
	}
	return "secret row", nil
}

// users is an application that reads through a real Loader.
type users struct {
	*library.Loader[int, string]
	t *testing.T
}

func newUsers(t *testing.T, addr string, load func(context.Context, int) (string, error), options ...option) users {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { rdb.Close() })
	return users{newLoader(t, rdb, "user", load, options...), t}
}

func newLoader[K comparable, V any](
	t *testing.T, rdb redis.UniversalClient, name string, load func(context.Context, K) (V, error), options ...library.Option[K, V],
) *library.Loader[K, V] {
	loader, err := library.New(rdb, name, load,
		append(options, library.WithRedisTimeout(10*time.Second), library.WithLogger(slog.New(slog.DiscardHandler)))...)
	must(t, err)
	t.Cleanup(func() { loader.Close() })
	return loader
}

func ids(from, n int) []int {
	list := make([]int, n)
	for i := range list {
		list[i] = from + i
	}
	return list
}

// read asks for n ids, one at a time.
func (u users) read(from, n int) {
	for _, id := range ids(from, n) {
		if _, err := u.GetMany(u.t.Context(), []int{id}); err != nil {
			u.t.Error(err)
		}
	}
}

// fill is read, and returns once Redis has the rows. A Loader without a local tier waits for that in Peek.
func (u users) fill(from, n int) {
	u.read(from, n)
	for _, id := range ids(from, n) {
		_, _, _ = u.Peek(u.t.Context(), id)
	}
}

func tagged(n int) option {
	return library.WithTags[string](func(int) []string { return []string{"a", "b", "c"}[:n] })
}

func TestInspectWhatALoaderWrote(t *testing.T) {
	t.Parallel()
	addr := testenv.AnyRedis(t)
	explain := func(id int, status int, want ...string) {
		t.Helper()
		corral(t, "inspect", fmt.Sprint("corral:user:{}:", id), "--redis", addr).want(status, want...).lacks("secret")
	}
	// Spans this long print the same however slowly the test runs.
	const day = 24 * time.Hour
	u := newUsers(t, addr, queryRow, library.WithTTL(3*day), library.WithNullTTL(2*day), library.WithJitter(0))
	u.fill(42, 1)
	u.fill(rows, 1)
	explain(42, exitOK, "Kind value", "Logical expiry in 3 d", "(fresh)", "Physical expiry in 3 d", "Mutex free")
	explain(rows, exitOK, "Kind null", "Logical expiry in 48 h")
	must(t, u.Invalidate(t.Context(), 42))
	explain(42, exitFound, "Kind absent")

	loading, release := make(chan struct{}, 1), make(chan struct{})
	slow := newUsers(t, addr, func(ctx context.Context, id int) (string, error) {
		loading <- struct{}{}
		<-release
		return queryRow(ctx, id)
	}, library.WithMutex(time.Minute), library.WithLoadTimeout(time.Minute), library.WithLogicalExpiry(5*day))
	background(t, 1, func() { _, _ = slow.Get(t.Context(), 1) })
	defer close(release)
	<-loading
	explain(1, exitOK, "Kind loading", "Mutex held; the lease ends in")

	newUsers(t, addr, queryRow, library.WithTTL(10*time.Millisecond), library.WithLogicalExpiry(5*day)).fill(2, 1)
	time.Sleep(20 * time.Millisecond) // past the TTL
	explain(2, exitOK, "ago (stale, and served for 5 d", "Physical expiry in 5 d", "Mutex free")
	slow.read(2, 1)
	<-loading
	explain(2, exitOK, "Kind value", "ago (stale", "Mutex held")
}

func TestDoctorOnALoadersTraffic(t *testing.T) {
	rewrite := func(u users, step int) {
		must(u.t, u.Invalidate(u.t.Context(), ids(step*20%rows, 20)...))
		u.read(0, rows)
	}
	flood := func(u users, step int) {
		u.read(0, 50)
		u.read(rows+step*100, 100)
	}
	filteredFlood := func(u users, step int) {
		for deadline := time.Now().Add(time.Minute); !u.Stats().BloomReady && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		flood(u, step)
	}
	local, bloom := library.WithLocal(2*rows), library.WithBloom[string](rows, library.KeysOf(ids(0, rows)...))
	for name, test := range map[string]struct {
		options []option
		traffic func(u users, step int)
		want    string
	}{
		"idle":                       {[]option{local, bloom}, func(users, int) {}, "HEALTHY"},
		"reads and writes":           {nil, rewrite, "HEALTHY: at most"},
		"behind a local tier":        {[]option{local}, rewrite, "INCONCLUSIVE"},
		"the same missing rows":      {nil, func(u users, _ int) { u.read(rows-100, 130) }, "HEALTHY"},
		"a flood":                    {nil, flood, "PENETRATION: reads keep missing"},
		"a flood with tags":          {[]option{tagged(1)}, flood, "PENETRATION: reads keep missing"},
		"a flood past a local tier":  {[]option{local}, flood, "PENETRATION: reads keep missing"},
		"a flood that Bloom rejects": {[]option{bloom}, filteredFlood, "HEALTHY"},
		"no jitter":                  {[]option{library.WithJitter(0)}, func(users, int) {}, "AVALANCHE TO COME"},
	} {
		t.Run(name, func(t *testing.T) {
			_, server := newCache(t)
			u := newUsers(t, server.Addr, queryRow, test.options...)
			must(t, u.Warm(t.Context(), library.KeysOf(ids(0, rows)...)))
			status := map[byte]int{'H': exitOK, 'I': exitUnknown, 'P': exitFound, 'A': exitFound}[test.want[0]]
			examine(t, server.Addr, func(step int) { test.traffic(u, step) }).want(status, test.want).lacks("secret")
		})
	}
}

func TestDoctorOnALoadersAvalanche(t *testing.T) {
	c, server := newCache(t)
	u := newUsers(t, server.Addr, queryRow)
	u.read(0, rows)
	examine(t, server.Addr, func(step int) {
		if step == 1 {
			c.expire("corral:user:{}:", 177)
		}
		u.read(0, rows)
	}).want(exitFound, "AVALANCHE: the hit rate fell from 100% to 7", "as 177 keys expired")
}

// The doctor's thresholds for corral's traffic rest on these figures.
func TestWhatRedisCountsForARead(t *testing.T) {
	c, server := newCache(t)
	// perRead rounds off the fleet's heartbeats.
	perRead := func(u users) (counts [2]int) {
		must(t, c.rdb.Do(t.Context(), "CONFIG", "RESETSTAT").Err())
		u.read(0, rows)
		must(t, u.Warm(t.Context(), library.KeysOf(rows-1))) // which waits for the last fill
		stats := server.Client(t).InfoMap(t.Context(), "stats").Val()["Stats"]
		for i, name := range []string{"keyspace_hits", "keyspace_misses"} {
			count, err := strconv.Atoi(stats[name])
			must(t, err)
			counts[i] = (count + rows/10) / rows
		}
		return counts
	}
	for _, test := range []struct {
		option    option
		miss, hit [2]int
	}{
		{library.Settings(), [2]int{2, 1}, [2]int{2, 0}},
		{tagged(1), [2]int{3, 1}, [2]int{3, 0}},
		{tagged(3), [2]int{5, 1}, [2]int{5, 0}},
		{library.WithLocal(1), [2]int{2, 2}, [2]int{3, 0}},
	} {
		must(t, c.rdb.FlushAll(t.Context()).Err())
		u := newUsers(t, server.Addr, queryRow, test.option)
		if miss, hit := perRead(u), perRead(u); miss != test.miss || hit != test.hit {
			t.Errorf("hits and misses for a miss: %v, want %v; for a hit: %v, want %v", miss, test.miss, hit, test.hit)
		}
		must(t, u.Close())
	}
}
