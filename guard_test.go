package corral_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral"
)

type guardFunc func(context.Context, corral.LoadInfo) (func(error), error)

func (g guardFunc) Admit(ctx context.Context, load corral.LoadInfo) (func(error), error) {
	return g(ctx, load)
}

func TestLoadCapHoldsAcrossLoaders(t *testing.T) {
	w := simpleWorld(t)
	pool := corral.NewLoadCap(3)
	a, b := w.instance(corral.WithGuard(pool), corral.WithGuard(pool)), w.instance(corral.WithGuard(pool), corral.WithMaxLoads(2))
	w.db.on(func(context.Context, []int) error { time.Sleep(time.Millisecond); return nil })
	var replies []<-chan reply
	for id := 1; id <= 50; id++ {
		replies = append(replies, start(ctx, a, id), start(ctx, b, 100+id))
	}
	for _, ch := range replies {
		w.gives(ch, 1)
	}
	w.atMost("loads at once", w.db.read(&w.db.peak), 3)
}

func TestStalledDatabaseGivesRefusalsThatAreNotCached(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithMaxLoads(1), corral.WithLoadTimeout(time.Hour))
	w.sees(l, 100, 1) // a load time to judge the stall by
	g := w.db.hold(t, 1)
	stuck := start(ctx, l, 1)
	g.await(t)
	for id := 2; id < 30; id++ {
		w.is(receive(t, start(ctx, l, id)).err, corral.ErrOverloaded)
		equal(w, "a key left by a refusal", w.exists(id), false)
	}
	equal(w, "refusals", l.Stats().Refusals, 28)
	equal(w, "the breaker", l.Stats().Breaker, corral.BreakerClosed)
	g.open()
	w.gives(stuck, 1)
	w.sees(l, 2, 1)
}

func TestLoadCapQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const places, callers = 1024, 1030
		limit := corral.NewLoadCap(1)
		done, err := limit.Admit(ctx, corral.LoadInfo{})
		if err != nil {
			t.Fatal(err)
		}
		defer done(nil)
		refusals := make(chan error, callers)
		for range callers {
			go func() {
				_, err := limit.Admit(t.Context(), corral.LoadInfo{})
				refusals <- err
			}()
		}
		synctest.Wait() // no time has passed, so nothing has stalled
		if len(refusals) != callers-places {
			t.Fatalf("%d loads were refused at once, want %d", len(refusals), callers-places)
		}
		if err := <-refusals; !errors.Is(err, corral.ErrOverloaded) {
			t.Fatalf("got %v, want a refusal", err)
		}
	})
}

func TestBreakerRestsAFailingDatabase(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance()
	w.db.failWith(errDown)
	for id := 1; id <= 10; id++ {
		equal(w, "the breaker", l.Stats().Breaker, corral.BreakerClosed)
		_, err := l.Get(ctx, id)
		w.is(err, errDown)
	}
	equal(w, "times that it opened", l.Stats().BreakerOpens, 1)
	began := time.Now()
	for id := 11; id <= 100; id++ {
		_, _ = l.Get(ctx, id)
	}
	w.atMost("loads while it rests", w.db.loadsOf(span(11, 100)...), int(time.Since(began).Seconds())+1)

	w.db.on(failFor(1)) // a key that always fails must not keep it open
	w.eventually("a load", func() bool {
		_, _ = l.Get(ctx, 1)
		_, err := l.Get(ctx, 200)
		return err == nil
	})
	equal(w, "the breaker", l.Stats().Breaker, corral.BreakerClosed)
	equal(w, "times that it closed", l.Stats().BreakerCloses, 1)
}

func TestBreakerCountsOnlyFailedLoads(t *testing.T) {
	w := simpleWorld(t)
	errLimited := errors.New("rate limited")
	refusing := true
	l := w.instance(corral.WithGuard(guardFunc(func(context.Context, corral.LoadInfo) (func(error), error) {
		if refusing {
			return nil, errLimited
		}
		return nil, nil
	})))
	for id := 1; id <= 20; id++ {
		_, err := l.Get(ctx, id)
		w.is(err, errLimited)
		w.is(err, corral.ErrOverloaded)
	}
	refusing = false
	for id := 5000; id < 5020; id++ {
		w.sees(l, id, 0)
	}
	w.db.failWith(context.Canceled)
	for id := 1; id <= 20; id++ {
		_, err := l.Get(ctx, id)
		w.is(err, context.Canceled)
	}
	w.db.on(failFor(50))
	for range 20 { // one key, failing again and again
		_, err := l.Get(ctx, 50)
		w.is(err, errDown)
		w.ok(l.Invalidate(ctx, 50))
	}
	equal(w, "times that it opened", l.Stats().BreakerOpens, 0)
	w.sees(l, 51, 1)
}

func TestFailingHotKeyIsPacedAcrossTheFleet(t *testing.T) {
	w := simpleWorld(t)
	instances := []*loader{w.instance(), w.instance(), w.instance(), w.instance()}
	w.db.failWith(errDown)
	began := time.Now()
	for time.Since(began) < time.Second {
		for _, l := range instances {
			if _, err := l.Get(ctx, 1); !errors.Is(err, errDown) {
				w.is(err, corral.ErrOverloaded)
			}
		}
	}
	w.atMost("loads", w.db.loadsOf(1), (len(instances)+1)*(1+int(time.Since(began).Seconds())/2)+4+int(time.Since(began).Seconds()))
	w.db.on(nil)
	w.ok(instances[0].Invalidate(ctx, 1))
	w.sees(instances[1], 1, 1)
}

func TestGuardsSeeEachLoadAndItsEnd(t *testing.T) {
	w := simpleWorld(t)
	type seen struct {
		keys       int
		background bool
		err        error
	}
	loads := make(chan seen, 10)
	l := w.instance(corral.WithBatch(w.db.many), corral.WithGuard(guardFunc(func(_ context.Context, load corral.LoadInfo) (func(error), error) {
		if load.Name != w.name || load.Keys == 5 {
			panic("in the guard")
		}
		return func(err error) { loads <- seen{load.Keys, load.Background, err} }, nil
	})))
	w.sees(l, 5000, 0)
	equal(w, "a missing row", receive(t, loads), seen{1, false, nil})
	w.ok(l.Warm(ctx, corral.KeysOf(1, 2, 3)))
	equal(w, "a warm-up", receive(t, loads), seen{3, true, nil})
	_, err := l.GetMany(ctx, span(11, 15))
	w.mentions(err, "in the guard")
	w.db.failWith(errDown)
	_, _ = l.Get(ctx, 4)
	equal(w, "a failure", receive(t, loads), seen{1, false, errDown})
}

func TestLoadGetsOnlyTheContextValuesAskedFor(t *testing.T) {
	w := simpleWorld(t)
	type name string
	var got []any
	w.db.on(func(ctx context.Context, _ []int) error {
		got = []any{ctx.Value(name("transaction")), ctx.Value(name("trace"))}
		return nil
	})
	saw := func(want ...any) {
		t.Helper()
		if !slices.Equal(got, want) {
			t.Fatalf("the load saw %v, want %v", got, want)
		}
	}
	request := context.WithValue(context.WithValue(ctx, name("transaction"), "tx"), name("trace"), "span")
	plain := w.instance()
	tracing := w.instance(corral.WithLoadContext(func(load, caller context.Context) context.Context {
		return context.WithValue(load, name("trace"), caller.Value(name("trace")))
	}))
	w.gives(start(request, plain, 1), 1)
	saw(nil, nil)
	w.gives(start(request, tracing, 2), 1)
	saw(nil, "span")
	w.ok(tracing.Warm(request, corral.KeysOf(3)))
	saw(nil, nil)

	w.db.write(1) // not committed, as far as the cache knows
	w.gives(start(corral.Bypass(request), plain, 1), 2)
	saw("tx", "span")
	w.sees(plain, 1, 1)
	w.gives(start(corral.Bypass(request), plain, 4), 1)
	equal(w, "cached under Bypass", w.exists(4), false)
}

func TestBreakerClosesForLoadsThatNest(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance()
	w.db.failWith(errDown)
	for id := 1; id <= 10; id++ {
		_, _ = l.Get(ctx, id)
	}
	w.db.on(func(ctx context.Context, ids []int) (err error) {
		if ids[0] == 20 {
			_, err = l.Get(ctx, 21)
		}
		return err
	})
	w.eventually("a load", func() bool { _, err := l.Get(ctx, 20); return err == nil })
	equal(w, "the breaker", l.Stats().Breaker, corral.BreakerClosed)
}

func TestReaderDoesNotQueueBehindBackgroundWork(t *testing.T) {
	w := simpleWorld(t)
	l, g := w.instance(corral.WithMaxLoads(2), corral.WithLoadTimeout(time.Hour)), w.db.hold(t, 1)
	done := make(chan error, 2)
	go func() { done <- l.Warm(ctx, corral.KeysOf(1)) }()
	g.await(t)
	go func() { done <- l.Warm(ctx, corral.KeysOf(2)) }()
	w.eventually("the second warm-up's lease", func() bool { return w.exists(2) })
	w.gives(start(ctx, l, 2), 1)
	g.open()
	w.ok(errors.Join(receive(t, done), receive(t, done)))
	equal(w, "loads", w.db.loadsOf(2), 1)
}
