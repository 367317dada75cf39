package main

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	library "github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/inspect"
)

func TestInspectAfterClearAndTags(t *testing.T) {
	everywhere(t, func(t *testing.T, rdb redis.UniversalClient, prefix string, flags []string) {
		run := commandOn(t, "inspect", flags...)
		plain := newVersions[int](t, rdb, "a:plain", library.WithPrefix(prefix))
		fill := func(v versions[int], from int) { // enough keys to reach every node
			must(t, v.Warm(t.Context(), library.KeysOf(ids(from, 30)...)))
		}
		fill(plain, 0)
		for _, key := range []string{"1", "2", "3"} {
			run("a:plain", key).want(exitOK, "(fresh)")
		}
		must(t, plain.Clear(t.Context()))
		run("a:plain", "1").want(exitOK, "(invalidated").lacks("fresh")
		fill(plain, 100) // makes new generations
		run("a:plain", "1").want(exitOK, "(invalidated").lacks("fresh")

		tagged := newVersions[int](t, rdb, "tagged", library.WithPrefix(prefix), library.WithTags[int](byParity))
		fill(tagged, 0)
		must(t, tagged.InvalidateTags(t.Context(), "parity:1"))
		run("tagged", "1", "--tag", "parity:1", "--tag", "all").want(exitOK, "(invalidated")
		fill(tagged, 100)
		run("tagged", "1", "--tag", "parity:1", "--tag", "all").want(exitOK, "(invalidated")
		run("tagged", "2", "--tag", "parity:0", "--tag", "all").want(exitOK, "(fresh)")
		run("tagged", "1").want(exitOK, "(unknown", "--tag").lacks("fresh")
		run("tagged", "1", "--tag", "all").want(exitOK, "(unknown", "other tags")
		must(t, tagged.Clear(t.Context()))
		run("tagged", "2").want(exitOK, "(invalidated")
	})
}

func TestInspectTellsThePrefixFromTheKey(t *testing.T) {
	c, server := newCache(t)
	run := commandOn(t, "inspect", "--redis", server.Addr)
	for _, prefix := range []string{"shop:", "my-corral:"} {
		newVersions[int](t, c.rdb, "user", library.WithPrefix(prefix)).want(1, 1, library.FromRedis)
		run(`1) "`+prefix+`corral:user:1"`).want(exitOK, "(fresh)")
	}
	for _, key := range c.rdb.Keys(t.Context(), "*{*").Val() {
		run(key).want(exitOK, "bookkeeping")
	}
	must(t, c.rdb.MSet(t.Context(), "ranch:corral:horses:3", "x", "shop:corral:user:2", "x").Err())
	run("ranch:corral:horses:3").want(exitOK, "not corral's")
	run("shop:corral:user:2").want(exitOK, "damaged")
}

func TestInspectALoadThatClearRevoked(t *testing.T) {
	c, server := newCache(t)
	loading, release := make(chan struct{}), make(chan struct{})
	u := newLoader(t, c.rdb, "user", func(context.Context, int) (int, error) {
		close(loading)
		<-release
		return 0, nil
	}, library.WithMutex(time.Minute), library.WithLoadTimeout(time.Minute))
	background(t, 1, func() { _, _ = u.Get(t.Context(), 1) })
	defer close(release)
	<-loading
	must(t, u.Clear(t.Context()))
	commandOn(t, "inspect", "--redis", server.Addr)("user", "1").want(exitOK, "Mutex revoked")
}

func TestInspectAfterARestartFromASnapshot(t *testing.T) {
	c, server := newCache(t)
	want := func(state inspect.State) {
		t.Helper()
		report := decode[inspect.Report](commandOn(t, "inspect", "--redis", server.Addr)("user", "1", "--json").want(exitOK))
		if report.Records[0].State != state {
			t.Errorf("want the state %s", state)
		}
	}
	v := newVersions[int](t, c.rdb, "user")
	v.want(1, 1, library.FromRedis)
	must(t, v.Close())
	want(inspect.Fresh)

	must(t, c.rdb.Save(t.Context()).Err())
	server.Restart()
	want(inspect.Unknown)
	newVersions[int](t, c.rdb, "other").want(1, 1, library.FromRedis)
	want(inspect.Invalidated)
	newVersions[int](t, c.rdb, "user").want(1, 1, library.FromRedis)
	want(inspect.Fresh)
}
