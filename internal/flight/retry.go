package flight

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/admit"
)

// With no good key to check the database with, it is taken for the cause when this many parts of a
// batch all fail: few if the error points at the connection, and more if it says nothing.
const (
	hopelessPartsWithoutConnection = 2
	hopelessParts                  = 8
)

func worthSplitting(err error) bool {
	return admit.Classify(err) != admit.NoFault && !errors.Is(err, context.DeadlineExceeded)
}

// split halves a failed batch again and again, so that a bad key fails alone.
func (e *Engine) split(batch []*flight) {
	deadline := time.Now().Add(e.config.LoadTimeout)
	for _, f := range batch {
		f.batching.origin = batch[0].demand.Hash
	}
	failed, tried := [][]*flight{batch}, 1
	for len(failed) > 0 {
		if len(failed) == tried && e.databaseIsAtFault(failed[0][0], tried) {
			break
		}
		if time.Now().After(deadline) {
			break
		}
		failed, tried = e.tryHalves(failed)
	}
	for _, part := range failed {
		e.failLoad(part, part[0].batching.err)
		e.run(part)
	}
}

// tryHalves loads each half of each part, and returns those that fail and can be halved again.
func (e *Engine) tryHalves(parts [][]*flight) (failed [][]*flight, tried int) {
	for _, part := range parts {
		for half := range slices.Chunk(part, (len(part)+1)/2) {
			tried++
			setState(half, queued)
			if failedAgain := e.runUntil(half, splitting); failedAgain != nil {
				failed = append(failed, failedAgain)
			}
		}
	}
	return failed, tried
}

// databaseIsAtFault judges a batch of which that many parts were tried, and all failed.
func (e *Engine) databaseIsAtFault(first *flight, parts int) bool {
	cause := first.batching.err
	fault := admit.Classify(cause)
	if fault == admit.BadStatement {
		return false
	}
	health := e.checkDatabase(first.demand.Parent, true)
	if fault != admit.NoConnection {
		return health == admit.Unhealthy || health == admit.Unchecked && parts >= hopelessParts
	}
	down := health == admit.Unhealthy || health == admit.Unchecked && parts >= hopelessPartsWithoutConnection
	if down {
		e.guards.Trip(cause)
	}
	return down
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
