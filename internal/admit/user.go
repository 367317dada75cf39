package admit

import (
	"context"
	"errors"
	"fmt"

	"github.com/corral/corral/internal/tasks"
)

var (
	errGuardLate = fmt.Errorf("%w: no guard admitted it within the load timeout", ErrOverloaded)
	errNowNested = fmt.Errorf("%w: the load has become a nested one, and asks again", ErrOverloaded)
)

// UserGuard calls a user's guard, on a goroutine of its own which that may end or never leave.
type UserGuard struct {
	Ask        func(context.Context, Load) (done func(error), err error)
	Goroutines *tasks.Group
}

// Admit implements Guard. If a load function comes to wait for this load, the guard is asked again
// with Nested set: it might be keeping this load waiting for that one.
func (g UserGuard) Admit(ctx context.Context, load Load) (func(error), error) {
	done, err := g.admit(ctx, load)
	if errors.Is(err, errNowNested) {
		load.Nested = true
		return g.admit(ctx, load)
	}
	return done, err
}

type verdict struct {
	done func(error)
	err  error
}

func (g UserGuard) admit(ctx context.Context, load Load) (func(error), error) {
	asking, stopAsking := context.WithCancelCause(ctx)
	verdicts, abandoned := make(chan verdict), make(chan error, 1)
	g.Goroutines.Go(func() {
		var v verdict
		v.err = tasks.Isolate(func() (err error) {
			v.done, err = g.Ask(asking, load)
			return err
		})
		select {
		case verdicts <- v:
		case why := <-abandoned:
			if v.err == nil && v.done != nil {
				_ = tasks.Protect(func() error { v.done(why); return nil }) // nobody is left to tell of a panic
			}
		}
	})
	abandon := func(why error) (func(error), error) {
		abandoned <- why
		stopAsking(why)
		return nil, why
	}
	for scope := ScopeOf(ctx); ; {
		current, change := scope.watch()
		switch {
		case !current.wanted:
			return abandon(ErrWithdrawn)
		case len(current.lenders) > 0 && !load.Nested:
			return abandon(errNowNested)
		}
		select {
		case v := <-verdicts:
			return v.done, v.err // asking ends with ctx
		case <-ctx.Done():
			return abandon(errGuardLate)
		case <-change:
		}
	}
}
