package flight

import (
	"context"
	"sync"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/tasks"
)

// Observer holds the functions of a corral.Observer that concern loads. Cause may be nil.
type Observer struct {
	Cause func(caller context.Context) context.Context
	Load  func(ctx context.Context, load admit.Load, causes []context.Context) (context.Context, func(error))
}

// lentContext has the values of a caller's context until the call returns, and none after. Web
// frameworks reuse a request's context for the next request.
type lentContext struct {
	context.Context // Background: it never ends

	mu     sync.RWMutex
	caller context.Context
}

func (c *lentContext) Value(key any) any {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.caller == nil {
		return nil
	}
	return c.caller.Value(key)
}

// origin is what a flight has of the call that began it. It is nil if no option asks for any of that.
type origin struct {
	lent    lentContext
	carried context.Context   // from WithLoadContext
	causes  []context.Context // one for each observer
}

// newOrigin runs the user's functions on the caller's context. Call callReturns on the result.
func (e *Engine) newOrigin(caller context.Context, policy Policy) (*origin, error) {
	carry := e.config.Carry != nil && !policy.Background
	if !carry && e.config.Observers == nil {
		return nil, nil
	}
	o := &origin{lent: lentContext{Context: context.Background(), caller: caller}}
	for _, observer := range e.config.Observers {
		var cause context.Context = &o.lent
		if observer.Cause != nil {
			e.meter.Observe(func() { cause = observer.Cause(&o.lent) })
		}
		o.causes = append(o.causes, cause)
	}
	if !carry {
		return o, nil
	}
	return o, tasks.Isolate(func() error {
		o.carried = e.config.Carry(context.Background(), &o.lent)
		return nil
	})
}

func (o *origin) callReturns() {
	if o != nil {
		o.lent.mu.Lock()
		defer o.lent.mu.Unlock()
		o.lent.caller = nil
	}
}

// loadContext returns the context that the load function is given, and adds to ends what observers
// want called at the load's end.
func (e *Engine) loadContext(q *query, ends *[]func(error)) context.Context {
	var ctx context.Context = &q.pass.Scope
	if first := q.inputs[0].origin; first != nil && first.carried != nil && !q.merged {
		ctx = carried{ctx, first.carried}
	}
	for i, observer := range e.config.Observers {
		causes := make([]context.Context, len(q.inputs))
		for key, in := range q.inputs {
			causes[key] = in.origin.causes[i]
		}
		var end func(error)
		ctx, end = observer.Load(ctx, q.pass.Scope.Load, causes)
		if end != nil {
			*ends = append(*ends, end)
		}
	}
	return ctx
}

// carried takes only values from the user's context.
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
