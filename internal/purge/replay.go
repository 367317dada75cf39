package purge

import (
	"context"
	"fmt"
	"slices"

	"github.com/corral/corral/internal/tasks"
)

// Run replays what is pending, and repeats what Redis may have lost, until ctx ends.
func (p *Purger) Run(ctx context.Context) {
	for tasks.Sleep(ctx, replayInterval, nil) {
		if lost := p.recent.takeIfRestarted(p.Store); lost != nil {
			p.postpone(lost, nil)
		}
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
			undone, _, err := p.deliver(ctx, jobs, false)
			if err != nil {
				cause = err
			}
			if p.pending.update(jobs, undone); p.Pending() == 0 && p.warned.Swap(false) {
				p.Backlog(nil)
			}
			if len(undone) == len(jobs) && !p.Store.Link.Sharded() {
				return cause
			}
		}
	}
	return cause
}

// Drain tries to deliver what is pending, until ctx ends, and reports what it could not. Run must
// have returned.
func (p *Purger) Drain(ctx context.Context) error {
	var cause error
	for p.Pending() > 0 {
		if err := p.replay(ctx); cause == nil {
			cause = err
		}
		if p.Pending() > 0 && !tasks.Sleep(ctx, replayInterval, nil) {
			return fmt.Errorf("%w: gave up on %s: %w", ErrPending, p.pending.describe(), cause)
		}
	}
	return nil
}
