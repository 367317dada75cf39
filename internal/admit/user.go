package admit

import (
	"context"
	"fmt"

	"github.com/corral/corral/internal/tasks"
)

var errGuardLate = fmt.Errorf("%w: no guard admitted it within the load timeout", ErrOverloaded)

// Contain makes a user's guard safe to call. It runs on a goroutine of its own, which it may end or
// never leave.
func Contain(guard Guard, goroutines *tasks.Group) Guard {
	type verdict struct {
		done func(error)
		err  error
	}
	return func(ctx context.Context, load Load) (func(error), error) {
		verdicts := make(chan verdict)
		goroutines.Go(func() {
			var v verdict
			v.err = tasks.Isolate(func() (err error) {
				v.done, err = guard(ctx, load)
				return err
			})
			select {
			case verdicts <- v:
			case <-ctx.Done():
				if v.err == nil && v.done != nil {
					_ = tasks.Protect(func() error { v.done(errGuardLate); return nil }) // nobody is left to tell
				}
			}
		})
		select {
		case v := <-verdicts:
			return v.done, v.err
		case <-ctx.Done():
			return nil, errGuardLate
		}
	}
}
