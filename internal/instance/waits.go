package instance

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
)

const (
	// Waits that follow each other within sequenceGap belong to one start-up or shutdown.
	sequenceGap = 2 * time.Second
	briefWait   = 5 * time.Millisecond
)

// clientWaits keeps the waits for a Redis that does not answer from adding up over a client's instances.
type clientWaits struct{ join, drain, leave sharedWait }

func waitsOf(l *link.Link) *clientWaits {
	return link.Shared(l, func(*link.Link) *clientWaits { return new(clientWaits) })
}

// Close is for link.Shared.
func (*clientWaits) Close() {}

// sharedWait is a wait that is cut short if the one before it has just run out.
type sharedWait struct {
	briefUntil atomic.Int64 // on the mono clock
}

func (w *sharedWait) wait(limit time.Duration, fn func(context.Context)) {
	if int64(mono.Now()) < w.briefUntil.Load() {
		limit = briefWait
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	fn(ctx)
	if ctx.Err() != nil {
		w.briefUntil.Store(int64(mono.Now() + sequenceGap))
	}
}
