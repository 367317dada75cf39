package flight

import (
	"sync"
	"time"
)

// mergeWait is the longest that misses are collected while a query is under way.
const mergeWait = 25 * time.Millisecond

// batchClass says which flights may share a query.
type batchClass uint8

const (
	sound   batchClass = iota
	suspect            // its last load failed, so it stays away from sound keys
	alone
)

// batching is how a flight is loaded together with others.
type batching struct {
	class  batchClass
	merged bool   // with other callers' misses
	singly bool   // by the load function, since a batch could not say whether its row exists
	origin uint64 // names the failed batch that it is from
	err    error  // why the batch that it leads failed
}

// planBatches decides which of the flights that are ready to load go together.
func (e *Engine) planBatches(flights []*flight) {
	var last *flight
	count := 0
	for _, f := range flights {
		if f.state != queued {
			continue
		}
		f.batching.class = e.batchClassOf(f)
		if f.batching.class == sound {
			last = f
			count++
		}
	}
	// A nested load is not merged: the other keys would be taken for part of its parent.
	if count == 1 && last.demand.Parent == nil && (!last.policy.Batch || last.wait.since != 0) {
		last.state = merging
	}
}

func (e *Engine) batchClassOf(f *flight) batchClass {
	if e.config.BatchSize == 0 || f.listing.private {
		return alone
	}
	// Failures on other instances may be theirs, not the key's.
	failures := max(min(f.seen.View.Failures(), uint8(suspect)), e.failing.last(f.demand.Hash).count)
	return batchClass(min(failures, uint8(alone)))
}

// merger collects the single misses that arrive during a query, for the next one.
type merger struct {
	mu      sync.Mutex
	running int
	queue   []*flight
	timer   *time.Timer
}

// merge loads f at once if no merged query is running, and otherwise leaves it for the next.
func (e *Engine) merge(f *flight) {
	f.batching.merged, f.state = true, queued
	m := &e.merger
	m.mu.Lock()
	m.queue = append(m.queue, f)
	if m.running > 0 && len(m.queue) < e.config.BatchSize {
		if m.timer == nil {
			m.timer = time.AfterFunc(mergeWait, func() { e.flushMerged(0) })
		}
		m.mu.Unlock()
		return
	}
	flights := m.take()
	m.mu.Unlock()
	e.runMerged(flights)
}

// take starts a query with what is queued. m.mu is held.
func (m *merger) take() []*flight {
	if m.timer != nil {
		m.timer.Stop()
	}
	flights := m.queue
	m.queue, m.timer = nil, nil
	if flights != nil {
		m.running++
	}
	return flights
}

func (e *Engine) runMerged(flights []*flight) {
	e.run(flights)
	e.flushMerged(1)
}

func (e *Engine) flushMerged(ended int) {
	m := &e.merger
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running -= ended
	if flights := m.take(); flights != nil {
		e.instance.Tasks.Go(func() { e.runMerged(flights) })
	}
}
