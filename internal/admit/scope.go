package admit

import (
	"context"
	"slices"
	"sync"
)

// Scope is the context of one load. Reads made with it are known to be nested in that load.
type Scope struct {
	context.Context
	Load
	// Origin is the same for the loads of one key, and for the parts of one batch.
	Origin uint64
	// Retry marks a load that has waited its turn once already.
	Retry bool
	// Check marks the load that tells the breaker whether the database answers.
	Check bool

	chain *Chain
	keys  []*Demand

	mu      sync.Mutex
	permits []*permit
	room    [1]*permit    // for the usual number of them
	change  chan struct{} // made when somebody waits for one
}

type scopeKey struct{}

// Value implements context.Context.
func (s *Scope) Value(key any) any {
	if _, ok := key.(scopeKey); ok {
		return s
	}
	return s.Context.Value(key)
}

// ScopeOf returns the load that ctx belongs to, or nil.
func ScopeOf(ctx context.Context) *Scope {
	s, _ := ctx.Value(scopeKey{}).(*Scope)
	return s
}

// parent returns the load that s is nested in. The keys of such a load all have the same one.
func (s *Scope) parent() *Scope { return s.keys[0].Parent }

// Nesting is how a read stands to the loads of its own Loader that it is made within.
type Nesting struct {
	Nested bool
	// Cycle says that one of them is loading the read's key by itself.
	Cycle bool
	// UnderBatch says that the key may be in one of them, or in a batch that waits for one. The read
	// must then wait for no other load.
	UnderBatch bool
}

// Nesting describes a read of a key within s, which may be nil, by the Loader with these guards.
func (s *Scope) Nesting(guards *Chain, text string) (n Nesting) {
	for ; s != nil; s = s.parent() {
		if s.chain == guards {
			n.Nested = true
			n.Cycle = n.Cycle || len(s.keys) == 1 && s.keys[0].Text == text
			n.UnderBatch = n.UnderBatch || s.keys[0].wasBatched()
		}
	}
	return n
}

// watch returns the interest in the load, and a channel that is closed when that may have changed.
func (s *Scope) watch() (_ interest, change <-chan struct{}) {
	s.mu.Lock()
	if s.change == nil {
		s.change = make(chan struct{})
	}
	change = s.change
	s.mu.Unlock()
	return s.interest(), change
}

func (s *Scope) interest() (sum interest) {
	for _, key := range s.keys {
		key.addTo(&sum)
	}
	if parent := s.parent(); parent != nil && !slices.Contains(sum.lenders, parent) {
		sum.lenders = append(sum.lenders, parent)
	}
	return sum
}

// changed wakes those who watch s, which may be nil.
func (s *Scope) changed() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.change != nil {
		close(s.change)
		s.change = nil
	}
}

func (s *Scope) hold(p *permit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.permits == nil {
		s.permits = s.room[:0]
	}
	s.permits = append(s.permits, p)
}

// permitUnder returns the permit of s under a cap, or else that of the nearest load around it. The
// cap's lock is held.
func (s *Scope) permitUnder(c *Cap) *permit {
	for ; s != nil; s = s.parent() {
		s.mu.Lock()
		permits := s.permits
		s.mu.Unlock()
		for _, p := range permits {
			if p.cap == c && !p.ended {
				return p
			}
		}
	}
	return nil
}
