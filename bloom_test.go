package corral_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
)

var noProbes = corral.BloomProbeEvery(0)

func (w *world) bloom(options ...corral.BloomOption) option {
	return corral.WithBloom[row](10_000, w.db.ids, append([]corral.BloomOption{noProbes}, options...)...)
}

func (w *world) filterReady(instances ...*loader) {
	w.Helper()
	for _, l := range instances {
		w.eventually("the filter", func() bool { return l.Stats().BloomReady })
	}
}

func (w *world) findsAll(l *loader, ids []int) {
	w.Helper()
	rows, err := l.GetMany(ctx, ids)
	w.ok(err)
	equal(w, "rows found", len(rows), len(ids))
	l.AwaitFills(ids...)
}

// passed returns how many of ids the filter lets through.
func (w *world) passed(l *loader, ids []int) (n int) {
	w.Helper()
	w.eventually("a run with the filter in force", func() bool {
		before := l.Stats()
		_, err := l.GetMany(ctx, ids)
		w.ok(err)
		n = len(ids) - int(l.Stats().BloomRejections-before.BloomRejections)
		return before.BloomReady && l.Stats().BloomReady
	})
	return n
}

func TestRejectionsTouchNeitherRedisNorTheDatabase(t *testing.T) {
	w := simpleWorld(t)
	l, commands := w.spiedInstance(w.bloom(), corral.WithKeyCheck[row](func(id int) bool { return 100/id != 0 || id > 0 }))
	w.filterReady(l)
	for _, id := range []int{-500, 5000} {
		equal(w, "source", w.sees(l, id, 0).Source, corral.FromFilter)
		equal(w, "commands", commands.count(w.key(id)), 0)
		equal(w, "loads", w.db.loadsOf(id), 0)
	}
	_, err := l.Get(ctx, 0)
	w.mentions(err, "divide by zero")
	equal(w, "a panic taken for a missing row", errors.Is(err, corral.ErrNotFound), false)
}

func TestFalsePositiveRate(t *testing.T) {
	w := simpleWorld(t)
	usual := w.instance(corral.WithBloom[row](1000, w.db.ids, noProbes), corral.WithBatch(w.db.many))
	w.atMost("absent keys let through, of 50,000", w.passed(usual, span(10_001, 60_000)), 100)

	w.name += ":loose"
	loose := w.instance(corral.WithBloom[row](1000, w.db.ids, noProbes, corral.BloomFalsePositives(0.1)), corral.WithBatch(w.db.many))
	if n := w.passed(loose, span(10_001, 12_000)); n < 120 || n > 300 {
		t.Fatalf("%d of 2,000 absent keys were let through, want about 200", n)
	}
}

func TestOneInstanceScansAndNewDoesNotWait(t *testing.T) {
	w := simpleWorld(t)
	mayScan := make(chan struct{})
	slow := corral.WithBloom[row](400_000, func(ctx context.Context) iter.Seq2[int, error] {
		<-mayScan
		return w.db.ids(ctx)
	}, noProbes)
	a, b := w.instance(slow), w.instance(slow)
	equal(w, "source before the scan", w.sees(a, 5000, 0).Source, corral.FromLoad)
	close(mayScan)
	w.filterReady(a, b)
	w.ok(a.Close())
	w.ok(b.Close())

	w.db.write(6000)
	w.ok(w.instance().Invalidate(ctx, 6000)) // by an instance with no filter, while none runs
	restarted := w.instance(slow)
	w.filterReady(restarted)
	w.sees(restarted, 6000, 1)
	equal(w, "scans", w.db.read(&w.db.scans), 1)
	pieces := w.admin.Keys(ctx, "corral:{"+w.name+"}:bloom:*:*").Val()
	equal(w, "pieces", len(pieces), 3)
	for _, piece := range pieces {
		w.atMost("bytes in a piece", int(w.admin.StrLen(ctx, piece).Val()), 256<<10)
	}
}

func TestLosingAnyRedisKeyHidesNoRow(t *testing.T) {
	for _, lost := range []string{"}:bloom", "}:bloom:log", "}:bloom:*:0", "}:roster", "#0}:generation"} {
		t.Run(lost, func(t *testing.T) {
			w := simpleWorld(t)
			a := w.instance(w.bloom())
			w.snapshotStored()
			w.db.write(5000)
			w.ok(a.Invalidate(ctx, 5000))
			equal(w, "keys lost", w.admin.Del(ctx, w.admin.Keys(ctx, "corral:{"+w.name+lost).Val()...).Val(), 1)
			w.db.write(5001)
			w.ok(w.instance().Invalidate(ctx, 5001))

			b := w.instance(w.bloom())
			for _, l := range []*loader{a, b} {
				w.findsAll(l, []int{1, 1000, 5000, 5001})
				w.settlesOn(corral.FromFilter, l, 7000, 0)
				w.findsAll(l, []int{1, 1000, 5000, 5001})
			}
		})
	}
}

func TestRebuildsUnderTrafficHideNoRow(t *testing.T) {
	w := simpleWorld(t)
	// The scan is slow, so that rows are inserted behind it.
	rebuilding := corral.WithBloom[row](100, func(ctx context.Context) iter.Seq2[int, error] {
		defer time.Sleep(50 * time.Millisecond)
		return w.db.ids(ctx)
	}, noProbes, corral.BloomRebuildEvery(time.Millisecond))
	writer, a, b := w.instance(), w.instance(rebuilding), w.instance(rebuilding)
	last := 1000
	w.eventually("four builds", func() bool {
		last++
		w.db.write(last)
		w.ok(writer.Invalidate(ctx, last))
		for _, l := range []*loader{a, b} {
			w.findsAll(l, []int{1, 1000 + (last-1000)/2, last})
		}
		return a.Stats().BloomBuilds+b.Stats().BloomBuilds >= 4
	})
	w.findsAll(a, span(1001, last))
	w.findsAll(b, span(1001, last))
}

func TestFilterGrowsWhenItFills(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithBloom[row](1000, w.db.ids, noProbes), corral.WithBatch(w.db.many))
	w.filterReady(l)
	w.db.write(span(1001, 2500)...)
	w.ok(l.Invalidate(ctx, span(1001, 2500)...))
	w.eventually("a larger filter", func() bool { return l.Stats().BloomBuilds >= 2 })
	w.atMost("absent keys let through, of 5,000", w.passed(l, span(10_001, 15_000)), 25)
	w.findsAll(l, span(2400, 2500))
}

func TestFailedScanLeavesTheOldFilter(t *testing.T) {
	w := simpleWorld(t)
	var scans atomic.Int64
	l := w.instance(corral.WithBloom[row](1000, func(ctx context.Context) iter.Seq2[int, error] {
		switch scans.Add(1) {
		case 1:
			return w.db.ids(ctx)
		case 2:
			return func(yield func(int, error) bool) { _ = yield(1, nil) && yield(0, errDown) }
		}
		panic("in the scan")
	}, noProbes, corral.BloomRebuildEvery(time.Millisecond)))
	w.eventually("two failed scans", func() bool { return scans.Load() >= 3 })
	w.findsAll(l, span(1, 50))
	w.settlesOn(corral.FromFilter, l, 5000, 0)
	equal(w, "logged", strings.Contains(w.logs.String(), errDown.Error()), true)
}

func TestRowsInsertedBehindItsBackAreFound(t *testing.T) {
	w := simpleWorld(t)
	probing := w.instance(w.bloom(corral.BloomProbeEvery(20 * time.Millisecond)))
	other := w.instance(w.bloom())
	w.filterReady(probing, other)

	w.db.write(6000, 6001)
	w.eventuallySees(probing, 6000, 1)
	w.eventuallySees(other, 6000, 1)
	w.eventuallySees(other, 6001, 1)
	w.eventually("a second scan", func() bool { return w.db.read(&w.db.scans) == 2 })
	equal(w, "logged", strings.Contains(w.logs.String(), "without telling corral"), true)
}

func TestClearAndWarmReachTheFilter(t *testing.T) {
	w := simpleWorld(t)
	job, reader := w.instance(), w.instance(w.bloom())
	w.filterReady(reader)
	w.db.write(5000, 5001, 5002, 5003)
	w.ok(job.Warm(ctx, corral.KeysOf(5000)))
	w.ok(reader.Warm(ctx, corral.KeysOf(5001)))
	w.ok(job.Refresh(ctx, corral.KeysOf(5002)))
	w.findsAll(reader, []int{5000, 5001, 5002})
	w.settlesOn(corral.FromFilter, reader, 7000, 0)

	w.ok(job.Clear(ctx))
	w.sees(reader, 5003, 1)
	w.settlesOn(corral.FromFilter, reader, 7000, 0)
	w.sees(reader, 5003, 1)
}

func TestOutrunLogCostsARestartAScan(t *testing.T) {
	w, _ := realWorld(t)
	a := w.instance(w.bloom())
	w.snapshotStored()
	w.ok(a.Close())
	writer, log := w.instance(), "corral:{"+w.name+"}:bloom:log"
	w.db.write(5000)
	w.ok(writer.Invalidate(ctx, 5000))
	w.ok(w.admin.Append(ctx, log, string(slices.Repeat([]byte{1}, 4<<20))).Err()) // half a million more writes
	w.ok(writer.Invalidate(ctx, 1))
	w.atMost("bytes in the log", int(w.admin.StrLen(ctx, log).Val()), 3<<20)

	b := w.instance(w.bloom())
	w.filterReady(b)
	w.sees(b, 5000, 1)
	equal(w, "scans", w.db.read(&w.db.scans), 2)
}

func TestInvalidatedTagPassesTheFilter(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(w.bloom(), corral.WithTags[row](byParity))
	w.filterReady(l)
	w.db.write(5001)
	w.ok(w.instance().InvalidateTags(ctx, "parity:1"))
	w.sees(l, 5001, 1)
	w.settlesOn(corral.FromFilter, l, 5002, 0)
}

func TestNobodyWaitsForAProbe(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(w.bloom(corral.BloomProbeEvery(time.Millisecond)))
	w.filterReady(l)
	g := w.db.hold(t, 1)
	w.eventually("a probe at the database", func() bool {
		equal(w, "source", w.sees(l, 5000, 0).Source, corral.FromFilter)
		return len(g.arrived) > 0
	})
}
