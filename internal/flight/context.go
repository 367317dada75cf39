package flight

import "context"

// loadContext returns the context that the load function is given, and adds to ends what observers
// want called at the load's end.
func (e *Engine) loadContext(q *query, carry bool, ends *[]func(error)) context.Context {
	var ctx context.Context = &q.scope
	if carry && e.config.Carry != nil {
		ctx = carried{ctx, e.config.Carry(context.Background(), q.inputs[0].caller)}
	}
	for _, observer := range e.config.Observers {
		causes := make([]context.Context, len(q.inputs))
		for i := range causes {
			causes[i] = q.inputs[i].caller
		}
		var end func(error)
		ctx, end = observer(ctx, q.scope.Load, causes)
		if end != nil {
			*ends = append(*ends, end)
		}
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
