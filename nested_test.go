package corral_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
)

func TestLoadFunctionCallsItsOwnLoader(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithMaxLoads(1))
	next := map[int]int{1: 1, 2: 3, 3: 4, 5: 6, 6: 5}
	w.db.on(func(ctx context.Context, ids []int) (err error) {
		if id, ok := next[ids[0]]; ok {
			_, err = l.Get(ctx, id)
		}
		return err
	})
	w.mentions(receive(t, start(ctx, l, 1)).err, "the key that it is loading")
	w.gives(start(ctx, l, 2), 1)
	w.mentions(receive(t, start(ctx, l, 5)).err, "the key that it is loading")
}

func TestNestedLoadsShareOneSlot(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithMaxLoads(1))
	w.db.on(func(ctx context.Context, ids []int) error {
		if ids[0] == 1 {
			var children sync.WaitGroup
			for id := 10; id < 30; id++ {
				children.Go(func() { _, _ = l.Get(ctx, id) })
			}
			children.Wait()
		}
		time.Sleep(time.Millisecond)
		return nil
	})
	w.sees(l, 1, 1)
	equal(w, "nested loads", w.db.loadsOf(span(10, 29)...), 20)
	equal(w, "loads at once, with their parent", w.db.read(&w.db.peak), 2)
}

func TestNestedReadLendsItsSlotToAQueuedLoad(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithMaxLoads(1))
	inParent, queued := make(chan struct{}), make(chan struct{})
	w.db.on(func(ctx context.Context, ids []int) (err error) {
		if ids[0] == 1 {
			close(inParent)
			<-queued
			_, err = l.Get(ctx, 2)
		}
		return err
	})
	parent := start(ctx, l, 1)
	receive(t, inParent)
	other := start(ctx, l, 2)
	w.eventually("the other load's lease", func() bool { return w.exists(2) })
	close(queued)
	w.gives(parent, 1)
	w.gives(other, 1)
	equal(w, "loads", w.db.loadsOf(2), 1)
}

func TestBatchFunctionReadsKeysOfItsOwnBatch(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithBatch(w.db.many), corral.WithMaxLoads(1), corral.WithLoadTimeout(time.Hour))
	w.db.on(func(ctx context.Context, ids []int) (err error) {
		for _, id := range ids {
			if id > 1 && err == nil {
				_, err = l.Get(ctx, id/2) // its parent in a tree
			}
		}
		return err
	})
	done := make(chan struct{})
	go func() {
		defer close(done)
		if rows, err := l.GetMany(ctx, []int{4, 2, 1, 9}); err != nil || len(rows) != 4 {
			t.Errorf("got %v, %v", rows, err)
		}
	}()
	receive(t, done)
}
