// Package meter counts what one Loader does, tells its observers, and writes its log.
package meter

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/tasks"
)

// LoadTimeBounds are the upper ends of the buckets that loads are counted in.
var LoadTimeBounds = [...]time.Duration{
	500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond,
	250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond,
	5 * time.Second, 10 * time.Second,
}

// Event is something that happened Count times.
type Event struct {
	Kind     Kind
	Count    int
	Duration time.Duration
	Err      error
}

// Meter belongs to one Loader or Invalidator.
type Meter struct {
	name      string
	listeners []func(Event)
	counters  counters

	loading   atomic.Int64
	loadTime  atomic.Int64
	loadTimes [len(LoadTimeBounds) + 1]atomic.Uint64

	logger  *slog.Logger
	logMu   sync.Mutex
	lastLog map[string]time.Duration
}

// New returns a meter that passes each event to the listeners.
func New(name string, logger *slog.Logger, listeners ...func(Event)) *Meter {
	return &Meter{
		name: name, listeners: listeners, counters: newCounters(),
		logger: logger.With("loader", name), lastLog: map[string]time.Duration{},
	}
}

// Name returns the Loader's name.
func (m *Meter) Name() string { return m.name }

// Wrap gives an error the form that users see.
func Wrap(name, doing string, err error) error {
	return fmt.Errorf("corral: %q: %s: %w", name, doing, err)
}

// Wrap is the function Wrap with the Loader's name.
func (m *Meter) Wrap(doing string, err error) error { return Wrap(m.name, doing, err) }

// Count records n events that have no cause or duration.
func (m *Meter) Count(kind Kind, n int) {
	m.counters.add(kind, n)
	if m.listeners != nil {
		m.tell(Event{Kind: kind, Count: n})
	}
}

// Emit records an event.
func (m *Meter) Emit(e Event) {
	m.counters.add(e.Kind, e.Count)
	m.tell(e)
}

func (m *Meter) tell(e Event) {
	for _, listener := range m.listeners {
		m.Observe(func() { listener(e) })
	}
}

// Observe calls a function of a user's observer. A panic in it is logged.
func (m *Meter) Observe(call func()) {
	if err := tasks.Protect(func() error { call(); return nil }); err != nil {
		m.Log(slog.LevelError, "an observer panicked", "cause", err)
	}
}

// Total returns the count of a kind of event.
func (m *Meter) Total(kind Kind) uint64 { return m.counters.total(kind) }

// LoadStarted records a call of the load or batch function.
func (m *Meter) LoadStarted() { m.loading.Add(1) }

// LoadEnded records the end of that call.
func (m *Meter) LoadEnded(keys int, background bool, took time.Duration, err error) {
	m.loading.Add(-1)
	m.Emit(Event{Kind: Load, Count: 1, Duration: took, Err: err})
	bucket, _ := slices.BinarySearch(LoadTimeBounds[:], took)
	m.loadTimes[bucket].Add(1)
	m.loadTime.Add(int64(took))
	m.Count(LoadedKey, keys)
	if background {
		m.Count(Refresh, 1)
	}
	if err != nil {
		m.Emit(Event{Kind: LoadError, Count: 1, Err: err})
	}
}

// Loading returns how many loads are under way.
func (m *Meter) Loading() int { return int(m.loading.Load()) }

// LoadTimes returns the time spent in loads, and how many took at most each of LoadTimeBounds.
func (m *Meter) LoadTimes() (total time.Duration, atMost [len(LoadTimeBounds)]uint64) {
	var sum uint64
	for i := range atMost {
		sum += m.loadTimes[i].Load()
		atMost[i] = sum
	}
	return time.Duration(m.loadTime.Load()), atMost
}
