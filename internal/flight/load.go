package flight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/depend"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/tasks"
)

// maxTurnedAway is how often a load goes back to the queue when the database has no connection for it.
const maxTurnedAway = 5

// query is one call of the load or the batch function, with its wait for the guards.
type query struct {
	pass   admit.Pass
	reads  depend.Collector // the context under the scope
	cancel context.CancelFunc

	// The rest belongs to the query's goroutine until it sets ended. That goroutine does not touch
	// the flights, which move on without it after the load timeout.
	batched bool
	merged  bool // from several callers
	rows    []Row
	inputs  []input
	began   time.Time
	took    time.Duration
	built   depend.Outcome
	proven  uint64 // the tick
	err     error
	ended   atomic.Bool

	// room is for a query of one key, and saves allocations.
	room struct {
		keys   [1]*admit.Demand
		rows   [1]Row
		inputs [1]input
	}
}

// input is what a query needs of one flight, besides its key, and why its row could not be encoded.
type input struct {
	origin *origin
	err    error
}

// admit takes flights past the guards, as one query. Those that nobody wants any more stay behind.
func (e *Engine) admit(flights []*flight) {
	first, q := flights[0], new(query)
	scope := &q.pass.Scope
	q.reads.Context, q.cancel = context.WithTimeout(e.instance.Context, e.config.LoadTimeout)
	scope.Context = &q.reads
	scope.Origin, scope.Check = cmp.Or(first.batching.origin, first.demand.Hash), first.policy.check
	scope.Retry, scope.Background = first.query != nil || first.policy.check, true
	keys := slices.Grow(q.room.keys[:0], len(flights))
	for _, f := range flights {
		keys, scope.Background = append(keys, &f.demand), scope.Background && f.policy.Background
	}
	if err := e.guards.Admit(&q.pass, keys); err != nil {
		q.cancel()
		e.failLoad(flights, err)
		late, _ := errors.AsType[*admit.LateError](err)
		for _, f := range flights {
			f.result.late = late
		}
		return
	}
	for _, f := range flights {
		f.query, f.state = q, loading
		if f.demand.Withdrawn() {
			f.fail(admit.ErrWithdrawn)
		}
	}
}

// load runs a query on a goroutine of its own, which user code may end or never leave, and waits for
// it as long as the load timeout allows.
func (e *Engine) load(flights []*flight) {
	first := flights[0]
	q, tick := first.query, e.ticks.Add(1)
	q.batched = e.config.BatchSize > 0 && (len(flights) > 1 || first.policy.Batch && !first.batching.singly)
	q.merged = len(flights) > 1 && first.batching.merged
	q.rows, q.inputs = slices.Grow(q.room.rows[:0], len(flights)), slices.Grow(q.room.inputs[:0], len(flights))
	for _, f := range flights {
		e.flights.update(f, func(l *listing) { l.started = tick })
		q.rows, q.inputs = append(q.rows, Row{Key: f.key, HoldUntil: f.lease.ReplicaLagUntil()}), append(q.inputs, input{origin: f.origin})
	}
	e.instance.UserCode.Go(func() {
		tasks.Finally(func() error { return e.execute(q) }, func(err error) {
			q.err = err
			q.ended.Store(true)
			q.cancel()
		})
	})

	<-q.pass.Scope.Done()
	var err error
	if q.ended.Load() {
		err = q.err
	} else {
		err = fmt.Errorf("it outlasted the load timeout of %v: %w", e.config.LoadTimeout, q.pass.Scope.Err())
	}
	if err != nil && e.instance.Closed() {
		err = context.Canceled // which says nothing of the database
	}
	q.pass.Report(err)
	switch {
	case err == nil:
		for i, f := range flights {
			e.takeRow(f, i, tick)
		}
	case admit.Classify(err) == admit.DatabaseFull:
		e.turnAway(flights, err)
	case len(flights) > 1 && worthSplitting(err):
		first.batching.err = err
		setState(flights, splitting)
	default:
		e.failLoad(flights, err)
	}
}

// execute asks the database, and makes records of what it says.
func (e *Engine) execute(q *query) (err error) {
	var ends []func(error)
	e.instance.Dependencies.Begin(&q.reads)
	q.began = time.Now()
	e.meter.LoadStarted()
	tasks.Finally(func() error {
		ctx := e.loadContext(q, &ends)
		if q.batched {
			return e.source.LoadBatch(ctx, q.rows)
		}
		return e.source.Load(ctx, &q.rows[0])
	}, func(failure error) {
		// A function that stops at a cancellation may report no rows instead of an error.
		err, q.took = cmp.Or(failure, q.pass.Scope.Err()), time.Since(q.began)
		e.meter.LoadEnded(len(q.rows), q.pass.Scope.Background, q.took, err)
		for _, end := range slices.Backward(ends) {
			e.meter.Observe(func() { end(err) })
		}
		q.pass.Release(err)
	})
	if err != nil {
		return err
	}
	e.encode(q)
	return nil
}

// encode makes records of a query's rows. They can be cached if nothing that they were built from has changed.
func (e *Engine) encode(q *query) {
	q.proven = e.ticks.Add(1)
	built, holdUntil, err := q.reads.Finish()
	if err != nil {
		e.meter.Warn(meter.Uncached, "a value is not cached: it has too many dependencies", err)
	}
	q.built = built
	dependencies := built.Set.Encode()
	for i := range q.rows {
		row := &q.rows[i]
		row.HoldUntil, row.FromStale = max(row.HoldUntil, holdUntil), built.Stale
		row.Record = entry.Record{LoadedAt: q.began.UnixMilli(), Dependencies: dependencies}
		q.inputs[i].err = tasks.Protect(func() error { return e.source.Encode(row) })
		row.Cacheable = row.Cacheable && !built.Unproven
	}
}

// takeRow gives f what its query found.
func (e *Engine) takeRow(f *flight, index int, tick uint64) {
	row, err := &f.query.rows[index], f.query.inputs[index].err
	switch {
	case row.Unsure && !f.policy.check:
		f.state = rechecking
	case err != nil:
		f.fail(e.meter.Wrap("storing the value", err))
	default:
		f.row, f.state = row, filling
		f.result = Result{
			Value: row.Value, Uncopyable: row.Uncopyable, Loaded: true, LoadedAt: row.Record.LoadedAt, tick: tick,
			Stale: row.FromStale, Built: f.query.built, proven: f.query.proven,
		}
		f.result.Built.HoldUntil = row.HoldUntil
	}
}

// turnAway sends flights back to the queue. The load cap has heard that the database is full, and has given way.
func (e *Engine) turnAway(flights []*flight, err error) {
	for _, f := range flights {
		f.turnedAway++
	}
	if flights[0].turnedAway < maxTurnedAway {
		setState(flights, queued)
	} else {
		e.failLoad(flights, fmt.Errorf("%w: it has no free connection: %w", admit.ErrOverloaded, err))
	}
}

// failLoad fails flights whose query was refused or gave an error.
func (e *Engine) failLoad(flights []*flight, err error) {
	err = e.meter.Wrap("load", err)
	if e.instance.Closed() {
		err = instance.ErrClosed
	}
	for _, f := range flights {
		f.fail(err)
		// A guard that refused background work may admit the same load for a reader.
		f.result.inconclusive = f.policy.Background && errors.Is(err, admit.ErrOverloaded)
	}
}

// blamesKey reports whether an error counts as a failure of the keys that were being loaded.
func blamesKey(err error) bool { return admit.IsFailure(err) && !errors.Is(err, instance.ErrClosed) }
