package corral_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
)

func TestLocalMaxBytesCountsKeys(t *testing.T) {
	// Not parallel: it measures the heap.
	w := newWorld(t, at(redisFor(t)))
	type longKey struct {
		ID   int
		Path string
	}
	const bound = 2 << 20
	l := open(t, w.admin, w.name, func(context.Context, longKey) (int, error) { return 1, nil },
		corral.WithLocal(100_000, corral.LocalMaxBytes(bound)), corral.WithKeyFunc[int](func(key longKey) string { return fmt.Sprint(key.ID) }))
	w.eventually("the tier in use", func() bool { _, info, _ := l.GetInfo(ctx, longKey{}); return info.Source == corral.FromLocal })
	before := liveHeap()
	for id := range 3000 {
		_, err := l.Get(ctx, longKey{id, strings.Repeat("p", 100_000)[:3000]})
		w.ok(err)
	}
	w.eventually("a heap within the bound", func() bool { return liveHeap()-before < 1.1*bound/1e6 })
	equal(w, "the tier is at least half full", l.Stats().LocalEntries > bound/3000/2, true)
	runtime.KeepAlive(l)
}

func TestMissingRowsAreBoundedInRedisWithTheirTags(t *testing.T) {
	t.Parallel()
	w := newWorld(t, at(redisFor(t)))
	const nullTTL = 10 * time.Minute
	l := w.instance(corral.WithBatch(w.db.many), corral.WithBatchSize(500), corral.WithNullTTL(nullTTL),
		corral.WithTags[row](func(id int) []string {
			return []string{"all", fmt.Sprint("a", id), fmt.Sprint("b", id), fmt.Sprint("c", id)}
		}))
	w.sees(l, 1, 1)
	_, err := l.GetMany(ctx, span(10_001, 22_000))
	w.ok(err)
	w.atMost("keys in Redis", int(w.admin.DBSize(ctx).Val()), 40_020)
	equal(w, "a null that had room", w.sees(l, 10_001, 0).Source, corral.FromRedis)
	equal(w, "a row that shares a tag with the rest", w.sees(l, 1, 1).Source, corral.FromRedis)

	tag := func(name string) time.Duration {
		return w.admin.PTTL(ctx, "corral:{"+w.name+"#0}:generation:"+name).Val()
	}
	equal(w, "a null's tag ends with it", tag("a10001") > 0 && tag("a10001") <= nullTTL, true)
	equal(w, "a row's tag outlives it", tag("a1") > w.ttl(1), true)
}

func TestAFloodOfMissingRowsLeavesRoomForAHotOne(t *testing.T) {
	t.Parallel()
	w := newWorld(t, at(redisFor(t)))
	l := w.instance(corral.WithBatch(w.db.many), corral.WithBatchSize(500), corral.WithNullTTL(10*time.Minute))
	w.ok(w.admin.Set(ctx, "corral:{"+w.name+"}:nulls", 40_000, 10*time.Minute).Err()) // the flood's first 40,000
	for first := 10_000; first < 20_000; first += 500 {
		for range 2 {
			_, err := l.GetMany(ctx, span(first, first+499))
			w.ok(err)
		}
	}
	for range 1000 {
		w.sees(l, 5000, 0)
	}
	w.atMost("queries for the hot key", w.db.loadsOf(5000), 6)
	w.atMost("keys in Redis", int(w.admin.DBSize(ctx).Val()), 5020)
}

func TestADriversOwnNoRowsMatches(t *testing.T) {
	w := simpleWorld(t)
	errNoRows := fmt.Errorf("no rows in result set%.0w", sql.ErrNoRows) // as pgx.ErrNoRows
	l := open(t, w.admin, w.name, func(context.Context, int) (row, error) { return row{}, errNoRows })
	for range 2 {
		_, err := l.Get(ctx, 1)
		w.is(err, errNoRows)
		equal(w, "it matches any error", errors.Is(err, errDown), false)
	}
	equal(w, "null hits", l.Stats().NullHits, 1)
}
