package flight

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

const (
	// Callers wait for a fill of more than largeFill bytes, or behind maxEarly others. That bounds the memory
	// of fills on their way.
	largeFill = 64 << 10
	maxEarly  = 512
)

func (e *Engine) mayAnswerEarly(flights []*flight) bool {
	bytes := 0
	for _, f := range flights {
		if !f.stores() || f.policy.Background {
			return false
		}
		bytes += len(f.row.Record.Payload) + len(f.row.Record.Dependencies)
	}
	return bytes <= largeFill && e.earlyFills.Load() < maxEarly
}

// answerEarly wakes the callers, and leaves the flights to end when Redis answers.
func (e *Engine) answerEarly(flights []*flight, settlement store.Settlement) {
	e.earlyFills.Add(1)
	e.instance.Tasks.Enter()
	e.flights.answer(flights)
	settlement.Then(func() {
		settlement.Wait()
		if !slices.ContainsFunc(flights, (*flight).fillNeedsMore) {
			e.finishEarly(flights)
			return
		}
		go func() { // this may block, which the link's goroutine must not
			defer e.finishEarly(flights) // even if an observer ends the goroutine
			e.afterFill(flights)
		}()
	})
}

func (e *Engine) finishEarly(flights []*flight) {
	e.flights.finish(flights)
	e.earlyFills.Add(-1)
	e.instance.Tasks.Leave()
}

// OutwaitFills returns once the early fills of the reads' keys have ended, or with ctx's error.
func (e *Engine) OutwaitFills(ctx context.Context, reads []*Read) error {
	if e.earlyFills.Load() == 0 {
		return nil
	}
	for _, r := range reads {
		for _, ended := range e.flights.fills(r.Hash) {
			if landed := tasks.Await(ctx, ended); !landed {
				return ctx.Err()
			}
		}
	}
	return nil
}
