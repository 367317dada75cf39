package corral_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

var (
	onlyShop   = rights{"~shop:*", "resetchannels", "&shop:*", "+@all"}
	shopPrefix = corral.WithPrefix("shop:")
)

func TestFailoverUnderAnACLForOnePrefix(t *testing.T) {
	keepsTheCache(t, func(t *testing.T) bool {
		d := movingAddress(t, onlyShop)
		d.base = append(d.base, shopPrefix)
		writer, reader := d.instance(), d.instance(corral.WithLocal(10), d.bloom())
		d.settlesOn(corral.FromLocal, reader, updatedRow, 1)
		d.filterReady(reader)
		d.warm(writer)
		d.freeze()
		d.lose(writer)
		d.rollBack()
		d.oldRowsEndWithinASecond(reader, writer)
		return !d.cacheWasVoided()
	})
}

func TestRestartReachesEveryPrefixOnAClient(t *testing.T) {
	t.Parallel()
	d := restarting(t, nil)
	onOneClient := func() (all []*loader) {
		rdb := d.connect()
		for _, prefix := range []string{"", "shop:", "blog:"} {
			all = append(all, d.instanceOn(rdb, corral.WithPrefix(prefix)))
		}
		return all
	}
	writers := onOneClient()
	for _, l := range writers {
		d.settlesOn(corral.FromRedis, l, 1, 1)
	}
	equal(d.world, "loads for three caches", d.db.loadsOf(1), 3)
	d.freeze()
	d.db.write(1)
	for _, l := range writers {
		d.ok(l.Invalidate(ctx, 1))
		d.ok(l.Close())
	}
	d.rollBack()
	for _, l := range onOneClient() {
		d.settlesOn(corral.FromRedis, l, 1, 2)
	}
}

func TestLoaderOutsideTheACLDoesNotStopTheOthers(t *testing.T) {
	w, server := realWorld(t)
	user, password := onlyShop.login(t, server)
	rdb := dial(t, &redis.Options{Addr: server.Addr, Username: user, Password: password})
	outside, inside := w.instanceOn(rdb, corral.WithLocal(10)), w.instanceOn(rdb, shopPrefix, corral.WithLocal(10))
	w.settlesOn(corral.FromLocal, inside, 1, 1)
	w.ok(inside.Invalidate(ctx, 1))
	equal(w, "source without rights", w.sees(outside, 1, 1).Source, corral.FromLoad)

	w.ok(w.admin.Do(ctx, "acl", "setuser", user, "~corral:*").Err())
	w.settlesOn(corral.FromRedis, outside, 1, 1)
	w.awaitHeartbeats(1)
}

func TestEntriesAreNotReadWithoutTheRightToTheRecord(t *testing.T) {
	w, server := realWorld(t)
	w.settlesOn(corral.FromRedis, w.instance(), 1, 1)
	user, password := rights{"~corral:" + w.name + ":*", "~corral:{" + w.name + "*", "&*", "+@all"}.login(t, server)
	l := w.instanceOn(dial(t, &redis.Options{Addr: server.Addr, Username: user, Password: password}))
	equal(w, "source", w.sees(l, 1, 1).Source, corral.FromLoad)
	w.mentions(l.Invalidate(ctx, 1), "NOPERM")
}

func TestCheckThatKeepsFailingVoidsNothing(t *testing.T) {
	w, server := realWorld(t)
	healthy := w.instance()
	w.findsAll(healthy, span(1, 20))
	user, password := rights{"~corral:*", "~shop:corral:{" + w.name + "*", "&*", "+@all"}.login(t, server)
	proxy := testenv.Proxy(t, server.Addr)
	proxy.Cut()
	rdb := dial(t, &redis.Options{Addr: proxy.Addr, Username: user, Password: password})
	w.instanceOn(rdb)
	w.instanceOn(rdb, shopPrefix) // it may not read its record, so every check fails halfway
	proxy.Restore()
	w.eventually("several checks", func() bool { return proxy.Accepted() >= 4 })
	w.findsAll(healthy, span(1, 20))
	equal(w, "loads", w.db.loadsOf(span(1, 20)...), 20)
}
