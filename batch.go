package corral

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	maxBatchSize = 10_000
	// mergeWait is the longest that a miss waits for company behind a query under way.
	mergeWait = 25 * time.Millisecond
	// When this many parts of a failed batch all fail too, the cause is not a bad key.
	hopelessParts = 8
)

// WithBatch gives the Loader a function that loads many keys in one query, and leaves missing rows
// out of its map. GetMany, Warm and Refresh use it, and single misses and due refreshes that coincide
// are merged into it. If a batch fails, it is split to find the key at fault.
func WithBatch[K comparable, V any](load func(context.Context, []K) (map[K]V, error)) Option[K, V] {
	return func(c *config) {
		c.require(load != nil, "WithBatch: the function is nil")
		c.batch = load
	}
}

// WithBatchSize sets the most keys that the batch function is given at once. The default is 100.
func WithBatchSize(keys int) Setting {
	return func(c *config) {
		c.require(keys > 0 && keys <= maxBatchSize, "WithBatchSize: %d is not from 1 to %d", keys, maxBatchSize)
		c.batchSize = keys
	}
}

// dispatch loads flights that are ready, in as few queries as is safe.
func (l *Loader[K, V]) dispatch(flights []*flight[K, V]) {
	if len(flights) == 0 {
		return
	}
	if l.batch == nil {
		for i := 1; i < len(flights); i++ {
			l.tasks.Go(func() { l.run(flights[i:i+1], false) })
		}
		l.run(flights[:1], false)
		return
	}
	// Keys that have failed before stay away from the others, and the second time from each other.
	var sound, suspect []*flight[K, V]
	for _, f := range flights {
		switch failures := max(f.view.Failures(), l.failing.last(l.fence, f.hash).count); {
		case failures > 1 || f.private:
			l.tasks.Go(func() { l.run([]*flight[K, V]{f}, false) })
		case failures == 1:
			suspect = append(suspect, f)
		default:
			sound = append(sound, f)
		}
	}
	if suspect != nil {
		l.tasks.Go(func() { l.run(suspect, false) })
	}
	if len(sound) == 1 && sound[0].parent == nil && (sound[0].want == wantOne || sound[0].since != 0) {
		l.merge(sound[0])
	} else if sound != nil {
		l.run(sound, false)
	}
}

// run loads flights in one query, or in several if that fails, and lands them.
func (l *Loader[K, V]) run(flights []*flight[K, V], merged bool) {
	if err := l.attempt(flights, merged, 0); err != nil {
		l.isolate(flights, merged, err)
	}
}

// attempt lands the flights if their query succeeds. origin, unless zero, names the failed batch that they are from.
func (l *Loader[K, V]) attempt(flights []*flight[K, V], merged bool, origin uint64) error {
	first := flights[0]
	outcomes, err := l.call(&query[K, V]{
		flights: flights, merged: merged && len(flights) > 1, info: LoadInfo{origin: origin},
		batched: l.batch != nil && (len(flights) > 1 || first.want != wantOne && !first.singly),
	})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(outcomes, func(o outcome[V]) bool { return o.unsure }) {
		l.settle(flights, outcomes)
		return nil
	}
	var unsure []*flight[K, V]
	for i, f := range flights {
		if f.singly = outcomes[i].unsure; f.singly {
			unsure = append(unsure, f)
		} else {
			l.tasks.Go(func() { l.settle(flights[i:i+1], outcomes[i:i+1]) })
		}
	}
	for lane := range slices.Chunk(unsure, (len(unsure)+parallelChunks-1)/parallelChunks) {
		l.tasks.Go(func() {
			for i := range lane {
				l.run(lane[i:i+1], false)
			}
		})
	}
	return nil
}

// isolate halves a failed batch again and again, so that a bad key fails alone.
func (l *Loader[K, V]) isolate(flights []*flight[K, V], merged bool, cause error) {
	type part struct {
		flights []*flight[K, V]
		err     error
	}
	deadline, origin := time.Now().Add(l.loadTimeout), flights[0].hash
	for failed, hopeless := []part{{flights, cause}}, false; len(failed) > 0; {
		var next []part
		tried := 0
		for _, p := range failed {
			if hopeless || len(p.flights) == 1 || !blamesKey(p.err) ||
				errors.Is(p.err, context.DeadlineExceeded) || time.Now().After(deadline) {
				l.fail(p.flights, p.err)
				continue
			}
			for half := range slices.Chunk(p.flights, (len(p.flights)+1)/2) {
				tried++
				if err := l.attempt(half, merged, origin); err != nil {
					next = append(next, part{half, err})
				}
			}
		}
		failed, hopeless = next, tried >= hopelessParts && len(next) == tried
	}
}

func (l *Loader[K, V]) askBatch(ctx context.Context, keys []K, outcomes []outcome[V]) error {
	rows, err := l.batch(ctx, slices.Clone(keys)) // it may sort or otherwise change its argument
	if err != nil {
		if !l.nulls.means(err) {
			return err
		}
		rows = nil // "not found" does not say which
	}
	matched := 0
	for i, key := range keys {
		value, ok := rows[key]
		if ok {
			matched++
		}
		outcomes[i].value, outcomes[i].null = value, !ok || l.codec.isNilPointer(&value)
	}
	// A row under a key that was not asked for may be one that was: MySQL finds "ABC" for "abc".
	if err != nil || matched != len(rows) {
		for i := range outcomes {
			outcomes[i].unsure = outcomes[i].null
		}
	}
	return nil
}

// merger gathers the single misses that arrive while a query is under way into the next one.
type merger[K comparable, V any] struct {
	mu      sync.Mutex
	running int
	queue   []*flight[K, V]
	timer   *time.Timer
}

func (l *Loader[K, V]) merge(f *flight[K, V]) {
	m := &l.merger
	m.mu.Lock()
	m.queue = append(m.queue, f)
	if m.running > 0 && len(m.queue) < l.batchSize {
		if m.timer == nil {
			m.timer = time.AfterFunc(mergeWait, func() { l.flushMerged(0) })
		}
		m.mu.Unlock()
		return
	}
	flights := m.take()
	m.mu.Unlock()
	l.runMerged(flights)
}

// take starts a query with what is queued. m.mu is held.
func (m *merger[K, V]) take() (flights []*flight[K, V]) {
	if m.timer != nil {
		m.timer.Stop()
	}
	if flights, m.queue, m.timer = m.queue, nil, nil; flights != nil {
		m.running++
	}
	return flights
}

func (l *Loader[K, V]) runMerged(flights []*flight[K, V]) {
	l.run(flights, true)
	l.flushMerged(1)
}

func (l *Loader[K, V]) flushMerged(ended int) {
	m := &l.merger
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running -= ended
	if flights := m.take(); flights != nil {
		l.tasks.Go(func() { l.runMerged(flights) })
	}
}
