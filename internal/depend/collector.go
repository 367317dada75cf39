package depend

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/mono"
)

// ErrTooManyFleets is why a value with more than MaxFleets is not cached.
var ErrTooManyFleets = fmt.Errorf("it depends on more than %d Loaders", MaxFleets)

// ContextKey is the key under which a load's context holds its *Collector.
type ContextKey struct{}

// Collector is the context of one load, and gathers what the load reads.
type Collector struct {
	context.Context
	tracker atomic.Pointer[Tracker] // nil before Begin
	began   time.Duration
	starts  map[*Follower]position // from before the load; it does not change

	mu      sync.Mutex
	fleets  map[*Follower]*collected
	outcome Outcome
}

// collected is what a load has read from one fleet.
type collected struct {
	since  position            // from before all those reads
	hashes map[uint64]struct{} // nil for all rows
}

// Outcome is what a value, or an answer, was built from. It is zero for one with no dependencies.
type Outcome struct {
	// Set is its dependencies, unless it is Unproven: one of them has changed, or may have.
	Set      *Set
	Unproven bool
	// Stale says that it was built from an answer past its TTL.
	Stale bool
	// HoldUntil is the Unix millisecond until which its own row may have been read old, as from a replica.
	HoldUntil int64
}

// Value implements context.Context. What a guard reads with it, before the load, is no dependency.
func (c *Collector) Value(key any) any {
	if _, ok := key.(ContextKey); ok && c.tracker.Load() != nil {
		return c
	}
	return c.Context.Value(key)
}

// Begin comes before the load function. It reads the logs that the Loader's values have needed so far,
// so that only changes from now on count against this load.
func (t *Tracker) Begin(c *Collector) {
	known := *t.known.Load()
	rounds := make([]*round, len(known))
	for i, f := range known {
		rounds[i] = f.catchUp(true)
	}
	if len(known) > 0 {
		c.starts = make(map[*Follower]position, len(known))
	}
	for i, f := range known {
		if at, err := rounds[i].wait(c); err == nil {
			c.starts[f] = at
		}
	}
	c.began = mono.Now()
	c.tracker.Store(t)
}

// WillRead adds keys and tags that the load is about to read through their Loader.
func (c *Collector) WillRead(ctx context.Context, f *Follower, hashes []uint64) {
	if len(hashes) == 0 {
		return
	}
	since, ok := c.knownPosition(f)
	if !ok {
		var err error
		since, err = f.catchUp(true).wait(ctx)
		ok = err == nil
	}
	c.add(f, since, ok, slices.Values(hashes))
}

func (c *Collector) knownPosition(f *Follower) (position, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if fleet := c.fleets[f]; fleet != nil {
		return fleet.since, true
	}
	since, ok := c.starts[f]
	return since, ok
}

// HasRead adds keys and tags whose rows the load may have read already.
func (c *Collector) HasRead(f *Follower, hashes []uint64) {
	if len(hashes) == 0 {
		return
	}
	since, ok := c.starts[f]
	if !ok {
		since, ok = f.positionBefore(c.began)
	}
	c.add(f, since, ok, slices.Values(hashes))
}

// Took adds what another Loader's answer was built from.
func (c *Collector) Took(built Outcome) {
	for _, src := range built.Set.list() {
		var hashes iter.Seq[uint64]
		if src.rows != allRows {
			hashes = src.rows.hashes
		}
		c.add(src.follower, src.since, true, hashes)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	o := &c.outcome
	o.Unproven, o.Stale, o.HoldUntil = o.Unproven || built.Unproven, o.Stale || built.Stale, max(o.HoldUntil, built.HoldUntil)
	if built.Set != nil {
		o.HoldUntil = max(o.HoldUntil, built.Set.holdUntil)
	}
}

// add takes rows, or with nil all rows, that had not changed by a position, if one is known.
func (c *Collector) add(f *Follower, since position, known bool, hashes iter.Seq[uint64]) {
	c.tracker.Load().learn(f)
	c.mu.Lock()
	defer c.mu.Unlock()
	fleet := c.fleets[f]
	if !known || fleet != nil && !fleet.since.sameLog(since) {
		c.outcome.Unproven = true
		return
	}
	if c.fleets == nil {
		c.fleets = map[*Follower]*collected{}
	}
	if fleet == nil {
		fleet = &collected{since, map[uint64]struct{}{}}
		c.fleets[f] = fleet
	}
	fleet.since.offset = min(fleet.since.offset, since.offset)
	if hashes != nil && fleet.hashes != nil {
		for hash := range hashes {
			fleet.hashes[hash] = struct{}{}
		}
	}
	if hashes == nil || len(fleet.hashes) > MaxRows {
		fleet.hashes = nil
	}
}

// Finish comes after the load function, and proves that nothing it read has changed since. It also returns
// the Unix millisecond until which the load may have read an old row all the same, as from a replica.
func (c *Collector) Finish() (_ Outcome, holdUntil int64, err error) {
	outcome, set := c.gathered()
	if set == nil || outcome.Unproven {
		return outcome, 0, nil
	}
	if len(set.sources) > MaxFleets {
		return Outcome{Unproven: true, Stale: outcome.Stale}, 0, ErrTooManyFleets
	}
	sets := []*Set{set}
	_ = c.tracker.Load().prove(context.Background(), sets) // fails only with its context
	outcome.Set, outcome.Unproven = sets[0], sets[0] == nil
	for _, src := range outcome.Set.list() {
		set.holdUntil = max(set.holdUntil, src.follower.holdUntil(src.rows))
	}
	return outcome, set.holdUntil, nil
}

func (c *Collector) gathered() (Outcome, *Set) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fleets == nil {
		return c.outcome, nil
	}
	set := &Set{holdUntil: c.outcome.HoldUntil}
	for f, fleet := range c.fleets {
		hashes := entry.AppendWords(nil, slices.Collect(maps.Keys(fleet.hashes)))
		set.sources = append(set.sources, source{f.space.Prefix, f.space.Name, fleet.since, rows(hashes), f})
	}
	return c.outcome, set
}
