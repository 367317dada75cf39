package flight

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/tasks"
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
func (e *Engine) Fetch(ctx context.Context, reads []*Read, call *Call) error {
	if !call.Background && !call.Uncached {
		e.meter.Count(meter.Miss, len(reads))
	}
	return e.fetch(ctx, reads, call)
}

func (e *Engine) fetch(ctx context.Context, reads []*Read, call *Call) error {
	if e.config.Patience > 0 && call.patienceEnds.IsZero() {
		call.patienceEnds = time.Now().Add(e.config.Patience)
	}
	for len(reads) > 0 {
		if err := e.fetchChunks(ctx, reads, *call); err != nil {
			return err
		}
		missed, err := e.startAgain(ctx, reads, call.Policy)
		if err != nil {
			return err
		}
		reads = missed
	}
	return nil
}

// startAgain looks at Redis for the reads whose flights were not new enough, and returns those that need another.
func (e *Engine) startAgain(ctx context.Context, reads []*Read, policy Policy) (missed []*Read, _ error) {
	reads = slices.DeleteFunc(reads, func(r *Read) bool { return r.Result != nil })
	if err := e.lookup(ctx, reads, policy); err != nil {
		return nil, err
	}
	return e.takeCached(reads, policy), nil
}

// Ensure is Lookup and Fetch for background work.
func (e *Engine) Ensure(ctx context.Context, reads []*Read, policy Policy) error {
	if err := e.Lookup(ctx, reads, policy); err != nil {
		return err
	}
	for _, r := range reads {
		r.known = [2]uint64{r.View.Holder(), recordToken(&r.View)}
	}
	if err := e.Fetch(ctx, e.takeCached(slices.Clone(reads), policy), &Call{Policy: policy}); err != nil {
		return err
	}
	return e.OutwaitFills(ctx, reads) // some may have joined a reader's flight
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
	if policy.Uncached {
		return nil
	}
	if v.Err != nil && policy.Background {
		return &Result{Err: e.meter.Wrap("reading Redis", v.Err)} // a load would be wasted
	}
	if policy.Reload {
		return nil
	}
	result, deadlines := e.cached(r.Key, &r.Sighting)
	goodUntil := deadlines.Refresh
	if !policy.Background {
		goodUntil, r.Fallback = deadlines.Ends, deadlines.Fallback
	}
	switch {
	case result != nil && v.Now < goodUntil:
		if policy.Local {
			e.source.Keep(r.Key, result.Value, r.Validity(deadlines))
		}
		return result
	case policy.Yield && e.Busy(r):
		return &Result{}
	}
	return nil
}

// Busy reports that a refresh of r's key would be in vain: it is being loaded, or is backing off.
func (e *Engine) Busy(r *Read) bool {
	return r.View.Holder() != 0 || e.failing.backingOffWithFleet(r.Hash, &r.View)
}

func (e *Engine) fetchChunks(ctx context.Context, reads []*Read, call Call) error {
	size := e.ChunkSize(call.Policy)
	if len(reads) <= size {
		return e.fetchChunk(ctx, reads, call)
	}
	var chunks errgroup.Group
	chunks.SetLimit(ParallelChunks)
	for chunk := range slices.Chunk(reads, size) {
		chunks.Go(func() error { return e.fetchChunk(ctx, chunk, call) })
	}
	return chunks.Wait()
}

// fetchChunk puts each read on a flight, and waits for them.
func (e *Engine) fetchChunk(ctx context.Context, reads []*Read, call Call) error {
	if err := e.instance.Usable(ctx); err != nil {
		return err
	}
	started := e.joinOrStart(ctx, reads, call.Policy)
	e.EndLook(reads[0])
	if started != nil {
		origin, err := e.newOrigin(ctx, call.Policy)
		defer origin.callReturns()
		for _, f := range started {
			f.origin = cmp.Or(f.origin, origin)
			if err != nil {
				f.result.Err, f.state = e.meter.Wrap("WithLoadContext", err), finished
			}
		}
		if ctx.Done() == nil && !slices.ContainsFunc(reads, hasFallback) {
			// Nothing could call this caller away, so it saves a goroutine.
			e.instance.Tasks.Enter()
			e.run(started)
			e.instance.Tasks.Leave()
		} else {
			e.runApart(started)
		}
	}
	return e.await(ctx, reads, call)
}

// joinOrStart gives each read a flight, and returns those that are new.
func (e *Engine) joinOrStart(ctx context.Context, reads []*Read, policy Policy) (started []*flight) {
	parent, deadline, joined := admit.ScopeOf(ctx), admit.DeadlineOf(ctx), 0
	for _, r := range reads {
		nesting := parent.Nesting(e.guards, r.View.Key)
		if nesting.Cycle {
			r.Result = &Result{Err: e.meter.Wrap("load", errCycle)}
			continue
		}
		caller := admit.Caller{Reader: !policy.Background, Deadline: deadline, From: parent}
		if policy.Background || hasFallback(r) {
			caller.Keep, caller.Deadline = true, admit.Never
		}
		r.deadline = caller.Deadline
		isNew := e.flights.joinOrStart(r, policy, caller, !nesting.UnderBatch)
		switch {
		case !isNew:
			joined++
		case started == nil:
			started = append(r.flight.room.flights[:0], r.flight)
		default:
			started = append(started, r.flight)
		}
	}
	if joined > 0 && !policy.Background {
		e.meter.Count(meter.Shared, joined)
	}
	return started
}

// await waits for the reads' flights. It gives each read its result, unless the read must start again.
func (e *Engine) await(ctx context.Context, reads []*Read, call Call) (err error) {
	late := outlasting(ctx, reads, call.patienceEnds)
	e.fallBack(ctx, late)
	for _, r := range late {
		if r.Result != nil {
			e.flights.leave(r)
		}
	}
	var failed []*Read
	for _, r := range reads {
		if r.Result != nil {
			continue
		}
		if answered := tasks.Await(ctx, r.flight.answered); answered {
			r.takeResult(call.Policy)
		} else {
			err = ctx.Err()
			if !call.Background {
				e.flights.leave(r)
			}
		}
		if r.Result != nil && r.Result.Err != nil && hasFallback(r) {
			failed = append(failed, r)
		}
	}
	e.fallBack(ctx, failed)
	return err
}

func (r *Read) takeResult(policy Policy) {
	result := &r.flight.result
	if !r.accepts(result, policy) {
		return
	}
	if result.Uncopyable && !policy.Background {
		r.wantsOwn = r.flight.taken.Swap(true)
		if r.wantsOwn {
			return
		}
	}
	r.Result = result
}
