package corral_test

import (
	"context"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// These measure what has no peer. The comparison with other caches is in bench/.

func anyRow(_ context.Context, id int) (row, error) { return row{id, 1, []string{"as loaded"}}, nil }

func anyRows(ctx context.Context, ids []int) (map[int]row, error) {
	rows := make(map[int]row, len(ids))
	for _, id := range ids {
		rows[id], _ = anyRow(ctx, id)
	}
	return rows, nil
}

func upTo(n int) corral.Keys[int] {
	return func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for id := range n {
				if !yield(id, nil) {
					return
				}
			}
		}
	}
}

func must(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}

// reportMedian times each call of op.
func reportMedian(b *testing.B, op func() error) {
	var times []time.Duration
	for b.Loop() {
		began := time.Now()
		must(b, op())
		times = append(times, time.Since(began))
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2].Microseconds()), "median-µs")
}

func heapInUse() float64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / 1e6
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the second empties pools
	return heapInUse()
}

func awaitFilter(l *loader) {
	for !l.Stats().BloomReady {
		time.Sleep(time.Millisecond)
	}
}

func BenchmarkInvalidate(b *testing.B) {
	for _, members := range []int{0, 8, 100} {
		b.Run(fmt.Sprint("members=", members), func(b *testing.B) {
			server := testenv.Redis(b)
			for range members {
				open(b, server.Client(b), "bench", anyRow, corral.WithLocal(100))
			}
			writer := open(b, server.Client(b), "bench", anyRow)
			reportMedian(b, func() error { return writer.Invalidate(ctx, 1) })
		})
	}
}

func BenchmarkClear(b *testing.B) {
	for _, keys := range []int{100, 1_000_000} {
		b.Run(fmt.Sprint("keys=", keys), func(b *testing.B) {
			l := open(b, testenv.Redis(b).Client(b), "bench", anyRow, corral.WithBatch(anyRows))
			must(b, l.Warm(ctx, upTo(keys)))
			first := time.Now()
			must(b, l.Clear(ctx))
			took := time.Since(first)
			reportMedian(b, func() error { return l.Clear(ctx) })
			b.ReportMetric(float64(took.Microseconds()), "first-µs")
		})
	}
}

func BenchmarkWarm(b *testing.B) {
	for _, keys := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint("keys=", keys), func(b *testing.B) {
			rdb := testenv.Redis(b).Client(b)
			l := open(b, rdb, "bench", anyRow, corral.WithBatch(anyRows))
			before, peak := liveHeap(), 0.0
			watched := corral.ReportProgress(ctx, func(p corral.Progress) {
				if p.Done%5000 == 0 {
					peak = max(peak, heapInUse())
				}
			})
			for b.Loop() {
				must(b, l.Warm(watched, upTo(keys)))
				b.StopTimer()
				must(b, rdb.FlushAll(ctx).Err())
				b.StartTimer()
			}
			b.ReportMetric(peak-before, "peak-heap-growth-MB")
		})
	}
}

func BenchmarkBloomOfTenMillionKeys(b *testing.B) {
	const keys = 10_000_000
	server := testenv.Redis(b)
	noRow := func(context.Context, int) (row, error) { return row{}, corral.ErrNotFound } // only absent keys are read
	join := func(rdb *redis.Client) (l *loader, megabytes float64, took time.Duration) {
		before, began := liveHeap(), time.Now()
		l = open(b, rdb, "bench", noRow, corral.WithBloom[row](keys, upTo(keys)))
		awaitFilter(l)
		took = time.Since(began)
		time.Sleep(time.Second) // for the upload
		return l, liveHeap() - before, took
	}
	_, scannerMB, scan := join(server.Client(b))
	l, otherMB, fetch := join(server.Client(b))

	// Without the false positives, which would go to Redis.
	var absent []int
	for id := keys; len(absent) < 1<<18; id++ {
		if _, info, _ := l.GetInfo(ctx, id); info.Source == corral.FromFilter {
			absent = append(absent, id)
		}
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		_, _ = l.Get(ctx, absent[i%len(absent)])
	}
	b.ReportMetric(max(scannerMB, otherMB), "MB/instance")
	b.ReportMetric(scan.Seconds(), "scan-s")
	b.ReportMetric(fetch.Seconds(), "fetch-s")
}
