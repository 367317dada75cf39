// Package admit stands before the database. Each load passes the breaker, the user's guards and the
// load cap, in that order, and any of them may delay or refuse it.
package admit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/tasks"
)

// ErrOverloaded matches every refusal.
var ErrOverloaded = errors.New("refused to protect the database")

// IsFailure tells a load that failed from one that was refused.
func IsFailure(err error) bool { return err != nil && !errors.Is(err, ErrOverloaded) }

// Load describes one call of a load or batch function, as corral.LoadInfo does.
type Load struct {
	Name       string
	Keys       int
	Background bool
}

// Guard is corral.Guard's method.
type Guard func(context.Context, Load) (done func(error), err error)

// Chain is one Loader's guards.
type Chain struct {
	meter   *meter.Meter
	breaker *breaker
	guards  []Guard
}

// NewChain returns a chain of a new breaker and then guards.
func NewChain(m *meter.Meter, guards ...Guard) *Chain {
	c := &Chain{meter: m, guards: guards}
	c.breaker = newBreaker(c.breakerChanged)
	return c
}

// breakerChanged takes the failure that opened the breaker, or nil when it has closed.
func (c *Chain) breakerChanged(cause error) {
	kind := meter.BreakerClose
	if cause != nil {
		kind = meter.BreakerOpen
	}
	c.meter.Emit(meter.Event{Kind: kind, Count: 1, Err: cause})
	c.meter.LogChange(cause, "the database is failing; loads are refused for a while", "the database is answering again")
}

// Breaker returns the state of the breaker.
func (c *Chain) Breaker() State { return c.breaker.state() }

// Begin makes s the scope of a load of keys, which may last until ctx ends.
func (c *Chain) Begin(ctx context.Context, s *Scope, keys []*Key, background bool) {
	s.Context, s.chain, s.keys = ctx, c, keys
	s.Load = Load{Name: c.meter.Name(), Keys: len(keys), Background: background}
	for _, key := range keys {
		key.loader.Store(s)
		if len(keys) > 1 {
			key.batched.Store(true)
		}
	}
}

// Pass holds what the guards that admitted one load are owed.
type Pass struct {
	tellBreaker func(error)
	dones       []func(error)
	room        [2]func(error)
}

// Admit takes a load past every guard. Unless it refuses, call p.Release and p.Report once each.
func (c *Chain) Admit(s *Scope, p *Pass) error {
	err := c.ask(s, p)
	if err == nil {
		return nil
	}
	if !errors.Is(err, ErrOverloaded) {
		err = fmt.Errorf("%w: %w", ErrOverloaded, err)
	}
	c.meter.Emit(meter.Event{Kind: meter.Refusal, Count: 1, Err: err})
	p.Report(err)
	_ = tasks.Isolate(func() error { p.Release(err); return nil }) // the refusal says more than a guard's panic
	return err
}

func (c *Chain) ask(s *Scope, p *Pass) (err error) {
	p.tellBreaker, err = c.breaker.admit(s)
	if err != nil {
		return err
	}
	p.dones = p.room[:0]
	for _, guard := range c.guards {
		done, err := guard(s, s.Load)
		if err != nil {
			return err
		}
		p.dones = append(p.dones, done)
	}
	return s.Err()
}

// Release tells the guards that the load has left the database, which may be long after its timeout.
func (p *Pass) Release(err error) {
	for done := range slices.Values(p.dones) {
		if done != nil {
			defer done(err) // in reverse order, and even if another panics
		}
	}
}

// Report tells the breaker what the load's callers will be told.
func (p *Pass) Report(err error) {
	if p.tellBreaker != nil {
		p.tellBreaker(err)
	}
}
