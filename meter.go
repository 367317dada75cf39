package corral

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

// logSpacing is the least time between two log lines with one message.
const logSpacing = 10 * time.Second

// WithLogger sets where changes of state are logged. The default is slog.Default. Each message
// appears at most once or twice in 10 s, and none holds a cached value.
func WithLogger(logger *slog.Logger) Setting {
	return func(c *config) {
		c.require(logger != nil, "WithLogger: the logger is nil (slog.DiscardHandler gives silence)")
		c.logger = logger
	}
}

// meter counts, logs and tells observers.
type meter struct {
	loaderName string
	sink       *slog.Logger
	watchers   []Observer
	listeners  []func(Event)
	detach     []func()

	counters  [eventKinds]*xsync.Counter
	loading   atomic.Int64
	loadTime  atomic.Int64
	loadTimes [len(loadTimeBounds) + 1]atomic.Uint64

	logMu   sync.Mutex
	lastLog map[string]time.Duration
}

func newMeter(name string, c *config) *meter {
	m := &meter{loaderName: name, sink: c.logger.With("loader", name), watchers: c.observers, lastLog: map[string]time.Duration{}}
	for kind := range m.counters {
		m.counters[kind] = xsync.NewCounter()
	}
	for _, observer := range c.observers {
		if observer.Event != nil {
			m.listeners = append(m.listeners, observer.Event)
		}
	}
	return m
}

func (m *meter) attachObservers(stats func() Stats) {
	for _, observer := range m.watchers {
		if observer.Attach != nil {
			m.observe(func() { m.detach = append(m.detach, observer.Attach(stats)) })
		}
	}
}

func (m *meter) detachObservers() {
	for _, detach := range m.detach {
		if detach != nil {
			m.observe(detach)
		}
	}
}

func (m *meter) observe(call func()) {
	if err := tasks.Protect(func() error { call(); return nil }); err != nil {
		m.log(slog.LevelError, "an observer panicked", "cause", err)
	}
}

func (m *meter) count(kind EventKind, n int) {
	if m.listeners == nil {
		m.counters[kind].Add(int64(n))
	} else {
		m.emit(Event{Kind: kind, Count: n})
	}
}

func (m *meter) emit(e Event) {
	m.counters[e.Kind].Add(int64(e.Count))
	e.Name = m.loaderName
	for _, listener := range m.listeners {
		m.observe(func() { listener(e) })
	}
}

func (m *meter) countHit(tier EventKind, null, stale bool) {
	m.count(tier, 1)
	if null {
		m.count(EventNullHit, 1)
	}
	if stale {
		m.count(EventStale, 1)
	}
}

func (m *meter) loadEnded(load LoadInfo, took time.Duration, err error, ends []func(error)) {
	m.emit(Event{Kind: EventLoad, Count: 1, Duration: took, Err: err})
	bucket, _ := slices.BinarySearch(loadTimeBounds[:], took)
	m.loadTimes[bucket].Add(1)
	m.loadTime.Add(int64(took))
	m.count(EventLoadedKey, load.Keys)
	if load.Background {
		m.count(EventRefresh, 1)
	}
	if err != nil {
		m.emit(Event{Kind: EventLoadError, Count: 1, Err: err})
	}
	for _, end := range slices.Backward(ends) {
		if end != nil {
			m.observe(func() { end(err) })
		}
	}
}

func (m *meter) log(level slog.Level, message string, attrs ...any) {
	m.logTopic(message, level, message, attrs...)
}

// logTopic logs unless the topic was logged a short while ago, and reports whether it did.
func (m *meter) logTopic(topic string, level slog.Level, message string, attrs ...any) bool {
	now := mono.Now()
	m.logMu.Lock()
	maps.DeleteFunc(m.lastLog, func(_ string, at time.Duration) bool { return now-at >= logSpacing })
	_, recent := m.lastLog[topic]
	if !recent {
		m.lastLog[topic] = now
	}
	m.logMu.Unlock()
	if !recent {
		_ = tasks.Protect(func() error { // a handler that panics leaves nowhere to report it
			m.sink.Log(context.Background(), level, "corral: "+message, attrs...)
			return nil
		})
	}
	return !recent
}

// logChange logs the start of some trouble, or with a nil cause its end. However it flaps, the last
// line never says that all is well when it is not.
func (m *meter) logChange(cause error, trouble, relief string, attrs ...any) {
	which := fmt.Sprint(attrs...)
	if cause != nil {
		m.logTopic(trouble+which, slog.LevelWarn, trouble, append(attrs, "cause", cause)...)
	} else if m.logTopic(relief+which, slog.LevelInfo, relief, attrs...) {
		m.logMu.Lock()
		defer m.logMu.Unlock()
		delete(m.lastLog, trouble+which)
	}
}

// warn counts one event and logs it.
func (m *meter) warn(kind EventKind, message string, cause error) {
	m.emit(Event{Kind: kind, Count: 1, Err: cause})
	m.log(slog.LevelWarn, message, "cause", cause)
}

func (m *meter) uncached(message string, cause error) { m.warn(EventUncached, message, cause) }

func (m *meter) damaged(cause error) {
	m.warn(EventDamaged, "an entry in Redis is damaged, and will be loaded again", cause)
}

func (m *meter) nullOverBudget() {
	m.count(EventNullOverBudget, 1)
	m.log(slog.LevelWarn, "so many missing rows are asked for that not all are cached; WithBloom would keep them from the database")
}

func (in *instance) redisFailed(cause error) {
	if in.emit(Event{Kind: EventRedisError, Count: 1, Err: cause}); !in.closed.Load() && in.store.Link.NodesDown() == 0 {
		in.log(slog.LevelWarn, "a request to Redis failed; such reads go to the database", "cause", cause)
	}
}

func (m *meter) redisChanged(addr string, down error) {
	kind := EventRedisUp
	if down != nil {
		kind = EventRedisDown
	}
	m.emit(Event{Kind: kind, Count: 1, Err: down})
	m.logChange(down, "Redis is not answering; its reads go to the database", "Redis is answering again", "node", addr)
}

// breakerChanged takes the failure that opened the breaker, or nil when it has closed.
func (m *meter) breakerChanged(cause error) {
	kind := EventBreakerClose
	if cause != nil {
		kind = EventBreakerOpen
	}
	m.emit(Event{Kind: kind, Count: 1, Err: cause})
	m.logChange(cause, "the database is failing; loads are refused for a while", "the database is answering again")
}

func (m *meter) backlogChanged(cause error) {
	m.logChange(cause, "invalidations are pending; other instances may serve old rows until they are delivered",
		"no invalidation is pending any more")
}

func (m *meter) hearingChanged(cause error) {
	m.logChange(cause, "pub/sub is not available: results stay right, but the local tier and the "+
		"Bloom filter are bypassed and waiters poll", "pub/sub is available again")
}
