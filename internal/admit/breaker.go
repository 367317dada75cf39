package admit

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/mono"
)

const (
	// The database is suspect when loads of this many different keys fail with no success between them.
	breakerKeys = 10
	breakerRest = time.Second
)

var errBreakerOpen = fmt.Errorf("%w: the database is failing, and the circuit breaker is open", ErrOverloaded)

// State is the state of a breaker. Its values are those of corral.BreakerState.
type State uint8

// The states.
const (
	Closed State = iota
	HalfOpen
	Open
)

// Health is what reloading a key that was good lately showed.
type Health uint8

// The results of that check.
const (
	Unchecked Health = iota // there is no such key
	Healthy
	Unhealthy
)

// Check loads a key that was good lately, in a Scope with Check set. It is nested in parent, which may
// be nil, like the load that has raised the doubt.
type Check func(parent *Scope) Health

// breaker gives a failing database a rest. Each key counts once in a run of failures, and before the
// breaker opens it checks the database with a good key, so that bad keys cannot open it or keep it open.
type breaker struct {
	meter *meter.Meter
	check Check
	// troubled is false while nothing below is set, and then loads do not take the lock.
	troubled atomic.Bool

	mu        sync.Mutex
	failed    []uint64      // the origins in this run of failures
	checking  chan struct{} // closed when the check under way has ended
	tripped   bool
	restUntil time.Duration
	trial     *Scope // the one load that is let through after the rest
}

func (b *breaker) state() State {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case !b.tripped:
		return Closed
	case mono.Now() < b.restUntil:
		return Open
	}
	return HalfOpen
}

func (b *breaker) admit(s *Scope) error {
	// A nested load is part of one that was admitted, perhaps as the only one.
	if !b.troubled.Load() || s.Check || s.parent().Nesting(s.chain, "").Nested {
		return nil
	}
	for {
		checking, err := b.decide(s)
		if checking == nil {
			return err
		}
		select {
		case <-checking:
		case <-s.Done():
			return errBreakerOpen
		}
	}
}

// decide returns the verdict on s or, while a closed breaker checks the database, what to wait for.
func (b *breaker) decide(s *Scope) (checking <-chan struct{}, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case !b.tripped:
		return b.checking, nil
	case mono.Now() < b.restUntil || b.trial != nil || b.checking != nil:
		return nil, errBreakerOpen
	}
	b.trial = s
	return nil, nil
}

// report takes the end of a load that was admitted. It may check the database, and so take a while.
func (b *breaker) report(s *Scope, err error) {
	fault := Classify(err)
	switch {
	case err == nil && !b.troubled.Load():
	case err == nil || fault == BadStatement: // the database has answered
		b.reset()
	default:
		checking := b.count(s, fault)
		if checking == nil {
			return
		}
		defer b.endCheck(checking)
		health := b.check(s.parent())
		if health != Healthy {
			b.trip(err)
		}
	}
}

// count records a failure. If the caller must now check the database, it returns the new b.checking.
func (b *breaker) count(s *Scope, fault Fault) chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	wasTrial := b.trial == s
	if wasTrial {
		b.trial = nil
	}
	if fault == NoFault || fault == DatabaseFull || s.Check || slices.Contains(b.failed, s.Origin) {
		return nil
	}
	b.failed = append(b.failed[max(0, len(b.failed)-4*breakerKeys):], s.Origin)
	b.troubled.Store(true)
	suspect := wasTrial || !b.tripped && len(b.failed) >= breakerKeys
	if !suspect || b.checking != nil {
		return nil
	}
	b.checking = make(chan struct{})
	return b.checking
}

func (b *breaker) endCheck(checking chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.checking == checking {
		b.stopChecking()
	}
}

func (b *breaker) stopChecking() {
	if b.checking != nil {
		close(b.checking)
	}
	b.checking = nil
}

// trip opens the breaker, or renews its rest.
func (b *breaker) trip(cause error) {
	b.mu.Lock()
	opened := !b.tripped && len(b.failed) > 0 // or else a load has succeeded meanwhile
	if opened || b.tripped {
		b.tripped, b.restUntil = true, mono.Now()+breakerRest
	}
	b.mu.Unlock()
	if opened {
		b.announce(meter.BreakerOpen, cause)
	}
}

func (b *breaker) reset() {
	b.mu.Lock()
	closed := b.tripped
	b.failed, b.tripped, b.trial = nil, false, nil
	b.stopChecking()
	b.troubled.Store(false)
	b.mu.Unlock()
	if closed {
		b.announce(meter.BreakerClose, nil)
	}
}

// announce runs users' observers, and so is called without the lock.
func (b *breaker) announce(kind meter.Kind, cause error) {
	b.meter.Emit(meter.Event{Kind: kind, Count: 1, Err: cause})
	b.meter.LogChange(cause, "the database is failing; loads are refused for a while", "the database is answering again")
}
