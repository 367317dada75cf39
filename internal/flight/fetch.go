package flight

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/meter"
)

// ParallelChunks is how many parts of one large call go to the database at once.
const ParallelChunks = 4

var errCycle = errors.New("the load function asked for the key that it is loading")

// ChunkSize is how many keys of one call take their leases and load together.
func (e *Engine) ChunkSize(policy Policy) int {
	slots := e.config.MaxLoads
	switch {
	case e.config.BatchSize > 0:
		return e.config.BatchSize
	case policy.Background:
		slots /= 2
	}
	return max(1, min(slots/ParallelChunks, 16))
}

// Fetch gives a Result to each of reads, which Lookup has left without an answer. If ctx ends it returns
// ctx's error, and some may have none. It overwrites the slice.
func (e *Engine) Fetch(ctx context.Context, reads []*Read, policy Policy) error {
	if !policy.Background {
		e.meter.Count(meter.Miss, len(reads))
	}
	for len(reads) > 0 {
		if err := e.fetchChunks(ctx, reads, policy); err != nil {
			return err
		}
		// A read whose flight was not new enough for it starts again.
		reads = slices.DeleteFunc(reads, func(r *Read) bool { return r.Result != nil })
		if err := e.lookup(ctx, reads); err != nil {
			return err
		}
		reads = e.takeCached(reads, policy)
	}
	return nil
}

// Ensure is Lookup and Fetch for background work.
func (e *Engine) Ensure(ctx context.Context, reads []*Read, policy Policy) error {
	if err := e.Lookup(ctx, reads); err != nil {
		return err
	}
	for _, r := range reads {
		r.known = [2]uint64{r.View.Holder(), recordToken(&r.View)}
	}
	return e.Fetch(ctx, e.takeCached(slices.Clone(reads), policy), policy)
}

// takeCached answers the reads for which Redis held all that the policy wants, and returns the rest.
func (e *Engine) takeCached(reads []*Read, policy Policy) (missed []*Read) {
	missed = reads[:0]
	for _, r := range reads {
		r.Result = e.resultWithoutFlight(r, policy)
		if r.Result == nil {
			missed = append(missed, r)
		}
	}
	return missed
}

func (e *Engine) resultWithoutFlight(r *Read, policy Policy) *Result {
	v := &r.View
	if v.Err != nil && policy.Background {
		return &Result{Err: e.meter.Wrap("reading Redis", v.Err)} // a load would be wasted
	}
	if policy.Reload {
		return nil
	}
	result, deadlines := e.cached(r.Key, v)
	r.Fallback = deadlines.Fallback
	goodUntil := deadlines.Ends
	if policy.Background {
		goodUntil = deadlines.Refresh
	}
	switch {
	case result != nil && v.Now < goodUntil:
		if policy.Local {
			e.source.Keep(r.Key, result.Value, r.Mark, deadlines, v.Left)
		}
		return result
	case policy.Yield && e.Busy(r):
		return &Result{}
	}
	return nil
}

// Busy reports that a refresh of r's key would be in vain: it is being loaded, or is backing off.
func (e *Engine) Busy(r *Read) bool { return r.View.Holder() != 0 || r.View.BackingOff() }

func (e *Engine) fetchChunks(ctx context.Context, reads []*Read, policy Policy) error {
	size := e.ChunkSize(policy)
	if len(reads) <= size {
		return e.fetchChunk(ctx, reads, policy)
	}
	var chunks errgroup.Group
	chunks.SetLimit(ParallelChunks)
	for chunk := range slices.Chunk(reads, size) {
		chunks.Go(func() error { return e.fetchChunk(ctx, chunk, policy) })
	}
	return chunks.Wait()
}

// fetchChunk puts each read on a flight, and waits for them.
func (e *Engine) fetchChunk(ctx context.Context, reads []*Read, policy Policy) error {
	if err := e.instance.Usable(ctx); err != nil {
		return err
	}
	started := e.joinOrStart(ctx, reads, policy)
	switch {
	case started == nil:
	case ctx.Done() == nil && !slices.ContainsFunc(reads, hasFallback):
		// Nothing could call this caller away, so it saves a goroutine.
		e.instance.Tasks.Enter()
		e.run(started)
		e.instance.Tasks.Leave()
	default:
		e.runApart(started)
	}

	var patience time.Time
	if e.config.Patience > 0 {
		patience = time.Now().Add(e.config.Patience)
	}
	for _, r := range reads {
		if r.Result != nil {
			continue
		}
		if err := e.await(ctx, r, policy, patience); err != nil {
			return err
		}
	}
	return nil
}

// joinOrStart gives each read a flight, and returns those that are new.
func (e *Engine) joinOrStart(ctx context.Context, reads []*Read, policy Policy) (started []*flight) {
	parent, joined := admit.ScopeOf(ctx), 0
	for _, r := range reads {
		if policy.Background {
			r.Fallback = 0
		}
		_, cycle, underBatch := parent.Nesting(e.guards, r.View.Key)
		if cycle {
			r.Result = &Result{Err: e.meter.Wrap("load", errCycle)}
			continue
		}
		isNew := e.flights.joinOrStart(ctx, r, policy, parent, !underBatch)
		if isNew {
			started = append(started, r.flight)
		} else {
			joined++
		}
	}
	if joined > 0 && !policy.Background {
		e.meter.Count(meter.Shared, joined)
	}
	return started
}

// await waits for r's flight, and gives r its result unless r must start again.
func (e *Engine) await(ctx context.Context, r *Read, policy Policy, patience time.Time) error {
	if hasFallback(r) && outlasts(ctx, r.flight, patience) {
		e.fallBack(ctx, r)
		if r.Result != nil {
			return nil
		}
	}
	select {
	case <-r.flight.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	result := &r.flight.result
	if !r.accepts(result, policy) {
		return nil
	}
	if result.Uncopyable && !policy.Background {
		r.wantsOwn = r.flight.taken.Swap(true)
		if r.wantsOwn {
			return nil
		}
	}
	r.Result = result
	if result.Err != nil && hasFallback(r) {
		e.fallBack(ctx, r)
	}
	return nil
}
