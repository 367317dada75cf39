package corral

import (
	"context"
	"iter"
	"time"
)

// Observer is told what a Loader does. Any of its functions may be nil. They are called from many
// goroutines, some on the path of a read, so they must be quick. A panic in one is logged.
type Observer struct {
	// Event is called for everything that Stats counts.
	Event func(Event)

	// Load is called as a load starts. causes has the context of the read behind each of its keys,
	// which may have ended. The load function gets the context that Load returns, which must derive
	// from ctx and take no values from causes. end, unless nil, is called when the load has ended.
	Load func(ctx context.Context, load LoadInfo, causes []context.Context) (_ context.Context, end func(error))

	// Attach is called by New with the Loader's Stats method, for metrics that are read on demand at
	// no cost to reads. detach, unless nil, is called by Close.
	Attach func(stats func() Stats) (detach func())
}

// WithObserver adds an observer.
func WithObserver(observer Observer) Setting {
	return func(c *config) { c.observers = append(c.observers, observer) }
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

	eventKinds
)

// EventKinds lists every kind of event.
func EventKinds() iter.Seq[EventKind] {
	return func(yield func(EventKind) bool) {
		for kind := range eventKinds {
			if !yield(kind) {
				return
			}
		}
	}
}

// String returns the kind's name, in lower case with underscores.
func (k EventKind) String() string {
	if k >= eventKinds {
		return "unknown"
	}
	name, _ := new(Stats).counter(k)
	return name
}
