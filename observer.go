package corral

import (
	"context"
	"iter"
	"log/slog"
	"time"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/meter"
)

// Observer is told what a Loader does. Any of its functions may be nil. They are called from many
// goroutines, some on the path of a read, so they must be quick. A panic in one is logged.
type Observer struct {
	// Event is called for everything that Stats counts.
	Event func(Event)

	// Cause is called by a read that may start a load, and returns what Load is to get for that read.
	// caller has the values of the read's context, but only until the read returns: copy what is needed,
	// such as a span. Without Cause, Load gets caller itself.
	Cause func(caller context.Context) context.Context

	// Load is called as a load starts. causes has a context for the read behind each of its keys; see
	// Cause. The load function gets the context that Load returns, which must derive from ctx and take
	// no values from causes. end, unless nil, is called when the load has ended.
	Load func(ctx context.Context, load LoadInfo, causes []context.Context) (_ context.Context, end func(error))

	// Attach is called by New with the Loader's Stats method, for metrics that are read on demand at
	// no cost to reads. detach, unless nil, is called by Close.
	Attach func(stats func() Stats) (detach func())
}

// WithObserver adds an observer.
func WithObserver(observer Observer) Setting {
	return option("WithObserver", func(c *config) { c.observers = append(c.observers, observer) })
}

// WithLogger sets where changes of state are logged. The default is slog.Default. Each message
// appears at most once or twice in 10 s, and none holds a cached value.
func WithLogger(logger *slog.Logger) Setting {
	return option("WithLogger", func(c *config) {
		c.require(logger != nil, "the logger is nil (slog.DiscardHandler gives silence)")
		c.logger = logger
	})
}

// Event is something that happened Count times. It never holds a key or a value.
type Event struct {
	// Name is the Loader's.
	Name  string
	Kind  EventKind
	Count int
	// Duration is set for EventLoad and EventBloomBuild.
	Duration time.Duration
	// Err is the cause, where there is one.
	Err error
}

// EventKind is a kind of Event. Each has a counter in Stats, where its meaning is given.
type EventKind uint8

// The kinds of event.
const (
	EventLocalHit EventKind = iota
	EventRedisHit
	EventMiss
	EventNullHit
	EventStale
	EventKeyRejection
	EventBloomRejection
	EventShared
	EventWait
	EventLoad
	EventLoadedKey
	EventLoadError
	EventRefresh
	EventRefusal
	EventRevokedFill
	EventUncached
	EventNullOverBudget
	EventDamaged
	EventInvalidation
	EventPending
	EventRedisError
	EventRedisDown
	EventRedisUp
	EventBreakerOpen
	EventBreakerClose
	EventBloomBuild
	EventAudit
	EventAuditMismatch
)

// EventKinds lists every kind of event.
func EventKinds() iter.Seq[EventKind] {
	return func(yield func(EventKind) bool) {
		for kind := range EventKind(len(meter.Kinds)) {
			if !yield(kind) {
				return
			}
		}
	}
}

// String returns the kind's name, in lower case with underscores.
func (k EventKind) String() string {
	if int(k) >= len(meter.Kinds) {
		return "unknown"
	}
	return meter.Kinds[k].Name
}

func newMeter(name string, c *config) *meter.Meter {
	var listeners []func(meter.Event)
	for _, observer := range c.observers {
		if observer.Event != nil {
			listeners = append(listeners, func(e meter.Event) {
				observer.Event(Event{Name: name, Kind: EventKind(e.Kind), Count: e.Count, Duration: e.Duration, Err: e.Err})
			})
		}
	}
	return meter.New(name, c.logger, listeners...)
}

func loadObservers(observers []Observer) (loads []flight.Observer) {
	for _, observer := range observers {
		if observer.Load != nil {
			load := func(ctx context.Context, load admit.Load, causes []context.Context) (context.Context, func(error)) {
				return observer.Load(ctx, LoadInfo(load), causes)
			}
			loads = append(loads, flight.Observer{Cause: observer.Cause, Load: load})
		}
	}
	return loads
}

// attach gives the observers a Stats method, and returns the function that detaches them.
func attach(observers []Observer, m *meter.Meter, stats func() Stats) (detachAll func()) {
	var detachers []func()
	for _, observer := range observers {
		if observer.Attach != nil {
			m.Observe(func() { detachers = append(detachers, observer.Attach(stats)) })
		}
	}
	return func() {
		for _, detach := range detachers {
			if detach != nil {
				m.Observe(detach)
			}
		}
	}
}
