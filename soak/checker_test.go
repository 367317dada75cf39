package soak

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"sort"
	"testing"
	"time"

	"github.com/corral/corral"
)

// verdict is what the checker makes of one read.
type verdict string

const (
	sound verdict = "sound"

	// The limits of the promise about writes.
	cutOff       verdict = "allowed: the instance was cut off, and lagged by less than the outage TTL"
	lostContact  verdict = "allowed: the instance lost Redis outside a staged outage, and lagged by less than the outage TTL"
	stillPending verdict = "allowed: another instance's invalidation was pending"

	oldRow    verdict = "BREACH: a row that had been replaced and invalidated"
	hiddenRow verdict = "BREACH: no row, though there was one"
	tooOld    verdict = "BREACH: an answer past its lifetime"
	invented  verdict = "BREACH: a row that nobody had written"
)

var (
	allowances = []verdict{cutOff, lostContact, stillPending}
	breaches   = []verdict{oldRow, hiddenRow, tooOld, invented}
)

const (
	never     = instant(math.MaxInt64)
	everyone  = -1
	outageTTL = time.Second // the default
)

// window is a time during which a fault affected one instance, or everyone.
type window struct {
	instance   int
	begin, end instant
}

func during(windows []window, e event) bool {
	return slices.ContainsFunc(windows, func(w window) bool {
		return (w.instance == everyone || w.instance == e.Instance) && w.begin <= e.End && e.Begin <= w.end
	})
}

// commit bounds the moment at which a version became current.
type commit struct{ earliest, latest instant }

// deadlines holds the invalidations of one scope in the order of their ends, each with the latest
// beginning so far.
type deadlines []window

// horizon returns when the latest invalidation began, of those that had ended before t.
func (d deadlines) horizon(t instant) instant {
	if n := sort.Search(len(d), func(i int) bool { return d[i].end >= t }); n > 0 {
		return d[n-1].begin
	}
	return 0
}

// audience names the invalidations of a scope that are of one kind and bind one instance, or everyone.
type audience struct {
	scope
	kind     kind
	instance int
}

// checker judges reads. The database orders each key's writes, so no search for an order is needed:
// an answer must have been current at some moment between the read's end and its horizon, which is the
// start of the latest invalidation of its key that had returned before the read began.
type checker struct {
	lifetimes
	outages   []window
	commits   map[int][]commit // by key and version, with one more for the write that never came
	deadlines map[audience]deadlines
}

// newChecker takes the writes and invalidations from history. last has each key's final version.
func newChecker(history iter.Seq[event], last map[int]int, l lifetimes, outages []window) *checker {
	c := &checker{lifetimes: l, outages: outages, commits: map[int][]commit{}, deadlines: map[audience]deadlines{}}
	for key, version := range last {
		c.commits[key] = append(slices.Repeat([]commit{{0, never}}, version+1), commit{never, never})
	}
	for e := range history {
		bind := func(instance int) {
			a := audience{e.Scope, e.Kind, instance}
			c.deadlines[a] = append(c.deadlines[a], window{begin: e.Begin, end: e.End})
		}
		switch e.Kind {
		case wrote:
			c.commits[e.Key][e.Row.Version] = commit{e.Begin, e.End}
		case invalidated:
			bind(everyone)
		case postponed:
			bind(everyone)
			bind(e.Instance)
		}
	}
	// Neighbours narrow a commit's bounds, and supply those that a killed writer did not record.
	for commits := range maps.Values(c.commits) {
		for v := 1; v < len(commits); v++ {
			commits[v].earliest = max(commits[v].earliest, commits[v-1].earliest)
		}
		for v := len(commits) - 2; v > 0; v-- {
			commits[v].latest = min(commits[v].latest, commits[v+1].latest)
		}
	}
	for d := range maps.Values(c.deadlines) {
		slices.SortFunc(d, func(a, b window) int { return cmp.Compare(a.end, b.end) })
		for i := 1; i < len(d); i++ {
			d[i].begin = max(d[i].begin, d[i-1].begin)
		}
	}
	return c
}

func scopesOf(key int) []scope {
	tags := tagsOf(key)
	return []scope{keyScope(key), {Tag: tags[0]}, {Tag: tags[1]}, {}}
}

func (c *checker) horizon(key int, k kind, instance int, t instant) (latest instant) {
	for _, s := range scopesOf(key) {
		latest = max(latest, c.deadlines[audience{s, k, instance}].horizon(t))
	}
	return latest
}

// explain names the invalidations that a read should have respected.
func (c *checker) explain(read event) string {
	until, possible := c.currentUntil(read)
	if !possible {
		return read.String()
	}
	text := fmt.Sprintf("%v, replaced by %v", read, until)
	for _, s := range scopesOf(read.Key) {
		if began := c.deadlines[audience{s, invalidated, everyone}].horizon(read.Begin); began >= until {
			text += fmt.Sprintf("; %v at %v", s, began)
		}
	}
	return text
}

// currentUntil returns the latest moment at which the answer may have been current. It reports false
// if it cannot have been by the end of the read.
func (c *checker) currentUntil(read event) (instant, bool) {
	commits, v := c.commits[read.Key], read.Row.Version
	newest := sort.Search(len(commits), func(v int) bool { return commits[v].earliest > read.End }) - 1
	if v == 0 {
		for v = newest; v > 0 && exists(read.Key, v); v-- {
		}
	} else if v > newest || !exists(read.Key, v) || !read.Row.intact(read.Key) {
		v = 0
	}
	return commits[v+1].latest, v > 0
}

func (c *checker) judge(read event) verdict {
	wrong, outdated := invented, oldRow
	if read.Row.Version == 0 {
		wrong, outdated = hiddenRow, hiddenRow
	}
	until, possible := c.currentUntil(read)
	if !possible {
		return wrong
	}
	replacedBefore := func(t instant) bool { return until <= c.horizon(read.Key, invalidated, everyone, t) }
	fromMemory := read.Info.Source != corral.FromRedis && read.Info.Source != corral.FromLoad
	switch {
	case until <= c.horizon(read.Key, postponed, read.Instance, read.Begin):
		return outdated // an instance honours its own invalidations, delivered or not
	case c.outlived(read, until):
		return tooOld
	case !replacedBefore(read.Begin):
		if until <= c.horizon(read.Key, postponed, everyone, read.Begin) {
			return stillPending
		}
		return sound
	case !fromMemory || replacedBefore(read.Begin.add(-outageTTL)):
		return outdated
	case during(c.outages, read):
		return cutOff
	case read.RedisFailed:
		return lostContact
	default:
		return outdated
	}
}

// outlived reports whether the answer was past its lifetime when the read began. An absence carries
// no time, but it was loaded while it was current.
func (c *checker) outlived(read event, currentUntil instant) bool {
	source, absent := read.Info.Source, read.Row.Version == 0
	loaded, life := read.Row.LoadedAt, c.TTL
	switch {
	case absent && (source == corral.FromFilter || source == 0 && c.RebuildEvery > 0):
		return false // a filter may hide a row that nobody invalidated until the next rebuild
	case absent:
		loaded, life = currentUntil, c.NullTTL
	case read.Info.Stale || source == 0:
		life += max(c.LogicalExpiry, c.StaleOnError)
	}
	if source == corral.FromLoad || source == 0 && (absent || read.Row.LoadedBy == read.Instance) {
		life = max(life, c.LoadTimeout) // the read may have joined a slow load
	}
	return read.Begin.since(loaded) > life
}

// report sums up the verdicts on a history.
type report struct {
	reads    int
	verdicts map[verdict]int
	examples map[verdict][]string
	sources  map[corral.Source]int
	errors   []event
}

func (c *checker) check(history iter.Seq[event]) *report {
	r := &report{verdicts: map[verdict]int{}, examples: map[verdict][]string{}, sources: map[corral.Source]int{}}
	for e := range history {
		switch e.Kind {
		case failed, refused:
			r.errors = append(r.errors, e)
		case answered:
			v := c.judge(e)
			r.reads++
			r.sources[e.Info.Source]++
			if r.verdicts[v]++; v != sound && r.verdicts[v] <= 10 {
				r.examples[v] = append(r.examples[v], c.explain(e))
			}
		}
	}
	return r
}

func (r *report) bySource() string {
	return fmt.Sprintf("Get: %d local, %d Redis, %d load, %d filter; GetMany: %d", r.sources[corral.FromLocal],
		r.sources[corral.FromRedis], r.sources[corral.FromLoad], r.sources[corral.FromFilter], r.sources[0])
}

// forbid fails the test for each of these verdicts that a read was given.
func (r *report) forbid(t *testing.T, verdicts ...verdict) {
	t.Helper()
	for _, v := range verdicts {
		if r.verdicts[v] > 0 {
			t.Errorf("%d of %d reads: %s", r.verdicts[v], r.reads, v)
		}
		for _, example := range r.examples[v] {
			t.Log(example)
		}
	}
}
