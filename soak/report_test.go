package soak

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
)

const (
	// Reads with one verdict that are closer than burstGap probably have one cause.
	burstGap = 2 * time.Second
	// A story goes back this far before its read, or to the write that replaced the row.
	storyLead  = 3 * time.Second
	maxStories = 3 // for each verdict
	storyLines = 120
)

// report sums up the verdicts on a history.
type report struct {
	checker *checker
	history iter.Seq[event]

	reads    int
	verdicts map[verdict]int
	// unsound has the reads that broke a promise, or needed a fault as their excuse, by their beginnings.
	unsound map[verdict][]event
	sources map[corral.Source]int
	errors  []event
}

func byBeginning(a, b event) int { return cmp.Compare(a.Begin, b.Begin) }

func (c *checker) check(history iter.Seq[event]) *report {
	r := &report{
		checker: c, history: history,
		verdicts: map[verdict]int{}, unsound: map[verdict][]event{}, sources: map[corral.Source]int{},
	}
	for e := range history {
		switch e.Kind {
		case failed, refused:
			r.errors = append(r.errors, e)
		case answered:
			v := c.judge(e)
			r.reads++
			r.sources[e.Info.Source]++
			r.verdicts[v]++
			if v != sound && v != notInvalidated {
				r.unsound[v] = append(r.unsound[v], e)
			}
		}
	}
	for _, reads := range r.unsound {
		slices.SortFunc(reads, byBeginning)
	}
	return r
}

func (r *report) bySource() string {
	return fmt.Sprintf("Get: %d local, %d Redis, %d load, %d filter; GetMany: %d", r.sources[corral.FromLocal],
		r.sources[corral.FromRedis], r.sources[corral.FromLoad], r.sources[corral.FromFilter], r.sources[0])
}

// shares gives the part of all reads that each excuse covered, and the breaches.
func (r *report) shares() string {
	var text strings.Builder
	for _, v := range slices.Concat(allowances, breaches) {
		fmt.Fprintf(&text, "\n%8d %7.3f%% %s", r.verdicts[v], 100*float64(r.verdicts[v])/float64(max(1, r.reads)), v)
	}
	return text.String()
}

// forbid fails the test for each of these verdicts that a read was given.
func (r *report) forbid(t *testing.T, notes []event, verdicts ...verdict) {
	t.Helper()
	for _, v := range verdicts {
		for i, reads := range bursts(r.unsound[v]) {
			t.Errorf("%d reads from %v to %v: %s", len(reads), reads[0].Begin, reads[len(reads)-1].Begin, v)
			if i < maxStories {
				t.Log(r.story(reads[0], notes))
			}
		}
	}
}

func bursts(reads []event) (all [][]event) {
	for i, read := range reads {
		if i == 0 || read.Begin.since(reads[i-1].Begin) > burstGap {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], read)
	}
	return all
}

// story tells what happened to a read's key, and to the servers and instances, around that read. Of
// the reads that gave an instance one answer from one source in a row, it shows the first.
func (r *report) story(read event, notes []event) string {
	replaced, _ := r.checker.currentUntil(read)
	from, to := min(replaced, read.Begin).add(-storyLead), read.End.add(time.Second/2)
	var events []event
	for _, source := range []iter.Seq[event]{r.history, slices.Values(notes)} {
		for e := range source {
			if from <= e.End && e.Begin <= to && concerns(e, read.Key) {
				events = append(events, e)
			}
		}
	}
	slices.SortStableFunc(events, byBeginning)

	type reader struct {
		instance int
		source   corral.Source
	}
	type answer struct {
		version  int
		loadedAt instant
	}
	var lines []string
	var at int
	latest := map[reader]answer{}
	for _, e := range events {
		who, got := reader{e.Instance, e.Info.Source}, answer{e.Row.Version, e.Row.LoadedAt}
		before, known := latest[who]
		switch {
		case e.Kind == answered && e.Instance == read.Instance && e.Begin == read.Begin:
			at, lines = len(lines), append(lines, "=> "+e.String())
		case e.Kind != answered || !known || got != before:
			lines = append(lines, "   "+e.String())
		}
		if e.Kind == answered {
			latest[who] = got
		}
	}
	// A hot key has more history than anyone can read. What came just before the read matters most.
	lines = lines[max(0, at-storyLines):min(len(lines), at+storyLines/6)]
	return fmt.Sprintf("key %d, with the tags %v:\n%s", read.Key, tagsOf(read.Key), strings.Join(lines, "\n"))
}

func concerns(e event, key int) bool {
	switch e.Kind {
	case noted:
		return true
	case invalidated, postponed:
		return slices.Contains(scopesOf(key), e.Scope)
	default:
		return e.Key == key
	}
}
