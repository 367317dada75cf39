package corral_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// over starts a Loader of pages. Page n shows the version of row n that read gives, or 0 for no row.
func (w *world) over(rdb redis.UniversalClient, name string, read func(context.Context, int) (row, error), options ...option) *loader {
	return open(w.T, rdb, w.name+name, func(ctx context.Context, id int) (row, error) {
		r, err := read(ctx, id)
		if errors.Is(err, corral.ErrNotFound) && id%2 == 1 {
			err = nil // an odd page shows that its row is missing, and an even one is missing too
		}
		return r, err
	}, append([]option{w.logger()}, options...)...)
}

// joining reads a row by itself, and names it afterwards.
func (w *world) joining(target corral.Target[int]) func(context.Context, int) (row, error) {
	return func(ctx context.Context, id int) (row, error) {
		r, err := w.db.one(ctx, id)
		corral.DependsOn(ctx, target, id)
		return r, err
	}
}

func (w *world) invalidator(options ...corral.Option[int, any]) *corral.Invalidator[int] {
	v, err := corral.NewInvalidator(w.connect(), w.name, append(options, corral.WithRedisTimeout(patience))...)
	w.ok(err)
	w.Cleanup(func() { _ = v.Close() })
	return v
}

// dependentsFollowTheirRows is one of the behaviours.
func dependentsFollowTheirRows(w *world) {
	tags, writer := corral.WithTags[row](byParity), w.invalidator()
	var tops []*loader
	for _, tier := range []option{corral.Settings(), corral.WithLocal(100)} {
		rdb := w.connect()
		rows := w.instanceOn(rdb, tags)
		pages := w.over(rdb, "pages", func(ctx context.Context, id int) (row, error) {
			found, err := rows.GetMany(ctx, []int{id, 900})
			if _, ok := found[id]; !ok && err == nil {
				err = corral.ErrNotFound
			}
			return found[id], err
		}, tier)
		tops = append(tops, w.over(rdb, "sites", pages.Get, tier), w.over(rdb, "joins", w.joining(rows), tier))
	}
	version := 0
	for _, invalidate := range []func(ids ...int) error{
		func(ids ...int) error { return writer.Invalidate(ctx, ids...) },
		func(...int) error { return writer.InvalidateTags(ctx, "parity:0", "parity:1") },
		func(...int) error { return writer.Clear(ctx) },
		func(ids ...int) error { return writer.Invalidate(ctx, ids...) },
	} {
		for i, top := range tops {
			source := []corral.Source{corral.FromRedis, corral.FromLocal}[i/2]
			for id, want := range map[int]int{1: version + 1, 5001 + 2*version: 0, 5002 + 2*version: 0} {
				w.sees(top, id, want)
				// A hit needs every fleet below it in order at once, which moving slots may never allow.
				if !w.slotsMove {
					w.settlesOn(source, top, id, want)
				}
			}
		}
		written := []int{1, 5001 + 2*version, 5002 + 2*version}
		w.db.write(written...)
		w.ok(invalidate(written...))
		version++
		for _, top := range slices.Backward(tops) {
			w.sees(top, 1, version+1)
			w.sees(top, written[1], 1)
			w.sees(top, written[2], 1)
		}
	}
}

func TestDependentsAreCachedAtOnceAndLeftAlone(t *testing.T) {
	w := simpleWorld(t)
	rows, writer := w.instance(), w.invalidator()
	for name, read := range map[string]func(context.Context, int) (row, error){"nested": rows.Get, "join": w.joining(writer)} {
		id := len(name)
		pages := w.over(w.connect(), name, read)
		for version := 1; version <= 3; version++ {
			equal(w, "source", w.sees(pages, id, version).Source, corral.FromLoad)
			w.ok(writer.Invalidate(ctx, span(100, 1000)...))
			w.ok(rows.Warm(ctx, corral.KeysOf(id)))
			w.ok(rows.Refresh(ctx, corral.KeysOf(id)))
			equal(w, "source after news of other rows, and a refresh that changed nothing", w.sees(pages, id, version).Source, corral.FromRedis)
			w.db.write(id)
			w.ok(writer.Invalidate(ctx, id))
		}
		w.sees(pages, id, 4)
		w.db.write(id)
		w.ok(rows.Refresh(ctx, corral.KeysOf(id)))
		w.sees(pages, id, 5)
	}
}

func TestAWriteDuringALoadIsNotCachedOrShared(t *testing.T) {
	for _, how := range []string{"nested", "join"} {
		t.Run(how, func(t *testing.T) {
			w := simpleWorld(t)
			rows := w.instance()
			read, resume, first := make(chan struct{}), make(chan struct{}), new(atomic.Bool)
			pages := w.over(w.connect(), "pages", func(ctx context.Context, id int) (r row, err error) {
				if how == "nested" {
					r, err = rows.Get(ctx, id)
				} else {
					r, err = w.db.one(ctx, id)
					defer corral.DependsOn(ctx, rows, id)
				}
				if !first.Swap(true) {
					close(read)
					<-resume
				}
				return r, err
			}, corral.WithLocal(10))
			early := start(ctx, pages, 1)
			receive(t, read)
			w.db.write(1)
			w.ok(rows.Invalidate(ctx, 1))
			late := start(ctx, pages, 1) // the page's own mutex still stands
			w.eventually("the later caller joining", func() bool { return pages.Stats().SharedLoads == 1 })
			close(resume)
			w.gives(early, 1)
			w.gives(late, 2)
			w.sees(pages, 1, 2)
		})
	}
}

// The writer's deletes and its line in the log have arrived, and its message has not.
func TestALoadTakesNothingFromMemoryThatHasYetToHearOfAWrite(t *testing.T) {
	w := simpleWorld(t)
	rows := w.instance(corral.WithLocal(10), w.bloom())
	pages := w.over(w.connect(), "pages", rows.Get)
	w.filterReady(rows)
	w.settlesOn(corral.FromLocal, rows, 1, 1)
	w.sees(pages, 7001, 0)
	equal(w, "loads of a row that the filter rejects", w.db.loadsOf(7001), 0)

	rdb, hook := w.connect(), &beforeCommand{spy: new(spy), name: "publish", arg: "corral:{" + w.name + "}:changes", asks: make(chan chan struct{}, 10)}
	rdb.AddHook(hook)
	writer := w.instanceOn(rdb)
	w.ok(writer.Invalidate(ctx, 2)) // so that the next message is the write's own
	hook.armed.Store(true)
	w.db.write(1, 5001)
	done := make(chan error)
	go func() { done <- writer.Invalidate(ctx, 1, 5001) }()
	publish := receive(t, hook.asks)
	hook.armed.Store(false)
	w.version(pages, 1)
	w.version(pages, 5001)
	close(publish)
	w.ok(receive(t, done))
	w.sees(pages, 1, 2)
	w.sees(pages, 5001, 1)
}

func TestLosingAnyKeyLeavesNoOldDependent(t *testing.T) {
	w := simpleWorld(t)
	rows, writer := w.instance(), w.invalidator()
	pages := w.over(w.connect(), "pages", rows.Get, corral.WithLocal(10))
	version := 1
	for _, lost := range []string{"}:bloom:log", "}:roster", "#0}:generation"} {
		for _, before := range []bool{true, false} {
			w.settlesOn(corral.FromLocal, pages, 1, version)
			evict := func(now bool) {
				if now {
					w.ok(w.admin.Del(ctx, "corral:{"+w.name+lost).Err())
				}
			}
			evict(before)
			w.db.write(1)
			w.ok(writer.Invalidate(ctx, 1))
			evict(!before)
			version++
			w.sees(pages, 100+version, 1) // starts a new log, which the old page must not pass for
			w.sees(pages, 1, version)
		}
	}
}

func TestADependentOlderThanTheLogIsLoadedAgain(t *testing.T) {
	w, _ := realWorld(t)
	rows := w.instance()
	pages := w.over(w.connect(), "pages", rows.Get)
	w.sees(pages, 1, 1)
	w.db.write(1)
	w.ok(rows.Invalidate(ctx, 1))
	w.ok(w.admin.Append(ctx, "corral:{"+w.name+"}:bloom:log", strings.Repeat("\x01", 4<<20)).Err()) // half a million more writes
	w.ok(rows.Invalidate(ctx, 2))
	w.sees(pages, 1, 2)
	equal(w, "source on another instance", w.sees(w.over(w.connect(), "pages", rows.Get), 1, 2).Source, corral.FromRedis)
}

func TestAListOfManyRows(t *testing.T) {
	t.Parallel()
	w := newWorld(t, at(redisFor(t)))
	rows := w.instance(corral.WithBatch(w.db.many))
	lists := w.over(w.connect(), "lists", func(ctx context.Context, size int) (sum row, err error) {
		found, err := rows.GetMany(ctx, span(1, size))
		for _, r := range found {
			sum.Version += r.Version
		}
		return sum, err
	}, corral.WithLocal(10))
	const named, tooMany = 1000, 10_001
	w.settlesOn(corral.FromLocal, lists, named, 1000)
	w.settlesOn(corral.FromLocal, lists, tooMany, 1000)
	w.ok(rows.Invalidate(ctx, 50_000))
	equal(w, "another row voids a list of 1,000", w.sees(lists, named, 1000).Source == corral.FromLoad, false)
	equal(w, "source of the list past the limit", w.sees(lists, tooMany, 1000).Source, corral.FromLoad)
	w.db.write(1000)
	w.ok(rows.Invalidate(ctx, 1000))
	w.sees(lists, named, 1001)
	w.sees(lists, tooMany, 1001)
}

func TestRoundTripsOfDependents(t *testing.T) {
	w := simpleWorld(t)
	rdb, commands := w.connect(), new(spy)
	rdb.AddHook(commands)
	rows, log := w.instanceOn(rdb), "{"+w.name+"}:bloom:log"
	plain, local := w.over(rdb, "pages", rows.Get), w.over(rdb, "pages", rows.Get, corral.WithLocal(100))
	w.findsAll(plain, span(1, 50))
	w.settlesOn(corral.FromLocal, local, 1, 1)
	logReads := func(read func()) int {
		before := commands.trips(log)
		read()
		return commands.trips(log) - before
	}
	equal(w, "for a Redis hit", logReads(func() { w.sees(plain, 1, 1) }), 1)
	equal(w, "for 50 of them", logReads(func() { w.findsAll(plain, span(1, 50)) }), 1)
	w.eventually("a local hit with none", func() bool { return logReads(func() { w.sees(local, 1, 1) }) == 0 })
	equal(w, "for a hit and a miss without dependencies", logReads(func() { w.sees(rows, 1, 1); w.sees(rows, 51, 1) }), 0)
}

func TestAValueBuiltFromAStaleAnswerIsStale(t *testing.T) {
	w := simpleWorld(t)
	rows := w.instance(corral.WithTTL(time.Millisecond), corral.WithStaleOnError(time.Hour, 0))
	sites := w.over(w.connect(), "sites", w.over(w.connect(), "pages", rows.Get).Get, corral.WithLocal(10))
	w.sees(rows, 1, 1)
	time.Sleep(2 * time.Millisecond)
	w.db.write(1)
	w.db.failWith(errDown)
	equal(w, "stale", w.sees(sites, 1, 1).Stale, true)
	w.db.on(nil)
	w.eventuallySees(sites, 1, 2)
}

func TestADependentOfALaggingRowEndsWithTheLag(t *testing.T) {
	w := simpleWorld(t)
	const lag = time.Minute
	rows := w.instance(corral.WithReplicaLag(lag))
	for id, invalidate := range []func() error{func() error { return rows.Invalidate(ctx, 1) }, func() error { return rows.Clear(ctx) }} {
		w.ok(invalidate())
		for name, read := range map[string]func(context.Context, int) (row, error){"nested": rows.Get, "join": w.joining(rows)} {
			name += fmt.Sprint(id)
			top := w.over(w.connect(), "top"+name, w.over(w.connect(), name, read).Get)
			w.settlesOn(corral.FromRedis, top, 1, 1)
			left := w.admin.PTTL(ctx, "corral:"+w.name+"top"+name+":{}:1").Val()
			equal(w, "it ends with the lag", left > 0 && left <= lag+time.Millisecond, true)
		}
	}
}

func TestADependencyOnAnotherRedis(t *testing.T) {
	w := simpleWorld(t)
	rows, elsewhere := w.instance(), at(testenv.AnyRedis(t))
	first, second := w.over(elsewhere(t), "pages", rows.Get, corral.WithLocal(10)), w.over(elsewhere(t), "pages", rows.Get)
	for version := 1; version <= 3; version++ {
		w.settlesOn(corral.FromLocal, first, 1, version)
		w.settlesOn(corral.FromRedis, second, 1, version)
		w.db.write(1)
		w.ok(w.invalidator().Invalidate(ctx, 1))
	}
}

func TestDependentsAfterARestartFromASnapshot(t *testing.T) {
	w, server := realWorld(t)
	rows, writer := w.instance(usualTimeout), w.invalidator()
	pages := w.over(w.connect(), "pages", rows.Get, usualTimeout, corral.WithLocal(10))
	w.settlesOn(corral.FromLocal, pages, 1, 1)
	w.ok(w.admin.Save(ctx).Err())
	w.db.write(1)
	w.ok(writer.Invalidate(ctx, 1))
	w.ok(writer.Close())
	server.Restart()
	w.settlesOn(corral.FromLocal, pages, 1, 2)
}

func TestDependsOnInABatchAndUnderBypass(t *testing.T) {
	w := simpleWorld(t)
	rows := w.instance()
	corral.DependsOn(ctx, rows, 1) // outside a load it does nothing
	batched := w.over(w.connect(), "batched", rows.Get, corral.WithBatch(func(ctx context.Context, ids []int) (map[int]row, error) {
		defer corral.DependsOn(ctx, rows, ids...)
		return w.db.many(ctx, ids)
	}))
	bypassing := w.over(w.connect(), "bypassing", func(ctx context.Context, id int) (row, error) { return rows.Get(corral.Bypass(ctx), id) })
	for _, pages := range []*loader{batched, bypassing} {
		w.findsAll(pages, []int{1, 2})
		w.settlesOn(corral.FromRedis, pages, 2, 1)
	}
	w.db.write(2)
	w.ok(rows.Invalidate(ctx, 2))
	w.sees(batched, 2, 2)
	w.sees(bypassing, 2, 2)
}

func TestWhatAGuardReadsIsNoDependency(t *testing.T) {
	w := simpleWorld(t)
	limits := w.instance()
	pages := w.over(w.connect(), "pages", w.db.one, corral.WithGuard(guardFunc(
		func(ctx context.Context, _ corral.LoadInfo) (func(error), error) {
			_, err := limits.Get(ctx, 2)
			return nil, err
		})))
	w.sees(pages, 1, 1)
	w.ok(limits.Invalidate(ctx, 2))
	equal(w, "source", w.sees(pages, 1, 1).Source, corral.FromRedis)
}

func TestTheLimitOfLoadersForOneValue(t *testing.T) {
	w := simpleWorld(t)
	var parts []*loader
	for i := range 65 {
		parts = append(parts, w.over(w.admin, fmt.Sprint("part", i), w.db.one))
	}
	pages := w.over(w.admin, "pages", func(ctx context.Context, n int) (row, error) {
		for _, part := range parts[:n] {
			corral.DependsOn(ctx, part, 1)
		}
		return w.db.one(ctx, n)
	})
	w.settlesOn(corral.FromRedis, pages, 64, 1)
	for range 3 {
		equal(w, "source past the limit", w.sees(pages, 65, 1).Source, corral.FromLoad)
	}
	w.mentions(errors.New(w.logs.String()), "more than 64 Loaders")
}
