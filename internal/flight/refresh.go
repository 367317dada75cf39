package flight

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	// maxRefreshes bounds the refreshes that wait. A key that finds no room asks again at its next read.
	maxRefreshes = 4096
	// With a batch function a key waits for others: a quarter of the time it has left, up to this.
	maxRefreshLinger = time.Second
)

// refreshQueue holds the keys that need a refresh, for early refresh and logical expiry alike.
type refreshQueue struct {
	mu      sync.Mutex
	known   map[uint64]struct{} // the hashes of those queued or being reloaded
	reads   []*Read
	leaveBy time.Duration
	arrived chan struct{}
}

// WantsRefresh reports whether RefreshSoon would take the key, so that most hits need not prepare a Read.
func (e *Engine) WantsRefresh(hash uint64) bool {
	e.refreshes.mu.Lock()
	defer e.refreshes.mu.Unlock()
	return e.refreshes.hasRoomFor(hash)
}

func (q *refreshQueue) hasRoomFor(hash uint64) bool {
	_, known := q.known[hash]
	return !known && len(q.known) < maxRefreshes
}

// RefreshSoon queues a key that has that much of its TTL left. It keeps r.
func (e *Engine) RefreshSoon(cause context.Context, r *Read, left time.Duration) {
	r.origin, _ = e.newOrigin(cause, renewal) // only carrying can fail
	r.origin.callReturns()
	leaveBy := mono.Now()
	switch {
	case e.config.BatchSize == 0:
	case left <= 0:
		leaveBy += mergeWait
	default:
		leaveBy += min(left/4, maxRefreshLinger)
	}
	q := &e.refreshes
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.hasRoomFor(r.Hash) {
		return
	}
	if len(q.reads) == 0 || leaveBy < q.leaveBy {
		q.leaveBy = leaveBy
	}
	q.known[r.Hash], q.reads = struct{}{}, append(q.reads, r)
	tasks.Signal(q.arrived)
}

// take returns up to size keys that should leave now, or else how long to wait.
func (q *refreshQueue) take(size int) (due []*Read, wait time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.reads) == 0 {
		return nil, time.Hour
	}
	if wait := q.leaveBy - mono.Now(); wait > 0 && len(q.reads) < size {
		return nil, wait
	}
	size = min(size, len(q.reads))
	due = append(due, q.reads[:size]...)
	clear(q.reads[:size])
	q.reads = q.reads[size:]
	return due, 0
}

func (q *refreshQueue) forget(reads []*Read) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range reads {
		delete(q.known, r.Hash)
	}
}

// runRefreshes reloads the queued keys, with at most half of the load cap.
func (e *Engine) runRefreshes() {
	ctx, size := e.instance.Context, max(1, e.config.BatchSize)
	workers := make(chan struct{}, admit.BackgroundShare(e.config.MaxLoads))
	for {
		select {
		case workers <- struct{}{}:
		case <-ctx.Done():
			return
		}
		due, wait := e.refreshes.take(size)
		for due == nil {
			if !tasks.Sleep(ctx, wait, e.refreshes.arrived) {
				return
			}
			due, wait = e.refreshes.take(size)
		}
		e.instance.Tasks.Go(func() {
			defer func() { <-workers }()
			e.refresh(due)
		})
	}
}

func (e *Engine) refresh(reads []*Read) {
	defer e.refreshes.forget(reads)
	if err := e.Ensure(context.Background(), reads, renewal); err != nil {
		return // after Close
	}
	for _, r := range reads {
		if r.flight != nil && blamesKey(r.Result.Err) {
			e.meter.Log(slog.LevelWarn, "a background refresh failed", "cause", r.Result.Err)
		}
	}
}
