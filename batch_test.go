package corral_test

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
)

func keyErrors(w *world, err error) corral.KeyErrors[int] {
	w.Helper()
	failed, ok := errors.AsType[corral.KeyErrors[int]](err)
	if !ok {
		w.Fatalf("got the error %v, want KeyErrors", err)
	}
	return failed
}

func failFor(bad int) func(context.Context, []int) error {
	return func(_ context.Context, ids []int) error {
		if slices.Contains(ids, bad) {
			return errDown
		}
		return nil
	}
}

func TestOnlyMissesReachTheDatabaseInBoundedChunks(t *testing.T) {
	t.Parallel()
	w := newWorld(t, at(redisFor(t)))
	w.db.write(span(1001, 20_000)...)
	l := w.instance(corral.WithBatch(w.db.many))
	w.findsAll(l, span(1, 100))
	rows, err := l.GetMany(ctx, slices.Concat(span(1, 20_000), span(50, 150)))
	w.ok(err)
	equal(w, "rows", len(rows), 20_000)
	equal(w, "loads", w.db.loadsOf(span(1, 20_000)...), 20_000)
	w.atMost("queries", len(w.db.allBatches()), 225)
	w.atMost("queries at once", w.db.read(&w.db.peak), 4)
	for _, batch := range w.db.allBatches() {
		w.atMost("keys in a query", len(batch), 100)
	}
	w.ok(l.Invalidate(ctx, span(1, 20_000)...))
	equal(w, "the last key is there", w.exists(20_000), false)
}

func TestPartialFailure(t *testing.T) {
	for name, batched := range map[string]bool{"with a batch function": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			w := simpleWorld(t)
			if batched {
				w.base = append(w.base, corral.WithBatch(w.db.many))
			}
			w.db.on(failFor(7))
			rows, err := w.instance().GetMany(ctx, append(span(1, 60), 5000))
			equal(w, "rows", len(rows), 59)
			equal(w, "failed keys", len(keyErrors(w, err)), 1)
			w.is(keyErrors(w, err)[7], errDown)
			w.is(err, errDown)
			equal(w, "taken for a missing row", errors.Is(err, corral.ErrNotFound), false)
		})
	}
}

func TestFailedBatchCachesNoNulls(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithBatch(w.db.many))
	w.db.failWith(errDown)
	_, err := l.GetMany(ctx, span(1, 100))
	equal(w, "failed keys", len(keyErrors(w, err)), 100)
	w.atMost("queries", len(w.db.allBatches()), 15)
	equal(w, "the breaker after one failed batch", l.Stats().Breaker, corral.BreakerClosed)
	w.db.on(nil)
	w.findsAll(l, span(1, 100))
}

func TestBatchThatStopsQuietlyAtItsDeadlineCachesNoNulls(t *testing.T) {
	w := simpleWorld(t)
	quitter := w.instance(corral.WithLoadTimeout(20*time.Millisecond), corral.WithBatch(func(ctx context.Context, _ []int) (map[int]row, error) {
		<-ctx.Done()
		return nil, nil
	}))
	_, err := quitter.GetMany(ctx, span(1, 3))
	equal(w, "failed keys", len(keyErrors(w, err)), 3)
	w.findsAll(w.instance(), span(1, 3))
}

func TestBatchThatCannotProveAbsenceIsFollowedBySingleLoads(t *testing.T) {
	for name, batch := range map[string]func(context.Context, []string) (map[string]string, error){
		"another spelling": func(context.Context, []string) (map[string]string, error) {
			return map[string]string{"ABC": "ABC", "XYZ": "XYZ"}, nil
		},
		"not found": func(context.Context, []string) (map[string]string, error) { return nil, sql.ErrNoRows },
	} {
		t.Run(name, func(t *testing.T) {
			w := simpleWorld(t)
			l := open(t, w.admin, w.name, func(_ context.Context, key string) (string, error) {
				if key == "none" {
					return "", sql.ErrNoRows
				}
				return strings.ToUpper(key), nil
			}, corral.WithBatch(batch))
			for _, context := range []context.Context{corral.Bypass(ctx), ctx, ctx} {
				rows, err := l.GetMany(context, []string{"abc", "XYZ", "none"})
				w.ok(err)
				equal(w, "rows", len(rows), 2)
				equal(w, "row", rows["abc"], "ABC")
			}
		})
	}
}

func TestSingleMissesAreMergedAndABadKeyFailsAlone(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithBatch(w.db.many))
	w.sees(l, 500, 1)
	equal(w, "batches for a lone miss", len(w.db.allBatches()), 0)

	g := w.db.hold(t, 1)
	first := start(ctx, l, 501)
	g.await(t)
	w.db.on(failFor(7))
	var replies []<-chan reply
	for id := 1; id <= 100; id++ {
		replies = append(replies, start(ctx, l, id))
	}
	for i, ch := range replies { // while the first query is still held
		if i+1 == 7 {
			w.is(receive(t, ch).err, errDown)
		} else {
			w.gives(ch, 1)
		}
	}
	g.open()
	w.gives(first, 1)
	w.atMost("queries", int(l.Stats().Loads), 50)
}

func TestDueRefreshesAreMerged(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithBatch(w.db.many), corral.WithTTL(time.Hour), corral.WithEarlyRefresh(0.9999999))
	w.ok(l.Warm(ctx, corral.KeysOf(span(1, 300)...)))
	time.Sleep(2 * time.Millisecond)
	for id := 1; id <= 300; id++ {
		w.sees(l, id, 1)
	}
	w.eventually("every key reloaded", func() bool { return w.db.loadsOf(span(1, 300)...) == 600 })
	w.atMost("queries", len(w.db.allBatches()), 30)
}

func TestGetManyCutShortReturnsWhatItHas(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance()
	w.sees(l, 1, 1)
	request, cancel := context.WithCancel(ctx)
	w.db.on(func(ctx context.Context, _ []int) error { cancel(); <-ctx.Done(); return nil })
	rows, err := l.GetMany(request, []int{1, 2})
	equal(w, "rows", len(rows), 1)
	w.is(keyErrors(w, err)[2], context.Canceled)
}

func TestWarmReportsProgressAndFailures(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithMaxLoads(8))
	w.db.on(func(ctx context.Context, ids []int) error {
		time.Sleep(time.Millisecond)
		return failFor(950)(ctx, ids)
	})
	var last corral.Progress
	err := l.Warm(corral.ReportProgress(ctx, func(p corral.Progress) { last = p }), corral.KeysOf(span(901, 1010)...))
	equal(w, "failed keys", len(keyErrors(w, err)), 1)
	w.is(keyErrors(w, err)[950], errDown)
	equal(w, "progress", last, corral.Progress{Done: 110, Missing: 10, Failed: 1})
	w.atMost("loads at once, under a cap of 8", w.db.read(&w.db.peak), 4)
}

func TestWarmLeavesRoomForLiveTraffic(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithMaxLoads(4))
	g, done := w.db.hold(t, 2), make(chan error, 3)
	for i := range 3 {
		go func() { done <- l.Warm(ctx, corral.KeysOf(span(20*i+1, 20*i+20)...)) }()
	}
	g.await(t)
	g.await(t)
	w.sees(l, 999, 1)
	equal(w, "loads while the warm-ups have their half", w.db.loadsOf(span(1, 999)...), 3)
	g.open()
	for range 3 {
		w.ok(receive(t, done))
	}
}

func TestWarmStops(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithBatch(w.db.many))
	endless := func(atKey func(int) error) corral.Keys[int] {
		return func(context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				for id := 1; yield(id, atKey(id)); id++ {
					continue
				}
			}
		}
	}
	request, cancel := context.WithCancel(ctx)
	w.is(l.Warm(request, endless(func(id int) error {
		if id == 500 {
			cancel()
		}
		return nil
	})), context.Canceled)
	w.is(l.Warm(ctx, endless(func(id int) error { return failFor(500)(ctx, []int{id}) })), errDown)
	w.mentions(l.Refresh(ctx, endless(func(int) error { panic("in the list") })), "in the list")
	w.mentions(l.Warm(ctx, nil), "nil")
}

func TestTagsAndClearSurviveEviction(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithTags[row](byParity))
	w.findsAll(l, []int{1, 2})
	w.db.write(1, 2)
	w.ok(l.InvalidateTags(ctx, "parity:1"))
	w.sees(l, 1, 2)
	w.sees(l, 2, 1) // another tag

	for version, generation := range []string{":parity:0", ""} {
		equal(w, "keys evicted", w.admin.Del(ctx, "corral:{"+w.name+"#0}:generation"+generation).Val(), 1)
		w.sees(l, 4, 1) // makes a new generation, which the old entries must not match
		w.sees(l, 2, version+2)
		w.db.write(2)
	}
	w.mentions(l.InvalidateTags(ctx, strings.Repeat("t", 5000), "parity:0"), "limit")
	w.sees(l, 2, 4)
}
