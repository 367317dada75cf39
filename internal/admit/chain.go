// Package admit stands before the database. Each load passes the breaker, the user's guards and the
// load cap, in that order, and any of them may delay or refuse it.
package admit

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/tasks"
)

var (
	// ErrOverloaded matches every refusal.
	ErrOverloaded = errors.New("refused to protect the database")
	// ErrWithdrawn ends a load that nobody wants any more. Only guards get to see it.
	ErrWithdrawn = fmt.Errorf("%w: no caller is waiting for the load any more", ErrOverloaded)
)

// IsFailure tells a load that failed from one that was refused.
func IsFailure(err error) bool { return err != nil && !errors.Is(err, ErrOverloaded) }

// Load describes one call of a load or batch function, as corral.LoadInfo does.
type Load struct {
	Name       string
	Keys       int
	Background bool
	Nested     bool
}

// Guard is a Cap or a UserGuard.
type Guard interface {
	Admit(context.Context, Load) (done func(error), err error)
}

// Chain is one Loader's guards.
type Chain struct {
	meter   *meter.Meter
	breaker breaker
	guards  []Guard
}

// NewChain returns a chain of a new breaker and then guards.
func NewChain(m *meter.Meter, check Check, guards []Guard) *Chain {
	return &Chain{meter: m, breaker: breaker{meter: m, check: check}, guards: guards}
}

// Breaker returns the state of the breaker.
func (c *Chain) Breaker() State { return c.breaker.state() }

// Trip opens the breaker, for a failure that is known to be the database's.
func (c *Chain) Trip(cause error) { c.breaker.trip(cause) }

// Limit returns how many loads the caps allow at present.
func (c *Chain) Limit() int {
	limit := math.MaxInt
	for _, guard := range c.guards {
		if loadCap, ok := guard.(*Cap); ok {
			limit = min(limit, loadCap.Limit())
		}
	}
	return limit
}

// Pass is a load's way past the guards, and what they are owed.
type Pass struct {
	// The caller sets Context, Origin, Retry, Check and Background.
	Scope Scope

	dones []func(error)
	room  [2]func(error)
}

// Admit takes a load of keys past every guard. Unless it refuses, call p.Release and p.Report once each.
func (c *Chain) Admit(p *Pass, keys []*Demand) error {
	s := &p.Scope
	s.chain, s.keys = c, keys
	s.Name, s.Keys, s.Nested = c.meter.Name(), len(keys), s.parent() != nil
	for _, key := range keys {
		key.attach(s, len(keys) > 1)
	}
	err := c.ask(p)
	if err == nil {
		return nil
	}
	if !errors.Is(err, ErrOverloaded) {
		err = fmt.Errorf("%w: %w", ErrOverloaded, err)
	}
	if !errors.Is(err, ErrWithdrawn) {
		c.meter.Emit(meter.Event{Kind: meter.Refusal, Count: 1, Err: err})
	}
	p.Report(err)
	if len(p.dones) > 0 {
		_ = tasks.Isolate(func() error { p.Release(err); return nil }) // the refusal says more than a guard's panic
	}
	return err
}

// ask also starts the keys that are still wanted, and leaves their number in the scope.
func (c *Chain) ask(p *Pass) error {
	s := &p.Scope
	if err := c.breaker.admit(s); err != nil {
		return err
	}
	p.dones = p.room[:0]
	for _, guard := range c.guards {
		done, err := guard.Admit(s, s.Load)
		if err != nil {
			return err
		}
		if done != nil {
			p.dones = append(p.dones, done)
		}
	}
	if err := s.Err(); err != nil {
		return err
	}
	for _, key := range s.keys {
		if wanted := key.Start(); !wanted {
			s.Keys--
		}
	}
	if s.Keys == 0 {
		return ErrWithdrawn
	}
	return nil
}

// Release tells the guards that the load has left the database, which may be long after its timeout.
func (p *Pass) Release(err error) {
	for _, done := range p.dones {
		defer done(err) // in reverse order, and even if another panics
	}
}

// Report tells the breaker what the load's callers will be told.
func (p *Pass) Report(err error) { p.Scope.chain.breaker.report(&p.Scope, err) }
