package admit

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/tasks"
)

// Key is the key of a flight, as the loads around it see it.
type Key struct {
	Hash uint64
	Text string
	// Parent is the load whose function began the flight, if one did.
	Parent *Scope
	// lender is a load whose function has joined the flight, and so is waiting for it.
	lender atomic.Pointer[Scope]
	// loader is the flight's own load, once it has one.
	loader atomic.Pointer[Scope]
	// batched is set once it has been loaded with other keys, and urgent once a reader has joined.
	batched, urgent atomic.Bool
}

// Joined tells the flight's load who else waits for it. A reader takes it out of the queue for
// background loads. A load lends it its slots: otherwise loads that all wait for flights queued
// behind them would fill the load cap and stop.
func (s *Key) Joined(reader bool, from *Scope) {
	news := reader && !s.urgent.Swap(true)
	if from != nil {
		s.lender.Store(from)
	}
	if f := s.loader.Load(); f != nil && (news || from != nil) {
		tasks.Signal(f.offers())
	}
}

// Scope is the context of one load. Reads made with it are known to be nested in that load.
type Scope struct {
	context.Context
	Load
	// Origin is the same for the loads of one key, and for the parts of one batch.
	Origin uint64

	chain *Chain
	keys  []*Key

	mu      sync.Mutex
	permits []*permit
	offered chan struct{}
}

type scopeKey struct{}

// Value implements context.Context.
func (f *Scope) Value(key any) any {
	if _, ok := key.(scopeKey); ok {
		return f
	}
	return f.Context.Value(key)
}

// ScopeOf returns the load that ctx belongs to, or nil.
func ScopeOf(ctx context.Context) *Scope {
	f, _ := ctx.Value(scopeKey{}).(*Scope)
	return f
}

// parent returns the load that f is nested in. The flights of such a load all have the same one.
func (f *Scope) parent() *Scope { return f.keys[0].Parent }

// Nesting says how a read made within f stands to the loads of its own Loader. f may be nil.
//
// A key that one of them is loading by itself is a cycle. Under a batch there may be none, but the
// key can be in that batch, or in one that waits for it, so the read must wait for no other load.
func (f *Scope) Nesting(chain *Chain, text string) (nested, cycle, underBatch bool) {
	for ; f != nil; f = f.parent() {
		if f.chain == chain {
			nested = true
			cycle = cycle || len(f.keys) == 1 && f.keys[0].Text == text
			underBatch = underBatch || f.keys[0].batched.Load()
		}
	}
	return nested, cycle, underBatch
}

// urgent reports whether a reader has come to wait for f, which may be nil.
func (f *Scope) urgent() bool {
	return f != nil && slices.ContainsFunc(f.keys, func(s *Key) bool { return s.urgent.Load() })
}

func (f *Scope) offers() chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.offered == nil {
		f.offered = make(chan struct{}, 1)
	}
	return f.offered
}

func (f *Scope) hold(s *permit) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.permits = append(f.permits, s)
}

// permitToBorrow returns a permit under limit that belongs to a load which is waiting for f.
func (f *Scope) permitToBorrow(limit *Cap) *permit {
	if s := f.parent().nearestPermit(limit); s != nil {
		return s
	}
	for _, key := range f.keys {
		if s := key.lender.Load().nearestPermit(limit); s != nil {
			return s
		}
	}
	return nil
}

func (f *Scope) nearestPermit(limit *Cap) *permit {
	for ; f != nil; f = f.parent() {
		if s := f.permitUnder(limit); s != nil {
			return s
		}
	}
	return nil
}

func (f *Scope) permitUnder(limit *Cap) *permit {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.permits {
		if s.limit == limit && s.users.Load() > 0 {
			if s.lent == nil {
				s.lent = make(chan struct{}, 1)
			}
			return s
		}
	}
	return nil
}
