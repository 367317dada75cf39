package purge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/tasks"
)

// Run replays what is pending until ctx ends.
func (p *Purger) Run(ctx context.Context) {
	for tasks.Sleep(ctx, replayInterval, nil) {
		p.recent.forgetBefore(p.Recovery.Horizon())
		_ = p.replay(ctx) // what fails stays pending
		p.Store.ReleaseOrphans()
	}
}

func (p *Purger) replay(ctx context.Context) (cause error) {
	if p.Pending() == 0 {
		return nil
	}
	for _, kind := range kinds {
		for jobs := range slices.Chunk(p.pending.list(kind), chunkSize) {
			result := p.deliver(ctx, jobs, false)
			undone := result.undone(jobs)
			cause = cmp.Or(result.err, cause)
			p.pending.update(jobs, undone)
			p.reportIfCaughtUp()
			if len(undone) == len(jobs) && !p.Store.Link.Sharded() {
				return cause
			}
		}
	}
	return cause
}

func (p *Purger) reportIfCaughtUp() {
	if p.Pending() > 0 {
		return
	}
	warned := p.warned.Swap(false)
	if warned {
		p.Backlog(nil)
	}
}

// Drain tries to deliver what is pending, until ctx ends or the user has closed the client, and reports
// what it could not. Run must have returned.
func (p *Purger) Drain(ctx context.Context) error {
	var cause error
	for {
		err := p.replay(ctx)
		if p.Pending() == 0 {
			return nil
		}
		cause = cmp.Or(cause, err)
		if errors.Is(err, redis.ErrClosed) || !tasks.Sleep(ctx, replayInterval, nil) {
			return fmt.Errorf("%w: gave up on %s: %w", ErrPending, p.pending.describe(), cause)
		}
	}
}
