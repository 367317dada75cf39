// Package metrics lists what the exporters publish, so that both give the same names and meanings.
package metrics

import "github.com/corral/corral"

// The labels of every series, and the histogram that goes with the metrics in All.
const (
	LoaderLabel = "loader"
	CopyLabel   = "copy"

	LoadDuration     = "load_duration"
	LoadDurationHelp = "Time that calls of the load or batch function took."
)

// Metric is a counter or a gauge. Its name has neither a prefix nor a suffix.
type Metric struct {
	Name, Help string
	Counter    bool
	// Label tells the series apart. A metric with one series has none.
	Label  string
	Series []Series
}

// Series is one figure of Stats.
type Series struct {
	LabelValue string
	Read       func(*corral.Stats) int64
}

// All has every counter and gauge.
var All = []Metric{
	{Name: "reads", Help: "Keys read, by what became of the read.", Counter: true, Label: "result", Series: []Series{
		counted("local_hit", corral.EventLocalHit),
		counted("redis_hit", corral.EventRedisHit),
		counted("miss", corral.EventMiss),
		counted("key_rejection", corral.EventKeyRejection),
		counted("bloom_rejection", corral.EventBloomRejection),
	}},
	counter("null_hits", corral.EventNullHit, "Hits on a cached absence of a row."),
	counter("stale_answers", corral.EventStale, "Answers past their TTL."),
	counter("shared_loads", corral.EventShared, "Misses that joined another caller's load."),
	counter("waits", corral.EventWait, "Waits for another instance's load."),
	counter("loads", corral.EventLoad, "Calls of the load or batch function that have ended."),
	counter("loaded_keys", corral.EventLoadedKey, "Keys in the calls of the load or batch function."),
	counter("load_errors", corral.EventLoadError, "Loads that failed. A missing row is no failure."),
	counter("refreshes", corral.EventRefresh, "Loads made in the background: refresh and warm-up."),
	counter("refusals", corral.EventRefusal, "Loads refused by a guard, or because their key keeps failing."),
	counter("revoked_fills", corral.EventRevokedFill, "Values not stored, because their key was invalidated during the load."),
	counter("uncached_values", corral.EventUncached, "Values not stored: too large, not encodable, or given a bad lifetime."),
	counter("nulls_over_budget", corral.EventNullOverBudget, "Nulls not stored, because the fleet has written too many."),
	counter("damaged_entries", corral.EventDamaged, "Entries that could not be read, and were loaded again."),
	counter("invalidations", corral.EventInvalidation, "Keys and tags invalidated, and clears."),
	counter("pending_calls", corral.EventPending, "Invalidating calls that returned ErrPending."),
	counter("redis_errors", corral.EventRedisError, "Reads, claims and fills that Redis failed or refused."),
	{Name: "redis_transitions", Help: "Times that a Redis node went down or came back.", Counter: true, Label: "to", Series: []Series{
		counted("down", corral.EventRedisDown),
		counted("up", corral.EventRedisUp),
	}},
	{Name: "breaker_transitions", Help: "Times that the database's breaker opened or closed.", Counter: true, Label: "to", Series: []Series{
		counted("open", corral.EventBreakerOpen),
		counted("closed", corral.EventBreakerClose),
	}},
	counter("bloom_builds", corral.EventBloomBuild, "Scans of the keys for the Bloom filter."),

	gauge("loads_in_flight", "Loads under way.", func(s *corral.Stats) int { return s.LoadsInFlight }),
	gauge("pending_invalidations", "Invalidations that Redis has not confirmed.", func(s *corral.Stats) int { return s.PendingInvalidations }),
	gauge("redis_nodes_down", "Redis nodes that are not answering.", func(s *corral.Stats) int { return s.RedisNodesDown }),
	{Name: "breaker_state", Help: "1 for the state of the database's breaker, and 0 for the others.", Label: "state", Series: []Series{
		inState("closed", corral.BreakerClosed),
		inState("half_open", corral.BreakerHalfOpen),
		inState("open", corral.BreakerOpen),
	}},
	gauge("local_entries", "Entries in the local tier, estimated.", func(s *corral.Stats) int { return s.LocalEntries }),
	gauge("local_configured", "1 if the Loader has a local tier.", func(s *corral.Stats) int { return oneIf(s.HasLocal) }),
	gauge("bloom_configured", "1 if the Loader has a Bloom filter.", func(s *corral.Stats) int { return oneIf(s.HasBloom) }),
	gauge("local_trusted", "1 while the local tier is in use.", func(s *corral.Stats) int { return oneIf(s.LocalTrusted) }),
	gauge("bloom_ready", "1 while the Bloom filter is in force.", func(s *corral.Stats) int { return oneIf(s.BloomReady) }),
}

func counted(labelValue string, kind corral.EventKind) Series {
	return Series{labelValue, func(s *corral.Stats) int64 { return int64(s.Count(kind)) }}
}

func inState(labelValue string, state corral.BreakerState) Series {
	return Series{labelValue, func(s *corral.Stats) int64 { return int64(oneIf(s.Breaker == state)) }}
}

func counter(name string, kind corral.EventKind, help string) Metric {
	return Metric{Name: name, Help: help, Counter: true, Series: []Series{counted("", kind)}}
}

func gauge(name, help string, read func(*corral.Stats) int) Metric {
	return Metric{Name: name, Help: help, Series: []Series{{Read: func(s *corral.Stats) int64 { return int64(read(s)) }}}}
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
