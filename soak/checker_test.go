package soak

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/corral/corral"
)

// verdict is what the checker makes of one read.
type verdict string

const (
	sound verdict = "sound"

	// The limits of the promise about writes.
	notInvalidated verdict = "allowed: the row's invalidation was under way, or was never made"
	stillPending   verdict = "allowed: another instance's invalidation had returned ErrPending"
	failingOver    verdict = "allowed: less than a second after clients reached a new primary"

	oldRow    verdict = "BREACH: a row that had been replaced and invalidated"
	hiddenRow verdict = "BREACH: no row, though there was one"
	tooOld    verdict = "BREACH: an answer past its lifetime"
	invented  verdict = "BREACH: a row that nobody had written"
)

var (
	allowances = []verdict{notInvalidated, stillPending, failingOver}
	breaches   = []verdict{oldRow, hiddenRow, tooOld, invented}
)

const (
	never    = instant(math.MaxInt64)
	everyone = -1
)

// window is a time during which something affected one instance, or everyone.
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
	failovers []window
	commits   map[int][]commit // by key and version, with one more for the write that never came
	deadlines map[audience]deadlines
}

// newChecker takes the writes and invalidations from history. last has each key's final version. A
// read that overlaps one of failovers may have an old row.
func newChecker(history iter.Seq[event], last map[int]int, l lifetimes, failovers []window) *checker {
	c := &checker{lifetimes: l, failovers: failovers, commits: map[int][]commit{}, deadlines: map[audience]deadlines{}}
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
	replacedBy := func(k kind, instance int) bool { return until <= c.horizon(read.Key, k, instance, read.Begin) }
	// An instance honours its own invalidations, delivered or not.
	binding := replacedBy(invalidated, everyone) || replacedBy(postponed, read.Instance)
	switch {
	case binding && !during(c.failovers, read):
		return outdated
	case c.outlived(read, until):
		return tooOld
	case binding:
		return failingOver
	case replacedBy(postponed, everyone):
		return stillPending
	case until < read.Begin:
		return notInvalidated
	default:
		return sound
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
