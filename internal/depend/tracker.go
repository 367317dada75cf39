package depend

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
)

// Tracker is one Loader's knowledge of the fleets that its values are built from.
type Tracker struct {
	link   *link.Link
	prefix string
	local  bool

	mu     sync.Mutex // for those who change known
	known  atomic.Pointer[[]*Follower]
	closed bool
}

// NewTracker returns the tracker of a Loader, which has a local tier or not.
func NewTracker(l *link.Link, prefix string, local bool) *Tracker {
	t := &Tracker{link: l, prefix: prefix, local: local}
	t.known.Store(new([]*Follower))
	return t
}

// Close releases the followers, all at once: each may wait for a Redis that does not answer.
func (t *Tracker) Close(ctx context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	var releasing sync.WaitGroup
	for _, f := range *t.known.Swap(new([]*Follower)) {
		releasing.Go(func() { f.Release(ctx) })
	}
	releasing.Wait()
}

// learn adds f to the known followers. Those whose clients have closed go, and so does the oldest of too many.
func (t *Tracker) learn(f *Follower) {
	if slices.Contains(*t.known.Load(), f) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	old := *t.known.Load()
	if t.closed || slices.Contains(old, f) {
		return
	}
	f.retain()
	known := []*Follower{f}
	for _, other := range old {
		if other.registry.closed.Load() || len(known) == 4*MaxFleets {
			other.Release(context.Background())
		} else {
			known = append(known, other)
		}
	}
	t.known.Store(&known)
}

// followerFor returns the follower of a fleet that a record names, or nil. Where no load has shown
// otherwise, the fleet is taken to be on this Loader's Redis; if it is not, its log will not match.
func (t *Tracker) followerFor(src *source) *Follower {
	var namesake *Follower
	for _, f := range *t.known.Load() {
		if f.space.Name != src.name || f.space.Prefix != src.prefix || f.registry.closed.Load() {
			continue
		}
		if f.NoNewsOf(src.since.log, nil) {
			return f
		}
		if namesake == nil {
			namesake = f
		}
	}
	if namesake != nil || src.prefix != t.prefix { // this client may have no rights under another prefix
		return namesake
	}
	space, err := keyspace.New(t.prefix, strings.Clone(src.name))
	if err != nil {
		return nil
	}
	f := Follow(t.link, space)
	defer f.Release(context.Background())
	t.learn(f)
	return f
}

// Check returns the dependencies of each record if they still stand, and otherwise nil. It takes one
// round trip for all. It returns an error only if ctx ends.
func (t *Tracker) Check(ctx context.Context, records []*entry.Record) ([]*Set, error) {
	sets := make([]*Set, len(records))
	for i, record := range records {
		sets[i] = t.open(record)
	}
	err := t.prove(ctx, sets)
	for i, set := range sets {
		if slices.ContainsFunc(set.list(), func(src source) bool { return src.follower.voidedSince(records[i].LoadedAt) }) {
			sets[i] = nil
		}
	}
	return sets, err
}

func (t *Tracker) open(record *entry.Record) *Set {
	set, err := decode(record.Dependencies)
	if err != nil {
		return nil
	}
	for i := range set.sources {
		src := &set.sources[i]
		src.follower = t.followerFor(src)
		if src.follower == nil {
			return nil
		}
	}
	return set
}

// voidedSince reports whether a Cluster node may have lost an invalidation that a value loaded then was
// built without. The node's entries have been voided, but the log is on another node. Ask it after a round.
func (f *Follower) voidedSince(loadedAt int64) bool {
	const clockSkew = 1000
	return f.registry.link.Sharded() && loadedAt <= f.recovery.LastVoid()+clockSkew
}

// prove reads the logs behind sets, moves their positions to the logs' ends, and replaces with nil those that
// do not stand.
func (t *Tracker) prove(ctx context.Context, sets []*Set) error {
	rounds := map[*Follower]*round{}
	for _, set := range sets {
		if set != nil && t.local {
			set.mark()
		}
	}
	for _, set := range sets {
		for _, src := range set.list() {
			if rounds[src.follower] == nil {
				rounds[src.follower] = src.follower.catchUp(false)
			}
		}
	}
	for i, set := range sets {
		for at, src := range set.list() {
			end, err := rounds[src.follower].wait(ctx)
			if err != nil || !src.follower.stands(src.rows, src.since) {
				sets[i] = nil
			}
			set.sources[at].since = end
		}
	}
	return ctx.Err()
}

func (s *Set) list() []source {
	if s == nil {
		return nil
	}
	return s.sources
}
