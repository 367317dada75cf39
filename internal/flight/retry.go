package flight

import (
	"context"
	"errors"
	"slices"
	"time"
)

// When this many parts of a failed batch all fail too, the cause is not a bad key.
const hopelessParts = 8

func worthSplitting(err error) bool {
	return blamesKey(err) && !errors.Is(err, context.DeadlineExceeded)
}

// split halves a failed batch again and again, so that a bad key fails alone.
func (e *Engine) split(batch []*flight) {
	deadline := time.Now().Add(e.config.LoadTimeout)
	for _, f := range batch {
		f.batching.origin = batch[0].demand.Hash
	}
	for failed, hopeless := [][]*flight{batch}, false; len(failed) > 0; {
		var next [][]*flight
		tried := 0
		for _, part := range failed {
			if hopeless || time.Now().After(deadline) {
				e.failLoad(part, part[0].batching.err)
				e.run(part)
				continue
			}
			for half := range slices.Chunk(part, (len(part)+1)/2) {
				tried++
				setState(half, queued)
				if failedAgain := e.runUntil(half, splitting); failedAgain != nil {
					next = append(next, failedAgain)
				}
			}
		}
		failed, hopeless = next, tried >= hopelessParts && len(next) == tried
	}
}

// recheck loads each key with the load function, a few at a time.
func (e *Engine) recheck(flights []*flight) {
	for share := range slices.Chunk(flights, (len(flights)+ParallelChunks-1)/ParallelChunks) {
		e.instance.Tasks.Go(func() {
			for _, f := range share {
				f.batching.singly, f.state = true, queued
				e.run([]*flight{f})
			}
		})
	}
}
