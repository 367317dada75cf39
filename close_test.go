package corral_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
)

func TestCloseRaces(t *testing.T) {
	w := simpleWorld(t)
	rdb := w.connect()
	l, g := w.instanceOn(rdb, corral.WithLocal(10), w.bloom(), corral.WithMutex(time.Hour)), w.db.hold(t, 1)
	loading := start(ctx, l, 1)
	g.await(t)
	var callers sync.WaitGroup
	for i := range 8 {
		callers.Go(func() {
			for id := 2 + i; ; id += 8 {
				_, err := l.Get(ctx, 2+id%900)
				if err = errors.Join(err, l.Invalidate(ctx, 2+id%900)); err != nil {
					if !errors.Is(err, corral.ErrClosed) {
						t.Error(err)
					}
					return
				}
			}
		})
	}
	w.eventually("traffic", func() bool { return l.Stats().Invalidations > 50 })
	for range 3 {
		callers.Go(func() {
			if err := l.Close(); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	w.is(receive(t, loading).err, corral.ErrClosed)
	equal(w, "the mutex of the cancelled load is left", w.exists(1), false)

	_, manyErr := l.GetMany(ctx, nil)
	for _, err := range []error{manyErr, l.Clear(ctx), l.InvalidateTags(ctx, "a"), l.Warm(ctx, corral.KeysOf(1)), l.Refresh(ctx, corral.KeysOf(1))} {
		w.is(err, corral.ErrClosed)
	}
	w.ok(rdb.Ping(ctx).Err())
}
