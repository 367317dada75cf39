package corral_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral"
)

// The log also lacks a hold if it had expired before the write, or if an earlier version wrote.
func TestAHoldThatTheLogLacksReachesDependents(t *testing.T) {
	w := simpleWorld(t)
	const lag = time.Minute
	rows := w.instance(corral.WithReplicaLag(lag))
	w.ok(rows.Invalidate(ctx, 1))
	w.ok(w.admin.Del(ctx, "corral:{"+w.name+"}:bloom:log").Err())
	pages := w.over(w.connect(), "pages", rows.Get)
	// The row is loaded, then a hit, and then behind a page that is a hit.
	for i, inner := range []*loader{pages, rows, pages} {
		name := fmt.Sprint("top", i)
		w.settlesOn(corral.FromRedis, w.over(w.connect(), name, inner.Get), 1, 1)
		left := w.admin.PTTL(ctx, "corral:"+w.name+name+":{}:1").Val()
		equal(w, "it ends with the lag", left > 0 && left <= lag+time.Millisecond, true)
	}
}
