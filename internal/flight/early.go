package flight

import "context"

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

// answerEarly wakes the callers, and leaves the flights to a goroutine of their own.
func (e *Engine) answerEarly(sent fill) {
	e.earlyFills.Add(1)
	e.flights.answer(sent.flights)
	e.instance.Tasks.Go(func() {
		defer e.earlyFills.Add(-1)
		e.awaitFill(sent)
		e.run(sent.flights)
	})
}

// OutwaitFills returns once the early fills of the reads' keys have ended, or with ctx's error.
func (e *Engine) OutwaitFills(ctx context.Context, reads []*Read) error {
	if e.earlyFills.Load() == 0 {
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
