package corral

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/tasks"
)

const maxCap = 1 << 20

// Guard stands before the database, and may delay or refuse each call of a load or batch function.
// One Guard can serve several Loaders.
type Guard interface {
	// Admit returns an error to refuse the load; its callers then get one that matches both that and
	// ErrOverloaded. It may wait until ctx ends, which happens at the load timeout, when the load's last
	// caller has left, and when the load has become nested. In the last case Admit is called again.
	//
	// Otherwise done, unless nil, is called once when the load has ended: with nil if the database
	// answered, even "not found"; with the load's error; or, if a later guard refused, with an error
	// that matches ErrOverloaded.
	Admit(ctx context.Context, load LoadInfo) (done func(error), err error)
}

// LoadInfo describes one call of a load or batch function.
type LoadInfo struct {
	// Name is the Loader's.
	Name string
	// Keys is how many keys are loaded.
	Keys int
	// Background is set for refreshes and warm-up, which no reader waits for.
	Background bool
	// Nested is set if a load function, of any Loader, is waiting for this load. A guard that limits
	// concurrency must not keep it waiting for the loads that are running: one of them may be that one.
	Nested bool
}

// WithGuard adds a guard. A load passes the breaker, then these in the order given, then the load cap.
func WithGuard(guard Guard) Setting {
	return option("WithGuard", func(c *config) {
		limit, isCap := guard.(*LoadCap)
		c.require(guard != nil, "the guard is nil")
		c.require(!isCap || limit != nil && limit.limit != nil, "a LoadCap must come from NewLoadCap, with a positive size")
		// A load that took two slots of one cap could wait for itself.
		if !isCap || !slices.Contains(c.userGuards, guard) {
			c.userGuards = append(c.userGuards, guard)
		}
	})
}

// WithMaxLoads caps this Loader's loads in flight; see LoadCap. The default is 64.
func WithMaxLoads(n int) Setting {
	return option("WithMaxLoads", func(c *config) {
		c.require(n > 0 && n <= maxCap, "%d is not from 1 to %d", n, maxCap)
		c.maxLoads = n
	})
}

// LoadCap is a Guard that limits loads in flight. Each Loader has its own; give one to several with
// WithGuard to cap them together, as when they use one connection pool.
//
// Loads over the cap wait in a bounded queue, and leave it when their last caller does. They are refused
// at once if recent load times show that the answer would come after the callers' deadlines, that the
// wait would be over 3 s (or two loads, if that is longer), or that the database has stalled. Background
// loads take at most half of the slots, and a load started from within another uses that one's slot.
//
// When the database says that it has too many connections, the cap falls to what the database
// accepted, and the load is queued again. The cap grows back within seconds, and never beyond n.
type LoadCap struct{ limit *admit.Cap }

// NewLoadCap returns a cap of n loads. New refuses one whose n is not positive.
func NewLoadCap(n int) *LoadCap {
	if n <= 0 {
		return &LoadCap{}
	}
	return &LoadCap{admit.NewCap(n)}
}

// Admit implements Guard.
func (c *LoadCap) Admit(ctx context.Context, load LoadInfo) (func(error), error) {
	return c.limit.Admit(ctx, admit.Load(load))
}

// guardsOf returns the user's guards and then the Loader's own cap.
func guardsOf(c *config, goroutines *tasks.Group) (guards []admit.Guard) {
	for _, guard := range c.userGuards {
		if loadCap, ok := guard.(*LoadCap); ok {
			guards = append(guards, loadCap.limit)
			continue
		}
		ask := func(ctx context.Context, load admit.Load) (func(error), error) {
			return guard.Admit(ctx, LoadInfo(load))
		}
		guards = append(guards, admit.UserGuard{Ask: ask, Goroutines: goroutines})
	}
	return append(guards, admit.NewCap(c.maxLoads))
}

// BreakerState is the state of the circuit breaker, which gives a failing database a rest.
type BreakerState uint8

// The states of the breaker.
const (
	// BreakerClosed lets loads through.
	BreakerClosed BreakerState = iota
	// BreakerHalfOpen lets one load through at a time, to see whether the database is back.
	BreakerHalfOpen
	// BreakerOpen refuses loads.
	BreakerOpen
)

func (s BreakerState) String() string {
	if s > BreakerOpen {
		return "unknown"
	}
	return [...]string{"closed", "half-open", "open"}[s]
}
