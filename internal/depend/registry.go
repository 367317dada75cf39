package depend

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/recovery"
)

const (
	// A list of 1,000 rows shares a counter with one other row in 250, and is then checked in Redis again.
	fenceKeys = 1 << 17
	leaveWait = 200 * time.Millisecond
)

// registry holds one client's followers.
type registry struct {
	link   *link.Link
	closed atomic.Bool

	mu        sync.Mutex
	followers map[string]*Follower // by the start of their fleets' keys
}

// Follow returns the follower of a fleet on l's client. Call Release on it.
func Follow(l *link.Link, space *keyspace.Space) *Follower {
	r := link.Shared(l, func(own *link.Link) *registry {
		return &registry{link: own, followers: map[string]*Follower{}}
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.followers[space.Entries]
	if f == nil {
		f = &Follower{
			registry: r, space: space, recovery: recovery.Open(l, space.Prefix),
			asked: make(chan struct{}, 1), closed: make(chan struct{}),
		}
		r.followers[space.Entries] = f
	}
	f.users++
	return f
}

// Close is for link.Shared. Only Loaders on other clients can still be using the followers.
func (r *registry) Close() {
	r.closed.Store(true)
	r.mu.Lock()
	defer r.mu.Unlock()
	var closing sync.WaitGroup
	for _, f := range r.followers {
		closing.Go(func() { f.shutDown(context.Background()) })
	}
	closing.Wait()
}

func (f *Follower) retain() {
	f.registry.mu.Lock()
	defer f.registry.mu.Unlock()
	f.users++
}

// Release ends one use of f. It waits for Redis until ctx ends, and never long.
func (f *Follower) Release(ctx context.Context) {
	r := f.registry
	r.mu.Lock()
	f.users--
	last := f.users == 0
	if last && r.followers[f.space.Entries] == f {
		delete(r.followers, f.space.Entries)
	}
	r.mu.Unlock()
	if last {
		f.shutDown(ctx)
	}
}

func (f *Follower) shutDown(ctx context.Context) {
	f.closing.Do(func() {
		ctx, cancel := context.WithTimeout(ctx, leaveWait)
		defer cancel()
		close(f.closed)
		f.member.leave(ctx)
		f.recovery.Release(ctx)
	})
}

// member is a follower's place in its fleet, which it takes when a local tier first keeps a dependent
// value. The fleet's writers then wait for it, as for their own local tiers.
type member struct {
	mu     sync.Mutex
	left   bool
	joined chan struct{}
	state  atomic.Pointer[membership]
}

type membership struct {
	fleet *fleet.Fleet
	fence *fence.Table
	// heard counts the messages that fence has taken.
	heard atomic.Uint64
}

// membership joins the fleet in the background, if need be. It returns nil once f has left.
func (f *Follower) membership() *membership {
	m := &f.member
	if state := m.state.Load(); state != nil {
		return state
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.left || m.joined != nil {
		return m.state.Load()
	}
	state := &membership{fence: fence.New(fenceKeys)}
	state.fleet = fleet.New(fleet.Config{
		Link: f.registry.link, Space: f.space, Member: true, Apply: state.apply, PubSubLost: func(error) {},
	})
	m.joined = make(chan struct{})
	m.state.Store(state)
	go func() {
		defer close(m.joined)
		ctx, cancel := context.WithTimeout(context.Background(), leaveWait)
		defer cancel()
		state.fleet.Join(ctx)
	}()
	return state
}

func (m *membership) apply(message fleet.Message) {
	switch message.Kind {
	case fleet.Keys, fleet.Tags, fleet.Reloaded: // earlier versions send Reloaded for rows that changed, too
		m.fence.Bump(message.Hashes)
	case fleet.All:
		m.fence.BumpAll()
	default:
		return
	}
	m.heard.Add(1)
}

// Doubt makes local tiers check their dependents of this fleet in Redis again.
func (f *Follower) Doubt() {
	if state := f.member.state.Load(); state != nil {
		state.apply(fleet.Message{Kind: fleet.All})
	}
}

func (m *member) leave(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.left = true
	if state := m.state.Swap(nil); state != nil {
		<-m.joined
		state.fleet.Close(ctx)
	}
}
