package corral_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
)

func TestTransactionDeliversAtItsEnd(t *testing.T) {
	w := simpleWorld(t)
	tagged := corral.WithTags[row](byParity)
	l, other, cleared := w.instance(tagged), w.instance(tagged, corral.WithLocal(10)), open(t, w.admin, "cleared", w.db.one)
	w.findsAll(other, []int{1, 2, 3})
	w.sees(cleared, 3, 1)
	request, cancel := context.WithCancel(ctx)
	var inside context.Context
	w.ok(corral.Transaction(request, func(ctx context.Context) error {
		inside = ctx
		w.ok(corral.Transaction(ctx, func(ctx context.Context) error { return l.Invalidate(ctx, 1) })) // as in a hook, before the commit
		w.ok(errors.Join(l.InvalidateTags(ctx, "parity:0"), cleared.Clear(ctx)))
		w.sees(other, 1, 1) // and cached again, had the invalidation gone out
		equal(w, "invalidations so far", l.Stats().Invalidations, 0)

		w.db.write(1, 2, 3, 4)
		w.gives(start(ctx, l, 1), 2)
		w.gives(start(ctx, l, 4), 2)
		equal(w, "a read in the transaction was cached", w.exists(4), false)
		cancel()
		return nil
	}))
	w.sees(other, 1, 2)
	w.sees(other, 2, 2)
	w.sees(other, 3, 1)
	w.sees(cleared, 3, 2)
	equal(w, "a full TTL after a commit", w.ttl(1) > time.Minute, true)

	later := context.WithoutCancel(inside)
	w.db.write(1)
	w.ok(l.Invalidate(later, 1))
	w.sees(other, 1, 3)
	_, info, _ := l.GetInfo(later, 1)
	equal(w, "source on its context afterwards", info.Source, corral.FromRedis)
}

func TestACommitThatLandsAfterItsError(t *testing.T) {
	for name, ending := range map[string]func(context.Context) error{
		"an error": func(context.Context) error { return errDown },
		"a panic":  func(context.Context) error { panic("in the transaction") },
		"Goexit":   func(context.Context) error { runtime.Goexit(); return nil },
		"an inner error": func(ctx context.Context) error {
			_ = corral.Transaction(ctx, func(context.Context) error { return errDown })
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := simpleWorld(t)
			l := w.instance()
			pages := w.over(w.connect(), "pages", w.joining(l))
			w.sees(l, 1, 1)
			w.sees(pages, 1, 1)
			var transaction sync.WaitGroup
			var panicked any
			transaction.Go(func() {
				defer func() { panicked = recover() }()
				_ = corral.Transaction(ctx, func(ctx context.Context) error { return errors.Join(l.Invalidate(ctx, 1), ending(ctx)) })
			})
			transaction.Wait()
			equal(w, "the panic went on", panicked != nil, name == "a panic")

			for key, reader := range map[string]*loader{w.key(1): l, "corral:" + w.name + "pages:{}:1": pages} {
				equal(w, "source", w.sees(reader, 1, 1).Source, corral.FromLoad) // the commit is still on its way
				left := w.admin.PTTL(ctx, key).Val()
				equal(w, "the old row ends with the hold", left <= 5001*time.Millisecond, true)
			}
		})
	}
}

func TestTransactionReturnsBothErrors(t *testing.T) {
	w, server := realWorld(t)
	l, proxy := w.proxied(server)
	other := w.instance()
	w.sees(other, 1, 1)
	proxy.Cut()
	err := corral.Transaction(ctx, func(ctx context.Context) error {
		w.ok(l.Invalidate(ctx, 1))
		return errDown
	})
	w.is(err, errDown)
	w.is(err, corral.ErrPending)
	proxy.Restore()
	w.eventually("the replay, with its hold", func() bool { return w.admin.StrLen(ctx, w.key(1)).Val() == 35 })
}

func TestAHugeTransactionBecomesAClear(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance()
	w.sees(l, 1, 1)
	w.db.write(1)
	w.ok(corral.Transaction(ctx, func(ctx context.Context) error {
		return errors.Join(l.Invalidate(ctx, span(1, 100_001)...), l.Invalidate(ctx, 2))
	}))
	equal(w, "invalidations", l.Stats().Invalidations, 1)
	w.sees(l, 1, 2)
}

func TestPeek(t *testing.T) {
	w, server := realWorld(t)
	due := corral.Settings(corral.WithTTL(time.Hour), corral.WithEarlyRefresh(0.9999999))
	l, local, writer := w.instance(due, usualTimeout), w.instance(corral.WithLocal(10)), w.instance()
	peeks := func(l *loader, id, version int, want error) {
		t.Helper()
		r, ok, err := l.Peek(ctx, id)
		if r.Version != version || ok != (version > 0) || !errors.Is(err, want) {
			t.Fatalf("row %d: got version %d, %t, %v", id, r.Version, ok, err)
		}
		if ok {
			r.Labels[0] = "changed"
		}
	}
	g := w.db.hold(t, 1)
	loading := start(ctx, writer, 1)
	g.await(t)
	peeks(l, 1, 0, nil)
	g.open()
	w.gives(loading, 1)
	w.sees(writer, 5000, 0)
	w.settlesOn(corral.FromLocal, local, 1, 1)
	for _, reader := range []*loader{l, local} {
		peeks(reader, 1, 1, nil)
		peeks(reader, 2, 0, nil)
		peeks(reader, 5000, 0, corral.ErrNotFound)
	}
	r, _ := local.Get(ctx, 1)
	equal(w, "the tier's value", r.Labels[0], "as loaded")
	w.ok(writer.Invalidate(ctx, 1))
	peeks(local, 1, 0, nil)
	equal(w, "loads", w.db.loadsOf(1, 2, 5000), 2)

	server.Kill()
	_, ok, err := l.Peek(ctx, 1)
	equal(w, "a value without Redis", ok, false)
	w.mentions(err, "reading Redis")
}
