package corral

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/corral/corral/internal/tasks"
)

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

	// origin is the same for the loads of one key, and for the parts of one batch.
	origin uint64
}

// WithGuard adds a guard. A load passes the breaker, then these in the order given, then the load cap.
func WithGuard(guard Guard) Setting {
	return func(c *config) {
		limit, isCap := guard.(*LoadCap)
		if c.require(guard != nil && (!isCap || limit != nil), "WithGuard: the guard is nil") && isCap {
			c.require(limit.slots != nil, "WithGuard: a LoadCap must come from NewLoadCap, with a positive size")
		}
		// A load that took two slots of one cap could wait for itself.
		if !isCap || !slices.Contains(c.userGuards, guard) {
			c.userGuards = append(c.userGuards, guard)
		}
	}
}

// guards is a Loader's guards in order. The first is the breaker.
type guards struct {
	all     []Guard
	breaker *breaker
}

func (g *guards) init(in *instance) {
	g.breaker = newBreaker(in)
	g.all = slices.Concat([]Guard{g.breaker}, in.userGuards, []Guard{NewLoadCap(in.maxLoads)})
}

// pass holds what the guards that admitted one load are owed.
type pass struct {
	mu    sync.Mutex
	dones []func(error)
	begun bool
	room  [4]func(error)
}

func (g *guards) admit(ctx context.Context, load LoadInfo, p *pass) (err error) {
	tasks.Finally(func() error {
		for _, guard := range g.all {
			done, err := guard.Admit(ctx, load)
			if err != nil {
				return err
			}
			p.add(done)
		}
		return ctx.Err()
	}, func(refusal error) {
		if err = refusal; err == nil {
			return
		}
		if !errors.Is(err, ErrOverloaded) {
			err = fmt.Errorf("%w: %w", ErrOverloaded, err)
		}
		p.end(err)
	})
	return err
}

func (p *pass) add(done func(error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dones == nil {
		p.dones = p.room[:0]
	}
	p.dones = append(p.dones, done)
}

func (p *pass) begin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.begun = true
}

func (p *pass) end(err error) {
	p.mu.Lock()
	dones := p.dones
	p.dones = nil
	p.mu.Unlock()
	for _, done := range dones {
		if done != nil {
			defer done(err) // in reverse order, and even if another panics
		}
	}
}

// abandon tells the breaker of a load that has timed out, and reports whether it had begun. The other
// guards wait for its real end, since it is still at the database.
func (p *pass) abandon(err error) (begun bool) {
	var tellBreaker func(error)
	p.mu.Lock()
	if begun = p.begun; len(p.dones) > 0 {
		tellBreaker, p.dones[0] = p.dones[0], nil
	}
	p.mu.Unlock()
	if !begun {
		err = ErrOverloaded
	}
	if tellBreaker != nil {
		tellBreaker(err)
	}
	return begun
}
