package admit

import (
	"slices"
	"time"
)

const (
	// Load times older than this say nothing of the database as it is now.
	timesMemory = time.Minute
	// minStall and minLongestWait are raised for a database whose loads are slow as a rule.
	minStall       = time.Second
	minLongestWait = 3 * time.Second
)

// loadTimes holds how long the last loads kept their slots.
type loadTimes struct {
	recent [64]time.Duration
	count  int
	last   time.Duration // when the last was added
	cached timeSummary   // unless it is not known
}

// timeSummary uses quantiles where it can, so that one caller's slow key gets nobody else refused.
type timeSummary struct {
	known              bool
	mean, median, slow time.Duration
}

func (t *loadTimes) add(took, now time.Duration) {
	if now-t.last > timesMemory {
		t.count = 0
	}
	t.recent[t.count%len(t.recent)] = took
	t.count++
	t.last, t.cached = now, timeSummary{}
}

func (t *loadTimes) summary(now time.Duration) timeSummary {
	if t.count == 0 || now-t.last > timesMemory {
		return timeSummary{}
	}
	if !t.cached.known {
		recent := t.recent
		sorted := recent[:min(t.count, len(recent))]
		slices.Sort(sorted)
		var sum time.Duration
		for _, took := range sorted {
			sum += took
		}
		t.cached = timeSummary{true, sum / time.Duration(len(sorted)), sorted[len(sorted)/2], sorted[len(sorted)*9/10]}
	}
	return t.cached
}

// stall is how long no load must end for the database to count as stalled.
func (s timeSummary) stall() time.Duration { return max(minStall, 3*s.slow) }

// longestWait is the longest that a load is expected to wait, whatever its callers' deadlines.
func (s timeSummary) longestWait() time.Duration { return max(minLongestWait, 2*s.mean) }
