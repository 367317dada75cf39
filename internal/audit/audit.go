// Package audit compares cached values with their rows.
//
// A commit comes before its invalidation, so a difference proves nothing by itself. It counts only if the
// same entry is still served a while later, and still differs.
package audit

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/tasks"
)

const (
	// spacing is the least time between two of the audit's loads.
	spacing = 100 * time.Millisecond
	// maxSamples and maxSuspects bound the keys that wait for their first and their second look.
	maxSamples  = 16
	maxSuspects = 256
)

// Observation is an answer from the cache or from the database.
type Observation struct {
	// Usable is false for no answer, an error, or one that is allowed to be old.
	Usable bool
	// Value points to the value, or is nil for a missing row.
	Value any
	Age   time.Duration
}

// Subject is the Loader that is audited.
type Subject[K comparable] struct {
	Cached, Load func(context.Context, K) Observation
	Repair       func(context.Context, ...K) error
	Text         func(K) string
}

// Auditor audits one Loader. It has a goroutine only while there is work.
type Auditor[K comparable] struct {
	instance *instance.Instance
	subject  Subject[K]
	delay    time.Duration
	samples  chan K
	arrived  chan struct{}

	mu       sync.Mutex
	running  bool
	suspects []suspect[K] // oldest first
}

// suspect is a key whose cached value differed from its row.
type suspect[K comparable] struct {
	key   K
	since time.Time
}

// New returns an auditor that believes a difference after that delay.
func New[K comparable](in *instance.Instance, subject Subject[K], delay time.Duration) *Auditor[K] {
	return &Auditor[K]{instance: in, subject: subject, delay: delay, samples: make(chan K, maxSamples), arrived: make(chan struct{}, 1)}
}

// HasRoom reports whether Offer would take a key.
func (a *Auditor[K]) HasRoom() bool { return len(a.samples) < maxSamples }

// Offer queues a key for an audit, if there is room. It keeps the key.
func (a *Auditor[K]) Offer(key K) {
	select {
	case a.samples <- key:
		a.mu.Lock()
		defer a.mu.Unlock()
		a.wake()
	default:
	}
}

// Compare is the first look at a key. It keeps the key.
func (a *Auditor[K]) Compare(key K, cached, loaded Observation) {
	if !cached.Usable || !loaded.Usable {
		return
	}
	a.instance.Meter.Count(meter.Audit, 1)
	if Differences(cached.Value, loaded.Value) == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	known := slices.ContainsFunc(a.suspects, func(s suspect[K]) bool { return s.key == key })
	if !known && len(a.suspects) < maxSuspects {
		a.suspects = append(a.suspects, suspect[K]{key, time.Now()})
		a.wake()
	}
}

// wake is called with a.mu held.
func (a *Auditor[K]) wake() {
	tasks.Signal(a.arrived)
	if !a.running {
		a.running = true
		a.instance.Tasks.Go(a.run)
	}
}

func (a *Auditor[K]) run() {
	ctx := a.instance.Context
	for ctx.Err() == nil {
		look, wait := a.next()
		switch {
		case look != nil:
			_ = tasks.Isolate(func() error { look(ctx); return nil }) // user code that crashes here crashes in reads too
			tasks.Sleep(ctx, spacing, nil)
		case wait > 0:
			tasks.Sleep(ctx, wait, a.arrived)
		default:
			return
		}
	}
}

// next returns the look that is due, or how long until one is, or neither when the work is done.
func (a *Auditor[K]) next() (look func(context.Context), wait time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.suspects) > 0 {
		first := a.suspects[0]
		wait = time.Until(first.since.Add(a.delay + a.instance.Purger.Lag()))
		if wait <= 0 {
			a.suspects = a.suspects[1:]
			return func(ctx context.Context) { a.confirm(ctx, first) }, 0
		}
	}
	select {
	case key := <-a.samples:
		return func(ctx context.Context) { a.sample(ctx, key) }, 0
	default:
		a.running = wait > 0
		return nil, wait
	}
}

func (a *Auditor[K]) sample(ctx context.Context, key K) {
	if cached := a.subject.Cached(ctx, key); cached.Usable {
		a.Compare(key, cached, a.subject.Load(ctx, key))
	}
}

func (a *Auditor[K]) confirm(ctx context.Context, s suspect[K]) {
	// The cache is asked last: an entry from before the first look has then outlasted both loads.
	loaded := a.subject.Load(ctx, s.key)
	waited := time.Since(s.since)
	cached := a.subject.Cached(ctx, s.key)
	if !loaded.Usable || !cached.Usable || cached.Age < waited-time.Millisecond {
		return
	}
	fields := Differences(cached.Value, loaded.Value)
	if fields == nil {
		return
	}
	m := a.instance.Meter
	m.Count(meter.AuditMismatch, 1)
	m.LogEach(slog.LevelError, "the audit found a wrong value in the cache, and invalidates it", "key", a.subject.Text(s.key), "fields", fields)
	_ = a.subject.Repair(ctx, s.key) // a failure is pending, and logged as that
}
