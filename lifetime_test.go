package corral_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/corral/corral"
)

const shortTTL = 100 * time.Millisecond

var exact = corral.Settings(corral.WithJitter(0), corral.WithEarlyRefresh(0))

func (w *world) ttl(id int) time.Duration { return w.admin.PTTL(ctx, w.key(id)).Val() }

func (w *world) ttlIsAbout(id int, want time.Duration) {
	w.Helper()
	if got := w.ttl(id); got > want || got < want-patience {
		w.Fatalf("row %d has %v to live, want %v", id, got, want)
	}
}

func TestJitterSpreadsKeysWrittenTogether(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithTTL(time.Hour), corral.WithBatch(w.db.many))
	w.findsAll(l, span(1, 300))
	perSecond := map[time.Duration]int{}
	for id := 1; id <= 300; id++ {
		ttl := w.ttl(id)
		if ttl > time.Hour || ttl < 54*time.Minute-patience {
			t.Fatalf("row %d has %v to live", id, ttl)
		}
		perSecond[ttl/time.Second]++
		w.atMost("keys that expire in one second", perSecond[ttl/time.Second], 8)
	}
}

func TestLifetimes(t *testing.T) {
	w := simpleWorld(t)
	const decades = 40 * 365 * 24 * time.Hour
	l := w.instance(exact, corral.WithLifetime(func(id int, _ row) corral.Lifetime {
		if id == 9 {
			panic("in the lifetime function")
		}
		return map[int]corral.Lifetime{
			2: {TTL: time.Hour}, 3: {TTL: time.Hour, MaxStale: time.Hour}, 4: {MaxStale: corral.Forever}, 5: {TTL: decades},
			6: {NoCache: true}, 7: {TTL: -time.Second}, 8: {TTL: 30},
		}[id]
	}))
	for id := 1; id <= 8; id++ {
		w.sees(l, id, 1)
		equal(w, "cached", w.exists(id), id <= 5)
	}
	w.ttlIsAbout(1, 10*time.Minute)
	w.ttlIsAbout(2, time.Hour)
	w.ttlIsAbout(3, 2*time.Hour)
	equal(w, "TTL under Forever", w.ttl(4), -1)
	w.ttlIsAbout(5, decades)
	equal(w, "values with a bad lifetime", l.Stats().UncachedValues, 1)
	equal(w, "TTL of the generation under Forever", w.admin.PTTL(ctx, "corral:{"+w.name+"#0}:generation").Val(), -1)
	w.sees(l, 5000, 0)
	w.ttlIsAbout(5000, time.Minute)
	_, err := l.Get(ctx, 9)
	w.mentions(err, "in the lifetime function")
}

func TestNoTierServesPastTheTTL(t *testing.T) {
	w := simpleWorld(t)
	a, b := w.instance(corral.WithTTL(shortTTL), corral.WithLocal(10)), w.instance(corral.WithTTL(shortTTL), corral.WithLocal(10))
	for version := 1; version <= 3; version++ {
		w.sees(a, 1, version)
		w.sees(b, 1, version)
		w.sees(a, 5000, version-1)
		w.db.write(1, 5000)
		time.Sleep(shortTTL + time.Millisecond)
	}
}

func TestABuildWithoutLogicalExpiryServesNothingStale(t *testing.T) {
	w := simpleWorld(t)
	w.sees(w.instance(corral.WithTTL(time.Hour), corral.WithLogicalExpiry(corral.Forever)), 1, 1)
	w.db.write(1)
	time.Sleep(shortTTL + time.Millisecond)
	w.sees(w.instance(corral.WithTTL(shortTTL)), 1, 2)
}

func TestEarlyRefreshIsOneQueryThatNobodyWaitsFor(t *testing.T) {
	for name, tier := range map[string]option{"Redis hits": corral.Settings(), "local hits": corral.WithLocal(10)} {
		t.Run(name, func(t *testing.T) {
			w := simpleWorld(t)
			// Due after a second, and far from its end.
			options := []option{tier, corral.WithJitter(0), corral.WithTTL(1000 * time.Second), corral.WithEarlyRefresh(0.999)}
			instances := []*loader{w.instance(options...), w.instance(options...), w.instance(options...)}
			for _, l := range instances {
				w.sees(l, 1, 1)
			}
			w.db.write(1)
			g := w.db.hold(t, 1)
			readAll := func() {
				for _, l := range instances {
					// A refresh must outlive the request that began it.
					request, cancel := context.WithCancel(ctx)
					w.gives(start(request, l, 1), 1)
					cancel()
				}
			}
			w.eventually("the refresh", func() bool { readAll(); return len(g.arrived) > 0 })
			for range 20 {
				readAll()
			}
			equal(w, "loads", w.db.loadsOf(1), 2)
			g.open()
			for _, l := range instances {
				w.eventuallySees(l, 1, 2)
				w.atMost("reads that waited", int(l.Stats().Misses), 1)
			}
		})
	}
}

func TestLogicalExpiry(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(exact, corral.WithTTL(shortTTL), corral.WithLogicalExpiry(time.Hour), corral.WithLocal(10), corral.WithNullTTL(0))
	for id := 1; id <= 3; id++ {
		w.sees(l, id, 1)
	}
	w.db.write(1, 3)
	w.db.remove(2)
	time.Sleep(shortTTL + time.Millisecond)

	g := w.db.hold(t, 2)
	if info := w.sees(l, 1, 1); !info.Stale || info.Age < shortTTL {
		t.Fatalf("got %+v, want a stale answer", info)
	}
	w.sees(l, 3, 1)
	g.await(t)
	g.await(t)
	w.db.write(3)
	w.ok(l.Invalidate(ctx, 3)) // while its rebuild holds version 2
	g.open()
	w.eventuallySees(l, 1, 2)
	w.eventually("the revoked fill", func() bool { return l.Stats().RevokedFills == 1 })
	w.sees(l, 3, 3)
	w.eventuallySees(l, 2, 0)
}

func TestFailingRebuildIsPacedAndStopsAtTheBound(t *testing.T) {
	w := simpleWorld(t)
	const maxStale = time.Second
	l := w.instance(exact, corral.WithTTL(shortTTL), corral.WithLogicalExpiry(maxStale), corral.WithLocal(10))
	w.sees(l, 1, 1)
	loaded := time.Now()
	w.db.failWith(errDown)
	w.eventually("the old value's end", func() bool {
		age := time.Since(loaded)
		_, err := l.Get(ctx, 1)
		if err == nil && age > shortTTL+maxStale {
			t.Fatalf("served at the age of %v", age)
		}
		return err != nil
	})
	w.atMost("loads", w.db.loadsOf(1), 8)
}

func TestDueKeysDoNotPileUp(t *testing.T) {
	const keys = 100_000
	// Not parallel: it counts goroutines.
	w := newWorld(t, at(redisFor(t)))
	w.db.write(span(1001, keys)...)
	options := []option{corral.WithTTL(time.Millisecond), corral.WithLogicalExpiry(time.Hour), corral.WithLoadTimeout(time.Hour)}
	w.ok(w.instance(append(options, corral.WithBatch(w.db.many), corral.WithBatchSize(500))...).Warm(ctx, corral.KeysOf(span(1, keys)...)))

	l := w.instance(options...)
	before := runtime.NumGoroutine()
	g := w.db.hold(t, keys)
	rows, err := l.GetMany(ctx, span(1, keys))
	w.ok(err)
	equal(w, "rows", len(rows), keys)
	w.eventually("half of the load cap in use", func() bool { return len(g.arrived) == 32 })
	w.atMost("new goroutines", runtime.NumGoroutine()-before, 100)

	g.open()
	w.eventually("the queue's end", func() bool { return l.Stats().Refreshes >= 4096 && l.Stats().LoadsInFlight == 0 })
	w.atMost("refreshes that were queued", int(l.Stats().Refreshes), 4096)
}

func TestStaleOnError(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(exact, corral.WithTTL(shortTTL), corral.WithStaleOnError(time.Hour, 0))
	hasty := w.instance(exact, corral.WithTTL(shortTTL), corral.WithStaleOnError(time.Hour, 10*time.Millisecond))
	bounded := w.instance(exact, corral.WithTTL(shortTTL), corral.WithStaleOnError(time.Millisecond, 0))
	for id := 1; id <= 5; id++ {
		w.sees(l, id, 1)
	}
	w.db.write(1, 2, 3, 4, 5)
	time.Sleep(shortTTL + 5*time.Millisecond)
	equal(w, "stale while the database is well", w.sees(l, 1, 2).Stale, false)

	g := w.db.hold(t, 1)
	equal(w, "stale while it is slow", w.sees(hasty, 2, 1).Stale, true)
	g.open()
	w.eventuallySees(hasty, 2, 2)

	w.db.failWith(errDown)
	for range 5 { // also once the key's loads are paced
		equal(w, "stale while it fails", w.sees(l, 3, 1).Stale, true)
	}
	_, err := bounded.Get(ctx, 4)
	w.is(err, errDown)

	w.db.on(func(context.Context, []int) error {
		if err := hasty.Invalidate(ctx, 5); err != nil {
			return err
		}
		return errDown
	})
	_, err = l.Get(ctx, 5)
	w.is(err, errDown)
}
