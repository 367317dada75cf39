package corralbinlog_test

import (
	"context"
	"fmt"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/corralbinlog"
	"github.com/corral/corral/internal/testenv"
)

// Each benchmark has a fixed size: run it with -benchtime 1x. Nothing in them calls Invalidate.

// benchWorld has a table of that many digits' worth of rows, and a Loader of their versions.
func benchWorld(b *testing.B, digits int) (*world, *corral.Loader[int, int], corralbinlog.Rule) {
	w := newWorld(b, testenv.DefaultMySQL(b))
	w.db.SetMaxIdleConns(64)
	w.exec("INSERT INTO others SELECT n, 0 FROM " + numbers(digits))
	versions, err := corral.New(w.rdb, "version", func(ctx context.Context, id int) (n int, err error) {
		err = w.db.QueryRowContext(ctx, "SELECT n FROM others WHERE id = ?", id).Scan(&n)
		return n, err
	}, corral.WithTTL(time.Hour))
	must(b, err)
	b.Cleanup(func() { versions.Close() })
	return w, versions, corralbinlog.Keys("others", versions, "id")
}

func mustNotClear(b *testing.B, f *corralbinlog.Follower) {
	for cause, count := range f.Stats().Clears {
		if count > 0 && cause != "no_position" {
			b.Fatalf("%d clears for %s", count, cause)
		}
	}
}

// BenchmarkCommitToFreshRead writes 1,000 rows a second. For every fifth, whose old version is cached,
// it times from the commit's return to the first Get that has the new version.
func BenchmarkCommitToFreshRead(b *testing.B) {
	const writes, rows, sampleEvery = 10_000, 1000, 5
	w, versions, rule := benchWorld(b, 3)
	f := w.follow(rule)
	var mu sync.Mutex
	var delays []time.Duration
	read := func(id int) int {
		version, err := versions.Get(ctx, id)
		if err != nil {
			b.Error(err)
		}
		return version
	}
	write := func(id int) {
		sampled, old := id%sampleEvery == 0, 0
		if sampled {
			old = read(id)
		}
		if _, err := w.db.Exec("UPDATE others SET n = n + 1 WHERE id = ?", id); err != nil {
			b.Error(err)
		}
		if !sampled {
			return
		}
		committed := time.Now()
		for read(id) == old && time.Since(committed) < patience {
			time.Sleep(200 * time.Microsecond)
		}
		mu.Lock()
		defer mu.Unlock()
		delays = append(delays, time.Since(committed))
	}
	for b.Loop() {
		var running sync.WaitGroup
		slots, start := make(chan struct{}, 50), time.Now()
		for i := range writes {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Millisecond)))
			slots <- struct{}{}
			running.Go(func() {
				write(i % rows)
				<-slots
			})
		}
		running.Wait()
	}
	mustNotClear(b, f)
	slices.Sort(delays)
	b.ReportMetric(float64(b.N*writes)/b.Elapsed().Seconds(), "writes/s")
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(delays[len(delays)*99/100].Seconds()*1000, "p99-ms")
}

// BenchmarkRowChanges times a follower that replays a million updates, in transactions of 1,000, and
// invalidates each row's key. They are written first, or the database would set the pace.
func BenchmarkRowChanges(b *testing.B) {
	const changes, perTransaction = 1_000_000, 1000
	w, _, rule := benchWorld(b, 6)
	f := w.follow(rule)
	for b.Loop() {
		b.StopTimer()
		f.Close()
		for from := 0; from < changes; from += perTransaction {
			w.exec(fmt.Sprintf("UPDATE others SET n = n + 1 WHERE id >= %d AND id < %d", from, from+perTransaction))
		}
		b.StartTimer()
		f = w.join(rule)
		w.settle(f)
		mustNotClear(b, f)
		if got := f.Stats().Invalidations; got < changes {
			b.Fatalf("%d keys were invalidated", got)
		}
	}
	b.ReportMetric(float64(b.N*changes)/b.Elapsed().Seconds(), "rows/s")
}

// BenchmarkHugeTransaction reports the most that the heap grows, garbage included, while one
// transaction inserts 5 million rows and the follower deals with it.
func BenchmarkHugeTransaction(b *testing.B) {
	w, _, rule := benchWorld(b, 1)
	f := w.follow(rule)
	heap := func() uint64 {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	runtime.GC()
	before, peak := heap(), uint64(0)
	sampling, stop := context.WithCancel(ctx)
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for ; sampling.Err() == nil; time.Sleep(time.Millisecond) {
			peak = max(peak, heap())
		}
	})
	millions := 0
	for b.Loop() {
		conn := w.session("BEGIN")
		for range 5 {
			millions++
			w.execOn(conn, fmt.Sprintf("INSERT INTO others SELECT %d * 1000000 + n, 0 FROM %s ORDER BY n", millions, numbers(6)))
		}
		w.execOn(conn, "COMMIT")
		w.settle(f)
	}
	stop()
	sampler.Wait()
	if clears := f.Stats().Clears; clears["too_large"] != uint64(b.N) {
		b.Fatalf("clears: %v", clears)
	}
	b.ReportMetric(float64(peak-before)/1e6, "heap-MB")
}
