package admit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"
)

const (
	// The breaker opens when loads of this many different keys fail with no success between them.
	breakerKeys = 10
	breakerRest = time.Second
)

var (
	errBreakerOpen = fmt.Errorf("%w: the database is failing, and the breaker is giving it a rest", ErrOverloaded)
	errNotCounted  = errors.New("not counted")
)

// State is the state of a breaker.
type State = gobreaker.State

// breaker is the guard for a database that fails. Each key counts once in a run of failures, so one
// that always fails can neither open the breaker nor keep it open.
type breaker struct {
	circuit *gobreaker.TwoStepCircuitBreaker[struct{}]
	changed func(cause error)
	tripped atomic.Bool // as last reported

	mu      sync.Mutex
	counted []uint64
	failing atomic.Bool
}

func newBreaker(changed func(cause error)) *breaker {
	return &breaker{changed: changed, circuit: gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     breakerRest,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= breakerKeys },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNotCounted) },
	})}
}

func (b *breaker) state() State { return b.circuit.State() }

func (b *breaker) admit(own *Scope) (func(error), error) {
	// A nested load is part of one that was admitted, perhaps as the only one.
	if nested, _, _ := own.parent().Nesting(own.chain, ""); nested {
		return nil, nil
	}
	if !b.failing.Load() && !b.tripped.Load() {
		// With no failure on record the circuit has nothing to decide, and its lock is not taken.
		return func(err error) {
			if err == nil && !b.failing.Load() {
				return
			}
			if done, refused := b.circuit.Allow(); refused == nil {
				b.record(done, own.Origin, err)
			}
		}, nil
	}
	done, err := b.circuit.Allow()
	if err != nil {
		return nil, errBreakerOpen
	}
	return func(err error) { b.record(done, own.Origin, err) }, nil
}

func (b *breaker) record(done func(error), origin uint64, err error) {
	verdict := b.verdict(origin, err)
	done(verdict)
	// Not from gobreaker's callback, which would run users' observers under its lock.
	switch {
	case verdict == nil:
		if b.tripped.Load() && b.state() == gobreaker.StateClosed && b.tripped.Swap(false) {
			b.changed(nil)
		}
	case !errors.Is(verdict, errNotCounted) && b.state() == gobreaker.StateOpen && !b.tripped.Swap(true):
		b.changed(err)
	}
}

func (b *breaker) verdict(origin uint64, err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case err == nil:
		b.counted = nil
		b.failing.Store(false)
	case !IsFailure(err), errors.Is(err, context.Canceled), slices.Contains(b.counted, origin):
		return errNotCounted
	default:
		b.counted = append(b.counted[max(0, len(b.counted)-4*breakerKeys):], origin)
		b.failing.Store(true)
	}
	return err
}
