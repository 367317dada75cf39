package corral

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/internal/tasks"
)

// WithLoadTimeout bounds one call of the load or batch function, with its wait for the guards. The
// default is 10 s. Its callers get an error at that time, even if the function ignores its context.
func WithLoadTimeout(d time.Duration) Setting {
	return func(c *config) { c.loadTimeout = c.duration("WithLoadTimeout", d, positive) }
}

// WithLoadContext carries chosen values, such as a trace or a logger, from a caller's context to the
// load that the caller starts: carry returns load with those values added. A load has none otherwise,
// since a transaction or a tenant among them would put the wrong rows in the cache for everyone.
// It is not called for background loads, or for those merged from several callers.
func WithLoadContext(carry func(load, caller context.Context) context.Context) Setting {
	return func(c *config) {
		c.require(carry != nil, "WithLoadContext: the function is nil")
		c.loadContext = carry
	}
}

// query is one call of the load or the batch function.
type query[K comparable, V any] struct {
	frame
	flights []*flight[K, V]
	info    LoadInfo
	batched bool
	merged  bool
	pass    pass

	// Set by the query's goroutine before it closes done.
	done     chan struct{}
	err      error
	outcomes []outcome[V]
}

// call runs a query on a goroutine of its own, which user code may end or never leave, and waits
// for it as long as the load timeout allows.
func (l *Loader[K, V]) call(q *query[K, V]) ([]outcome[V], error) {
	ctx, cancel := context.WithTimeout(context.Background(), l.loadTimeout)
	defer cancel()
	q.Context, q.instance, q.done = ctx, l.instance, make(chan struct{})
	q.info.Name, q.info.Keys, q.info.Background = l.name, len(q.flights), true
	q.subjects = make([]*subject, len(q.flights))
	for i, f := range q.flights {
		q.info.Background = q.info.Background && f.want.background()
		q.subjects[i] = &f.subject
		if f.loader.Store(&q.frame); len(q.flights) > 1 {
			f.batched.Store(true)
		}
	}
	if q.info.origin == 0 {
		q.info.origin = q.flights[0].hash
	}

	l.userCode.Go(func() {
		tasks.Finally(func() error { return l.execute(q) }, func(err error) {
			q.err = err
			close(q.done)
		})
	})
	select {
	case <-q.done:
		return q.outcomes, q.err
	case <-l.ctx.Done():
		return nil, ErrClosed
	case <-ctx.Done():
	}
	err := fmt.Errorf("it outlasted the load timeout of %v: %w", l.loadTimeout, ctx.Err())
	if !q.pass.abandon(err) {
		return nil, fmt.Errorf("%w: no guard admitted it within the load timeout of %v", ErrOverloaded, l.loadTimeout)
	}
	return nil, err
}

// execute passes the guards, asks the database, and makes records of what it says.
func (l *Loader[K, V]) execute(q *query[K, V]) (err error) {
	if err := l.guards.admit(&q.frame, q.info, &q.pass); err != nil {
		l.emit(Event{Kind: EventRefusal, Count: 1, Err: err})
		return err
	}
	q.pass.begin()
	tick := l.ticks.Add(1)
	for _, f := range q.flights {
		l.flights.update(f, func() { f.started = tick })
	}
	start := time.Now()
	outcomes := make([]outcome[V], len(q.flights))
	var ended []func(error)
	var took time.Duration
	l.loading.Add(1)
	tasks.Finally(func() error {
		ctx := l.contextFor(q, &ended)
		if q.batched {
			keys := make([]K, len(q.flights))
			for i, f := range q.flights {
				keys[i] = f.key
			}
			return l.askBatch(ctx, keys, outcomes)
		}
		return l.askOne(ctx, q.flights[0].key, &outcomes[0].held)
	}, func(failure error) {
		if err = failure; err == nil {
			// A function that stops at a cancellation may report no rows instead of an error.
			err = q.Err()
		}
		l.loading.Add(-1)
		took = time.Since(start)
		l.loadEnded(q.info, took, err, ended)
		q.pass.end(err)
	})
	if err != nil {
		return err
	}
	for i, f := range q.flights {
		o := &outcomes[i]
		o.source, o.tick, o.loaded, o.slow = FromLoad, tick, start, took > time.Millisecond/2
		if o.err = tasks.Protect(func() error { return l.makeRecord(f, o) }); o.err != nil {
			o.err = l.wrap("storing the value", o.err)
		}
	}
	q.outcomes = outcomes
	return nil
}

func (l *Loader[K, V]) askOne(ctx context.Context, key K, h *held[V]) error {
	value, err := l.load(ctx, key)
	switch {
	case err != nil && !l.nulls.means(err):
		return err
	case err != nil || l.codec.isNilPointer(&value):
		h.null = true
	default:
		h.value = value
	}
	return nil
}

// contextFor returns the context that the load function is given.
func (l *Loader[K, V]) contextFor(q *query[K, V], ended *[]func(error)) context.Context {
	var ctx context.Context = &q.frame
	if l.loadContext != nil && !q.info.Background && !q.merged {
		ctx = carried{&q.frame, l.loadContext(context.Background(), q.flights[0].caller)}
	}
	for _, observer := range l.observers {
		if observer.Load == nil {
			continue
		}
		var causes []context.Context
		for _, f := range q.flights {
			causes = append(causes, f.caller)
		}
		var end func(error)
		ctx, end = observer.Load(ctx, q.info, causes)
		*ended = append(*ended, end)
	}
	return ctx
}

// carried takes only values from the user's context, whatever else that has of the caller's.
type carried struct {
	context.Context
	values context.Context
}

func (c carried) Value(key any) any {
	if own := c.Context.Value(key); own != nil {
		return own
	}
	return c.values.Value(key)
}

// blamesKey reports whether an error counts as a failure of the keys that were being loaded.
func blamesKey(err error) bool { return !errors.Is(err, ErrOverloaded) && !errors.Is(err, ErrClosed) }
