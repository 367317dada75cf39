package corral

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/instance"
)

const maxCap = 1 << 20

// Guard stands before the database, and may delay or refuse each call of a load or batch function.
// One Guard can serve several Loaders.
type Guard interface {
	// Admit returns an error to refuse the load; its callers then get one that matches both that and
	// ErrOverloaded. It may wait until ctx ends.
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
// Loads over the cap wait in a bounded queue. They are refused when it is full, when the wait would
// be over 3 s, or when no load has ended for a second. Background loads take at most half of the
// slots, and a load started from within another uses that one's slot.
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

func newGuards(c *config, in *instance.Instance) *admit.Chain {
	var guards []admit.Guard
	for _, guard := range append(c.userGuards, NewLoadCap(c.maxLoads)) {
		if loadCap, ok := guard.(*LoadCap); ok {
			guards = append(guards, loadCap.limit.Admit)
			continue
		}
		guards = append(guards, admit.Contain(func(ctx context.Context, load admit.Load) (func(error), error) {
			return guard.Admit(ctx, LoadInfo(load))
		}, &in.UserCode))
	}
	return admit.NewChain(in.Meter, guards...)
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

func (s BreakerState) String() string { return admit.State(s).String() }
