// Package metrics lists what the exporters publish, so that both give the same names and meanings.
package metrics

import (
	"slices"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/meter"
)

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
var All = append(counters(), gauges...)

var gauges = []Metric{
	gauge("loads_in_flight", "Loads under way.", func(s *corral.Stats) int { return s.LoadsInFlight }),
	gauge("load_limit", "Loads that may run at once: the load cap, or less while the database has too many connections.",
		func(s *corral.Stats) int { return s.LoadLimit }),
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

// counters has a series for each kind of event.
func counters() (all []Metric) {
	for kind, event := range meter.Kinds {
		at := slices.IndexFunc(all, func(m Metric) bool { return m.Name == event.Metric.Name })
		if at < 0 {
			at = len(all)
			all = append(all, Metric{Name: event.Metric.Name, Help: event.Metric.Help, Label: event.Metric.Label, Counter: true})
		}
		read := func(s *corral.Stats) int64 { return int64(s.Count(corral.EventKind(kind))) }
		all[at].Series = append(all[at].Series, Series{event.LabelValue, read})
	}
	return all
}

func inState(labelValue string, state corral.BreakerState) Series {
	return Series{labelValue, func(s *corral.Stats) int64 { return int64(oneIf(s.Breaker == state)) }}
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
