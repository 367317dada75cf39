package rolling

import (
	"slices"
	"testing"

	"github.com/corral/corral"
)

// setup is the options of each build, by their names in node/options.go.
type setup struct {
	released, tree []string
	// ownRecords is set if the builds store different shapes, so that each must load for itself.
	ownRecords bool
}

func both(options ...string) setup { return setup{released: options, tree: options} }

var setups = map[string]setup{
	"defaults":    {},
	"tags":        both("tags"),
	"codec":       {released: []string{"json", "logical=1h"}, tree: []string{"json", "logical=1h"}, ownRecords: true},
	"other TTL":   {released: []string{"ttl=1h"}, tree: []string{"ttl=2h"}},
	"other codec": {tree: []string{"json"}, ownRecords: true},
}

var scenarios = map[string]func(*deploy){
	"entries":    entriesAreShared,
	"one load":   oneLoadServesBoth,
	"slow load":  invalidationRevokesALoad,
	"local tier": invalidationsReachTheLocalTier,
	"Bloom":      invalidationsReachTheFilter,
	"other keys": invalidationSparesOtherKeys,
	"dependents": invalidationsReachDependents,
}

func TestRollingDeploy(t *testing.T) {
	releasedBinary, treeBinary := buildNodes(t)
	for setupName, s := range setups {
		released, tree := build{"released", releasedBinary, s.released}, build{"tree", treeBinary, s.tree}
		for scenarioName, scenario := range scenarios {
			for _, order := range [][2]build{{released, tree}, {tree, released}} {
				t.Run(setupName+"/"+scenarioName+"/"+order[0].name+" first", func(t *testing.T) {
					t.Parallel()
					scenario(newDeploy(t, s, order[0], order[1]))
				})
			}
		}
	}
}

// loadsForBoth is how many loads it takes for both builds to have a row cached.
func (s setup) loadsForBoth() int {
	if s.ownRecords {
		return 2
	}
	return 1
}

// invalidations returns each way in which a writer can invalidate a row.
func (s setup) invalidations(writer *node) []func(id int) {
	ways := []func(int){
		func(id int) { writer.call("Invalidate", id) },
		func(int) { writer.call("Clear", None{}) },
	}
	if slices.Contains(s.released, "tags") && slices.Contains(s.tree, "tags") {
		ways = append(ways, func(id int) { writer.call("InvalidateTags", Tag(id)) })
	}
	return ways
}

func entriesAreShared(d *deploy) {
	a, b := d.start(d.first), d.start(d.second)
	for _, id := range []int{small, large, absent} {
		a.readsFrom(corral.FromLoad, id)
		if d.ownRecords {
			b.readsFrom(corral.FromLoad, id)
		}
		b.readsFrom(corral.FromRedis, id)
		a.readsFrom(corral.FromRedis, id)
		d.wantLoads(id, d.loadsForBoth())
	}
	if damaged := a.stats().DamagedEntries + b.stats().DamagedEntries; damaged > 0 {
		d.Errorf("%d entries were taken for damaged", damaged)
	}
}

func oneLoadServesBoth(d *deploy) {
	a, b := d.start(d.first), d.start(d.second)
	for i, id := range []int{small, absent} {
		release := d.db.holdNextLoad()
		defer release()
		holder := a.beginRead(id)
		d.eventually("a load", func() bool { return d.db.loadsOf(id) == 1 })
		waiter := b.beginRead(id)
		d.eventually("a wait for the mutex", func() bool { return b.stats().Waits > uint64(i) })
		release()
		holder()
		waiter()
		d.wantLoads(id, d.loadsForBoth())
	}
}

func invalidationRevokesALoad(d *deploy) {
	a, b := d.start(d.first), d.start(d.second)
	for i, invalidate := range d.invalidations(b) {
		id := 10 + i
		d.db.write(id)
		release := d.db.holdNextLoad()
		defer release()
		slow := a.beginRead(id)
		d.eventually("a load", func() bool { return d.db.loadsOf(id) == 1 })
		d.db.write(id)
		invalidate(id)
		release()
		slow()
		b.read(id)
		a.read(id)
	}
}

func invalidationsReachTheLocalTier(d *deploy) {
	reader, writer := d.start(d.first, "local"), d.start(d.second, "local")
	for i, invalidate := range d.invalidations(writer) {
		for _, id := range []int{small, 10 + i} { // a row, and a null
			reader.settlesOn(corral.FromLocal, id)
			d.db.write(id)
			invalidate(id)
			reader.read(id)
		}
	}
}

// A reader that cannot understand the writer's messages stays right too, by dropping its whole tier.
func invalidationSparesOtherKeys(d *deploy) {
	reader, writer := d.start(d.first, "local"), d.start(d.second)
	d.eventually("another key stay in the local tier", func() bool { // a pause of the reader also drops it
		reader.settlesOn(corral.FromLocal, small)
		reader.settlesOn(corral.FromLocal, large)
		d.db.write(small)
		writer.call("Invalidate", small)
		reader.read(small)
		return reader.read(large) == corral.FromLocal
	})
}

func invalidationsReachTheFilter(d *deploy) {
	writer := d.start(d.first, "bloom")
	writer.settlesOn(corral.FromFilter, absent)
	reader := d.start(d.second, "bloom")
	reader.settlesOn(corral.FromFilter, absent)
	reader.read(small)
	reader.read(large)
	if scans := d.db.scanCount(); scans != 1 {
		d.Errorf("the table was scanned %d times, want one filter for both", scans)
	}
	for i, invalidate := range d.invalidations(writer) {
		id := 10 + i
		reader.settlesOn(corral.FromFilter, id)
		d.db.write(id)
		invalidate(id)
		reader.read(id)
		reader.settlesOn(corral.FromFilter, absent)
		reader.read(id)
	}
}
