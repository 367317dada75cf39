package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	library "github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/invalidate"
	"github.com/corral/corral/internal/testenv"
)

// versions is a Loader whose value for a key is how often that key has been loaded.
type versions[K comparable] struct {
	*library.Loader[K, int]
	t *testing.T
}

func newVersions[K comparable](t *testing.T, rdb redis.UniversalClient, name string, options ...library.Option[K, int]) versions[K] {
	var mu sync.Mutex
	loads := map[K]int{}
	return versions[K]{newLoader(t, rdb, name, func(_ context.Context, key K) (int, error) {
		mu.Lock()
		defer mu.Unlock()
		loads[key]++
		return loads[key], nil
	}, options...), t}
}

// want reads key until it comes from the local tier, if there is one.
func (v versions[K]) want(key K, version int, from library.Source) {
	v.t.Helper()
	eventually(v.t, func() bool {
		got, info, err := v.GetInfo(v.t.Context(), key)
		if got != version || err != nil {
			v.t.Fatalf("%v: got version %d and %v, want version %d", key, got, err, version)
		}
		return info.Source == from
	})
}

func eventually(t *testing.T, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it did not happen within a minute")
		}
	}
}

// commandOn returns a function that runs a command with these flags.
func commandOn(t *testing.T, command string, flags ...string) func(args ...string) outcome {
	return func(args ...string) outcome {
		t.Helper()
		return corral(t, append(append([]string{command, "--timeout", "20s"}, flags...), args...)...)
	}
}

// shopUser adds a user who may touch only keys and channels under "shop:", and returns its address.
func shopUser(t *testing.T, servers ...*testenv.RedisServer) string {
	for _, server := range servers {
		must(t, server.Client(t).Do(t.Context(), "ACL", "SETUSER", "shop", "on", ">hunter2", "~shop:*", "&shop:*", "+@all").Err())
	}
	return "redis://shop:hunter2@" + servers[0].Addr
}

// everywhere runs a test on one server and on a Cluster, without a prefix and with one under an ACL.
func everywhere(t *testing.T, test func(t *testing.T, rdb redis.UniversalClient, prefix string, flags []string)) {
	t.Parallel()
	run := func(t *testing.T, rdb redis.UniversalClient, servers ...*testenv.RedisServer) {
		t.Run("no prefix", func(t *testing.T) { test(t, rdb, "", []string{"--redis", servers[0].Addr}) })
		t.Run("prefix", func(t *testing.T) {
			test(t, rdb, "shop:", []string{"--redis", shopUser(t, servers...), "--prefix", "shop:"})
		})
	}
	t.Run("one server", func(t *testing.T) {
		server := testenv.Redis(t)
		run(t, server.Client(t), server)
	})
	t.Run("cluster", func(t *testing.T) {
		cluster := testenv.Cluster(t, 0)
		run(t, cluster.Client(t), cluster.Nodes...)
	})
}

func byParity(id int) []string { return []string{fmt.Sprint("parity:", id%2), "all"} }

func TestInvalidateReachesLocalTiers(t *testing.T) {
	everywhere(t, func(t *testing.T, rdb redis.UniversalClient, prefix string, flags []string) {
		v := newVersions[int](t, rdb, "a:user", library.WithPrefix(prefix), library.WithLocal(100), library.WithTags[int](byParity))
		run := commandOn(t, "invalidate", flags...)
		want := func(versions ...int) {
			t.Helper()
			for id, version := range versions {
				v.want(id, version, library.FromLocal)
			}
		}
		want(1, 1, 1, 1, 1, 1)
		run("a:user", "1", "2").want(exitOK, "Invalidated 2 keys", "Redis had 2").lacks("spells", "hunter2")
		want(1, 2, 2, 1, 1, 1)
		run("a:user", "--tag", "parity:1").want(exitOK, "Invalidated 1 tag", "Redis had 1")
		want(1, 3, 2, 2, 1, 2)
		run("a:user", "--tag", "odd").want(exitOK, "The tag 'odd' was not in Redis")
		run("a:user", "--all").want(exitOK, "every key")
		want(2, 4, 3, 3, 2, 3)
	})
}

func TestInvalidateReachesBloomFilters(t *testing.T) {
	c, server := newCache(t)
	u := newLoader(t, c.rdb, "user", queryRow, library.WithBloom[string](rows, library.KeysOf(1)))
	eventually(t, func() bool {
		_, err := u.Get(t.Context(), 7)
		if err == nil { // the filter was not ready
			must(t, c.rdb.Del(t.Context(), "corral:user:{}:7").Err())
		}
		return errors.Is(err, library.ErrNotFound)
	})
	commandOn(t, "invalidate", "--redis", server.Addr)("user", "7").want(exitOK, "'7' was not in Redis")
	_, err := u.Get(t.Context(), 7)
	must(t, err)
}

func TestInvalidateKeysAsTheyArePasted(t *testing.T) {
	c, server := newCache(t)
	v, run := newVersions[string](t, c.rdb, "user"), commandOn(t, "invalidate", "--redis", server.Addr, "user")
	for key, typed := range map[string]string{
		"1": "corral:user:{}:1", "2": " 2\r\n", "3": `12) "corral:user:{}:3"`, "4": "'4'", "é\n": `"corral:user:{}:\xc3\xa9\n"`,
		" 5 ": " 5 ", `"6"`: `"6"`, "": "corral:user:{}:", "a,b*": "a,b*", "-7": "-7", "corral:x:{}:8": "corral:user:{}:corral:x:{}:8",
	} {
		v.want(key, 1, library.FromRedis)
		run("--", typed).want(exitOK, "Redis had 1")
		v.want(key, 2, library.FromRedis)
	}

	const uuid = "00010203-0405-0607-0809-0a0b0c0d0e0f"
	v.want("42", 1, library.FromRedis)
	v.want(uuid, 1, library.FromRedis)
	for typed, cause := range map[string]string{
		"42,43": "'42' instead", "41 42": "'42' instead", "user:42": "'42' instead", "corral:user:42": "'42' instead", "042": "'42' instead",
		strings.ToUpper(uuid): uuid, "0x" + strings.ReplaceAll(uuid, "-", ""): uuid, "corral:user:{}:*": "patterns are not expanded",
	} {
		run(typed).want(exitFound, "looks mistyped", cause)
	}
	for typed, cause := range map[string]string{
		"corral:team:{}:42": "run: corral invalidate 'team' '42'", "shop:corral:user:42": "'user' '42' --prefix 'shop:'",
		"corral:{user}:roster": "bookkeeping", strings.Repeat("k", 5000): "4096 bytes", "-42": "put -- before",
	} {
		run("42", typed).want(exitUnknown, cause)
	}
	v.want("42", 1, library.FromRedis)

	report := decode[invalidate.Report](run("", "42", "43", "--json"))
	if r := report.Results; !report.Known || len(r) != 3 || !r[1].Found || r[2].Found || r[2].Doubt != "" {
		t.Errorf("%+v", report)
	}
	run("").want(exitFound, "it is empty")
}

func TestInvalidateAStructKey(t *testing.T) {
	type key struct {
		Tenant string
		ID     int
	}
	c, server := newCache(t)
	v := newVersions[key](t, c.rdb, "price", library.WithLocal(10))
	v.want(key{"a:b", 7}, 1, library.FromLocal)
	commandOn(t, "invalidate", "--redis", server.Addr)("price", `a\:b:7`).want(exitOK, "Redis had 1")
	v.want(key{"a:b", 7}, 2, library.FromLocal)
}

func TestInvalidateAnUnknownName(t *testing.T) {
	c, server := newCache(t)
	run := commandOn(t, "invalidate", "--redis", server.Addr)
	for _, args := range [][]string{{"user", "1"}, {"user", "--tag", "a"}, {"user", "--all"}} {
		run(args...).want(exitFound, "No fleet", "'user'")
	}
	if keys := c.rdb.Keys(t.Context(), "*").Val(); len(keys) > 0 {
		t.Errorf("the command left %q", keys)
	}

	v := newVersions[int](t, c.rdb, "user", library.WithPrefix("shop:"))
	v.want(1, 1, library.FromRedis)
	run("user", "1").want(exitFound, "No fleet", "--prefix")
	commandOn(t, "invalidate", "--redis", shopUser(t, server))("user", "1").want(exitUnknown, "nothing was invalidated", "--prefix")

	// The entries of a fleet that has stopped outlast its roster.
	must(t, v.Close())
	must(t, c.rdb.Del(t.Context(), "shop:corral:{user}:roster").Err())
	run("user", "1", "--prefix", "shop:").want(exitOK, "Redis had 1")
}

func TestInvalidateUndelivered(t *testing.T) {
	c, server := newCache(t)
	v := newVersions[int](t, c.rdb, "user")
	v.want(1, 1, library.FromRedis)
	must(t, c.rdb.Do(t.Context(), "ACL", "SETUSER", "oncall", "on", ">hunter2", "~*", "&*", "+@all", "-del").Err())
	for _, what := range []string{"1", "--all"} {
		corral(t, "invalidate", "user", what, "--redis", "redis://oncall:hunter2@"+server.Addr).
			want(exitUnknown, "not delivered", "run the command again").lacks("Invalidated", "hunter2", "will be replayed")
	}
	v.want(1, 1, library.FromRedis)

	replica := testenv.Redis(t, "--replicaof", "127.0.0.1", server.Addr[strings.LastIndex(server.Addr, ":")+1:])
	corral(t, "invalidate", "user", "1", "--redis", replica.Addr).want(exitUnknown, "is a replica")
	server.Kill()
	corral(t, "invalidate", "user", "1", "--redis", server.Addr).want(exitUnknown, "connection refused")
}
