package corralbinlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/tasks"
)

const (
	// The fence is asked this often while an invalidation waits, and less often the longer it has waited.
	minPollInterval, maxPollInterval = 500 * time.Microsecond, 20 * time.Millisecond
	// idleInterval is the pace when there is only the position to move, or a failed delivery to repeat.
	idleInterval = 100 * time.Millisecond
	stuckAfter   = time.Second
	// maxBatch is a small part of the queue, so that the reader has room while a batch is delivered.
	maxBatch = maxQueued / 8
)

// deliverer invalidates what the queued transactions have changed, once they are visible.
type deliverer struct {
	conn   *conn
	fence  fence
	queue  *queue
	status *status

	// reached is the end of the last transaction that was taken from the queue.
	reached checkpoint
	// owed is what Redis has not confirmed. It holds back the checkpoint, but not later invalidations:
	// those may be for a Cluster shard that works.
	owed     changes
	repeatAt time.Time
}

func (d *deliverer) run(ctx context.Context) error {
	waitingSince := time.Now()
	for ctx.Err() == nil {
		began := time.Now()
		taken, err := d.step(ctx)
		if err != nil {
			return err
		}
		if taken > 0 || len(d.queue.peek()) == 0 {
			waitingSince = time.Now()
		}
		waited := time.Since(waitingSince)
		d.queue.remove(taken, waited > stuckAfter)
		if !slices.ContainsFunc(d.queue.peek(), func(t *transaction) bool { return !t.empty() }) {
			tasks.Sleep(ctx, idleInterval, d.queue.urgent)
			waitingSince = time.Now().Add(-waited)
		}
		time.Sleep(min(max(waited/4, minPollInterval), maxPollInterval) - time.Since(began))
	}
	return ctx.Err()
}

// step delivers some of the first transactions in the queue, and returns how many.
func (d *deliverer) step(ctx context.Context) (taken int, err error) {
	visible, err := d.visible(ctx)
	if err != nil {
		return 0, fmt.Errorf("ask the database what is committed: %w", err)
	}
	var batch changes
	for _, t := range visible {
		if taken > 0 && batch.size+t.size > maxBatch {
			break
		}
		batch.merge(&t.changes)
		d.reached = t.end
		taken++
	}
	if !d.owed.empty() && time.Now().After(d.repeatAt) {
		owed := d.owed
		d.owed = changes{}
		err = d.deliver(ctx, &owed)
		d.repeatAt = time.Now().Add(idleInterval)
	}
	if err := errors.Join(err, d.deliver(ctx, &batch)); err != nil {
		return 0, err
	}
	if d.owed.empty() && d.reached.File != "" {
		d.status.advance(d.reached)
	}
	return taken, nil
}

func (d *deliverer) visible(ctx context.Context) ([]*transaction, error) {
	queued := d.queue.peek()
	if len(queued) == 0 {
		return nil, nil
	}
	n, err := d.fence.visible(ctx, queued)
	if err != nil {
		return nil, err
	}
	n, err = d.conn.finishedXA(ctx, queued[:n])
	return queued[:n], err
}

// deliver calls the targets side by side, and adds to owed what they do not confirm. It fails if one is closed.
func (d *deliverer) deliver(ctx context.Context, c *changes) (closed error) {
	var calls sync.WaitGroup
	var mu sync.Mutex
	call := func(invalidate func() error, settle func(error)) {
		calls.Go(func() {
			err := tasks.Protect(invalidate)
			mu.Lock()
			defer mu.Unlock()
			if errors.Is(err, corral.ErrClosed) {
				closed = fmt.Errorf("a target was closed before the follower: %w", corral.ErrClosed)
			}
			settle(err)
		})
	}
	for target, reasons := range c.clears {
		call(func() error { return target.Clear(ctx) }, func(err error) {
			if err != nil {
				d.owed.clearTarget(target, reasons...)
				return
			}
			for _, why := range reasons {
				d.status.cleared(target, why)
			}
		})
	}
	for r, set := range c.keys {
		call(func() error { return set.invalidate(ctx) }, func(err error) {
			switch {
			case err == nil:
				d.status.invalidated(set.count())
			case errors.Is(err, corral.ErrPending):
				d.owed.addAll(r, set)
			default:
				d.owed.clear(refusedKey, r) // err is not logged, since it may quote the key
			}
		})
	}
	calls.Wait()
	return closed
}
