package flight

import (
	"context"
	"sync"
	"sync/atomic"
)

const (
	// Callers wait for a fill of more than largeFill bytes, or behind maxEarly others. That bounds the memory
	// of fills on their way, and keeps small ones from being held up.
	largeFill = 64 << 10
	maxEarly  = 512
)

// earlyFills holds the fills whose callers have been answered already.
type earlyFills struct {
	count atomic.Int32

	mu       sync.Mutex
	queue    []fill
	awaiting bool // a goroutine is in awaitEarlyFills
}

func (e *Engine) mayAnswerEarly(flights []*flight) bool {
	bytes := 0
	for _, f := range flights {
		if !f.stores() || f.policy.Background {
			return false
		}
		bytes += len(f.row.Record.Payload) + len(f.row.Record.Dependencies)
	}
	return bytes <= largeFill && e.early.count.Load() < maxEarly
}

// answerEarly wakes the callers, and leaves the flights to a goroutine that all early fills share.
func (e *Engine) answerEarly(sent fill) {
	e.early.count.Add(1)
	e.flights.answer(sent.flights)
	e.early.mu.Lock()
	defer e.early.mu.Unlock()
	e.early.queue = append(e.early.queue, sent)
	if !e.early.awaiting {
		e.early.awaiting = true
		e.instance.Tasks.Go(e.awaitEarlyFills)
	}
}

func (e *Engine) awaitEarlyFills() {
	for fills := e.early.take(nil); len(fills) > 0; fills = e.early.take(fills) {
		for _, sent := range fills {
			e.awaitFill(sent)
			e.run(sent.flights)
			e.early.count.Add(-1)
		}
	}
}

// take swaps the queue for a list that is no longer needed.
func (q *earlyFills) take(spent []fill) (fills []fill) {
	clear(spent)
	q.mu.Lock()
	defer q.mu.Unlock()
	fills, q.queue, q.awaiting = q.queue, spent[:0], len(q.queue) > 0
	return fills
}

// OutwaitFills returns once the early fills of the reads' keys have ended, or with ctx's error.
func (e *Engine) OutwaitFills(ctx context.Context, reads []*Read) error {
	if e.early.count.Load() == 0 {
		return nil
	}
	for _, r := range reads {
		for _, ended := range e.flights.fills(r.Hash) {
			select {
			case <-ended:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}
