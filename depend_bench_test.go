package corral_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// Only the first Invalidate finds the dependents valid, so its time is reported too.
func BenchmarkInvalidateWithDependents(b *testing.B) {
	for _, dependents := range []int{1, 1_000_000} {
		b.Run(fmt.Sprint(dependents), func(b *testing.B) {
			rdb := testenv.Redis(b).Client(b)
			rows := open(b, rdb, "rows", anyRow)
			pages := open(b, rdb, "pages", anyRow, corral.WithTTL(time.Hour), corral.WithBatchSize(1000),
				corral.WithBatch(func(ctx context.Context, ids []int) (map[int]row, error) {
					corral.DependsOn(ctx, rows, 1)
					return anyRows(ctx, ids)
				}))
			wantCached := func(want bool) {
				for _, id := range []int{0, dependents / 2, dependents - 1} {
					if _, cached, err := pages.Peek(ctx, id); err != nil || cached != want {
						b.Fatalf("page %d: cached is %v, with the error %v", id, cached, err)
					}
				}
			}
			must(b, rows.Invalidate(ctx, 2)) // a client's first write takes longer
			must(b, pages.Warm(ctx, upTo(dependents)))
			wantCached(true)
			began := time.Now()
			must(b, rows.Invalidate(ctx, 1))
			first := time.Since(began)
			wantCached(false)
			reportMedian(b, func() error { return rows.Invalidate(ctx, 1) })
			b.ReportMetric(float64(first.Microseconds()), "first-µs")
		})
	}
}

func BenchmarkHitWithDependencies(b *testing.B) {
	for _, source := range []corral.Source{corral.FromLocal, corral.FromRedis} {
		for _, dependencies := range []int{0, 1, 1000} {
			b.Run(fmt.Sprint(source, "/", dependencies), func(b *testing.B) {
				rdb, tier := testenv.Redis(b).Client(b), corral.Settings()
				if source == corral.FromLocal {
					tier = corral.WithLocal(100)
				}
				rows := open(b, rdb, "rows", anyRow)
				pages := open(b, rdb, "pages", func(ctx context.Context, id int) (row, error) {
					corral.DependsOn(ctx, rows, span(1, dependencies)...)
					return anyRow(ctx, id)
				}, tier)
				hits := func() bool {
					_, info, err := pages.GetInfo(ctx, 1)
					must(b, err)
					return info.Source == source
				}
				for !hits() {
					time.Sleep(time.Millisecond)
				}
				must(b, rows.Invalidate(ctx, 0)) // with a log that has not moved, no dependency is looked at
				b.ReportAllocs()
				others := 0
				for b.Loop() {
					if !hits() {
						others++
					}
				}
				b.ReportMetric(float64(others), "other-sources")
			})
		}
	}
}
