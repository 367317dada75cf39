package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	library "github.com/corral/corral"
)

func anyRow(context.Context, int) (string, error) { return "secret row", nil }

func TestALoaderWithNoHitsIsNotHealthy(t *testing.T) {
	newKeys := func(u users, step int) { u.read(step*100, 100) }
	for name, test := range map[string]struct {
		options []option
		traffic func(u users, step int)
		flags   []string
	}{
		"new keys":              {nil, newKeys, nil},
		"with tags":             {[]option{tagged(3)}, newKeys, nil},
		"with a local tier":     {[]option{library.WithLocal(10)}, newKeys, nil},
		"under a prefix":        {[]option{library.WithPrefix("shop:")}, newKeys, []string{"--prefix", "shop:"}},
		"outside of the sample": {[]option{tagged(1)}, newKeys, []string{"--match", "session:*"}},
		"in tagged batches": {[]option{tagged(3)}, func(u users, step int) {
			_, err := u.GetMany(u.t.Context(), ids(step*100, 100))
			must(u.t, err)
		}, nil},
		"cleared all the time, which Redis counts as hits": {nil, func(u users, _ int) {
			must(u.t, u.Clear(u.t.Context()))
			u.read(0, 100)
		}, nil},
		"one key that is written all the time": {nil, func(u users, _ int) {
			for range 50 {
				must(u.t, u.Invalidate(u.t.Context(), 1))
				u.read(1, 1)
			}
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			_, server := newCache(t)
			u := newUsers(t, server.Addr, anyRow, append(test.options, library.WithTTL(time.Hour))...)
			u.read(0, 100)
			must(t, u.Clear(t.Context()))
			got := examine(t, server.Addr, func(step int) { test.traffic(u, step) }, test.flags...).lacks("HEALTHY", "PENETRATION")
			if got.status == exitOK || u.Stats().RedisHits+u.Stats().LocalHits > 0 {
				t.Errorf("exit status %d, and %+v", got.status, u.Stats())
			}
		})
	}
}

func TestFailingLoadsAreNotHits(t *testing.T) {
	_, server := newCache(t)
	u := newUsers(t, server.Addr, func(context.Context, int) (string, error) { return "", errors.New("no such table") })
	examine(t, server.Addr, func(int) {
		for range 300 {
			_, _ = u.Get(t.Context(), 1)
		}
	}).want(exitUnknown, "INCONCLUSIVE")
}

func TestBookkeepingIsNoTraffic(t *testing.T) {
	c, server := newCache(t)
	c.fill("session:", 300)
	var u users
	for range 10 {
		u = newUsers(t, server.Addr, queryRow, library.WithLocal(10))
	}
	examine(t, server.Addr, nil).want(exitOK, "too few reads")
	examine(t, server.Addr, func(int) { must(t, u.Invalidate(t.Context(), ids(0, 500)...)) }).want(exitOK, "too few reads")
}

func TestHashReadsOfOthersAreNotBookkeeping(t *testing.T) {
	c, server := newCache(t)
	newUsers(t, server.Addr, queryRow)
	examine(t, server.Addr, func(int) {
		c.each("cart:", 0, 5000, func(pipe redis.Pipeliner, key string, _ int) { pipe.HGetAll(t.Context(), key) })
	}).want(exitFound, "PENETRATION")
}

func TestDoctorUnderAPrefixAndAnACL(t *testing.T) {
	c, server := newCache(t)
	c.fill("session:", 300)
	addr := shopUser(t, server)
	u := newUsers(t, server.Addr, queryRow, library.WithPrefix("shop:"))
	u.read(0, rows)
	hits := func(int) { u.read(0, rows) }
	examine(t, addr, hits, "--prefix", "shop:").want(exitOK, "HEALTHY: at most", "shop:corral:user:* 300").lacks("session")
	examine(t, addr, hits).want(exitUnknown, "keys that this user may not read: --prefix", "shop:corral:user:* 300")
	examine(t, addr, func(step int) { u.read(rows+step*100, 100) }, "--prefix", "shop:").want(exitFound, "PENETRATION: reads keep missing")
}
