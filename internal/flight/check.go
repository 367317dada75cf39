package flight

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/admit"
)

const (
	// goodKeySpacing is how often, in milliseconds, the good key is replaced by a newer one.
	goodKeySpacing = 1000
	// minCheckTime is how long a check may take, unless its key is known to be slow.
	minCheckTime = time.Second
)

// goodKey is a key that had a row lately. Loading it again tells a failing database from bad keys,
// whatever the load function does. A missing row would not serve: the function may say so unasked.
type goodKey struct {
	latest atomic.Pointer[sample]
	since  atomic.Int64 // Unix milliseconds
}

type sample struct {
	key  any
	text string
	hash uint64
	took time.Duration // zero for a hit
}

// WantsGoodKey reports whether NoteGoodKey should be called for a key that has a row. now is in Unix
// milliseconds.
func (e *Engine) WantsGoodKey(now int64) bool {
	age := now - e.good.since.Load()
	return age >= goodKeySpacing || age < -goodKeySpacing
}

// NoteGoodKey takes a read that found a row in Redis, and its key.
func (e *Engine) NoteGoodKey(key any, r *Read) {
	e.good.note(r.View.Now, &sample{key: key, text: r.View.Key, hash: r.Hash})
}

// noteGoodKey takes a flight that has its result.
func (e *Engine) noteGoodKey(f *flight, took time.Duration) {
	if now := max(f.seen.View.Now, f.result.LoadedAt); f.result.Value != nil && e.WantsGoodKey(now) {
		e.good.note(now, &sample{key: f.key, text: f.demand.Text, hash: f.demand.Hash, took: took})
	}
}

func (g *goodKey) note(now int64, s *sample) {
	g.since.Store(now)
	g.latest.Store(s)
}

// checkDatabase loads the good key, under the load cap, and stores nothing.
func (e *Engine) checkDatabase(parent *admit.Scope, batched bool) admit.Health {
	good := e.good.latest.Load()
	if good == nil {
		return admit.Unchecked
	}
	f := &flight{
		state: queued, key: good.key, policy: Policy{Background: true, Batch: batched, check: true},
		demand: admit.Demand{Hash: good.hash, Text: good.text, Parent: parent}, listing: listing{private: true},
	}
	f.demand.Join(admit.Caller{Keep: true})
	f.origin, _ = e.newOrigin(context.Background(), f.policy) // only carrying can fail
	answered := make(chan bool, 1)
	e.instance.Tasks.Go(func() {
		e.runUntil([]*flight{f}, filling)
		answered <- f.result.Err == nil
	})
	limit := time.NewTimer(max(minCheckTime, 2*good.took))
	defer limit.Stop()
	select {
	case ok := <-answered:
		if ok {
			return admit.Healthy
		}
	case <-limit.C:
	}
	return admit.Unhealthy
}
