package corral

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	// maxDueKeys bounds the refreshes that wait. A key that finds no room asks again at its next read.
	maxDueKeys = 4096
	// With a batch function a due key waits for others: a quarter of the time it has left, up to this.
	maxRefreshLinger = time.Second
)

// WithEarlyRefresh makes a read in this last share of a value's lifetime start a reload in the
// background, so that a hot key never expires. The default is 0.2; zero switches it off.
func WithEarlyRefresh(share float64) Setting {
	return func(c *config) { c.earlyRefresh = c.share("WithEarlyRefresh", share) }
}

// WithLogicalExpiry keeps a value for maxStale past its TTL. A read in that time is answered at once
// with the old value, and starts a reload in the background. Invalidate still removes it at once.
func WithLogicalExpiry(maxStale time.Duration) Setting {
	return func(c *config) { c.maxStale = c.duration("WithLogicalExpiry", maxStale, staleBound) }
}

// refresher is the queue of keys that are due, for early refresh and logical expiry alike.
type refresher[K comparable, V any] struct {
	mu      sync.Mutex
	known   map[K]struct{} // queued or being reloaded
	queue   []dueKey[K]
	leaveBy time.Duration
	arrived chan struct{}
}

type dueKey[K comparable] struct {
	key   K
	cause context.Context
}

func (q *refresher[K, V]) init() {
	q.known, q.arrived = map[K]struct{}{}, make(chan struct{}, 1)
}

// refreshSoon queues a key that has that much of its TTL left.
func (l *Loader[K, V]) refreshSoon(cause context.Context, key K, left time.Duration) {
	q := &l.refresher
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, known := q.known[key]; known || len(q.known) >= maxDueKeys {
		return
	}
	leaveBy := mono.Now()
	switch {
	case l.batch == nil:
	case left <= 0:
		leaveBy += mergeWait
	default:
		leaveBy += min(left/4, maxRefreshLinger)
	}
	if len(q.queue) == 0 || leaveBy < q.leaveBy {
		q.leaveBy = leaveBy
	}
	q.known[key], q.queue = struct{}{}, append(q.queue, dueKey[K]{key, cause})
	tasks.Signal(q.arrived)
}

// take returns up to size keys that should leave now, or else how long to wait.
func (q *refresher[K, V]) take(size int) (due []dueKey[K], wait time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queue) == 0 {
		return nil, time.Hour
	}
	if wait = q.leaveBy - mono.Now(); wait > 0 && len(q.queue) < size {
		return nil, wait
	}
	size = min(size, len(q.queue))
	due = append(due, q.queue[:size]...)
	clear(q.queue[:size])
	q.queue = q.queue[size:]
	return due, 0
}

// runRefreshes reloads due keys, with at most half of the load cap.
func (l *Loader[K, V]) runRefreshes() {
	size := 1
	if l.batch != nil {
		size = l.batchSize
	}
	workers := make(chan struct{}, backgroundShare(l.maxLoads))
	for {
		select {
		case workers <- struct{}{}:
		case <-l.ctx.Done():
			return
		}
		due, wait := l.refresher.take(size)
		for due == nil {
			if !tasks.Sleep(l.ctx, wait, l.refresher.arrived) {
				return
			}
			due, wait = l.refresher.take(size)
		}
		l.tasks.Go(func() {
			defer func() { <-workers }()
			l.renew(due)
		})
	}
}

func (l *Loader[K, V]) renew(due []dueKey[K]) {
	defer func() {
		l.refresher.mu.Lock()
		defer l.refresher.mu.Unlock()
		for _, d := range due {
			delete(l.refresher.known, d.key)
		}
	}()
	w := l.windows.Get().(*window[K, V])
	defer l.recycle(w)
	for _, d := range due {
		w.add(l, d.key, wantRenew).cause = d.cause
	}
	_ = w.resolve(context.Background(), l, wantRenew, func(r *read[K, V]) { // it fails only after Close
		if r.flight != nil && r.err != nil && blamesKey(r.err) && !errors.Is(r.err, l.nulls.err) {
			l.log(slog.LevelWarn, "a background refresh failed", "cause", r.err)
		}
	})
}
