package flight

import (
	"slices"
	"sync/atomic"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/store"
)

// state is what a flight does next. docs/design.md has the diagram.
type state uint8

const (
	claiming   state = iota // take the key's mutex
	waiting                 // wait for whoever has it, and look at Redis again
	merging                 // collect other callers' misses into one batch
	queued                  // wait for the guards
	loading                 // ask the database
	splitting               // retry a failed batch in parts
	rechecking              // load singly what a batch did not prove absent
	filling                 // store the row, or give up the mutex; the callers need not wait for a row
	finished                // wake whoever still waits
	never                   // no flight gets here
)

// flight is written by one goroutine at a time, the one in run. Only demand and listing are shared.
type flight struct {
	state   state
	key     any
	policy  Policy
	origin  *origin
	demand  admit.Demand
	listing listing

	seen  Sighting // its last
	lease store.Lease
	wait  waitHistory

	batching batching
	query    *query
	row      *Row
	// turnedAway counts its loads for which the database had no connection.
	turnedAway int

	result   Result // final once answered is closed, but for Unstored
	answered chan struct{}
	taken    atomic.Bool // an Uncopyable result has its owner

	// room is for a group of one, and saves allocations.
	room struct {
		flights [1]*flight
		leases  [1]*store.Lease
	}
}

// fail ends f's attempt with an error. It goes by way of filling, which gives up the mutex.
func (f *flight) fail(err error) {
	f.result.Err, f.state = err, filling
}

func setState(flights []*flight, next state) {
	for _, f := range flights {
		f.state = next
	}
}

// run takes flights that are in one state to their end, or leaves them with goroutines that will.
func (e *Engine) run(flights []*flight) { e.runUntil(flights, never) }

func (e *Engine) runApart(flights []*flight) { e.instance.Tasks.Go(func() { e.run(flights) }) }

// runUntil is run, but stops at a state and returns the flights that have reached it.
//
// Each step does one thing for a group of flights and sets the next state of each. A step that
// returns here runs the flights itself, in other groups.
func (e *Engine) runUntil(flights []*flight, stop state) (stopped []*flight) {
	for flights[0].state != stop {
		switch flights[0].state {
		case claiming:
			e.claim(flights)
		case waiting:
			e.wait(flights[0])
		case merging:
			e.merge(flights[0])
			return nil
		case queued:
			e.admit(flights)
		case loading:
			e.load(flights)
		case splitting:
			e.split(flights)
			return nil
		case rechecking:
			e.recheck(flights)
			return nil
		case filling:
			if early := e.fill(flights); early {
				return nil
			}
		case finished:
			e.flights.finish(flights)
			return nil
		}
		flights = e.regroup(flights)
	}
	return flights
}

// regroup returns the flights that can take the next step with the first, and runs the others apart.
func (e *Engine) regroup(flights []*flight) []*flight {
	together, rest := partition(flights)
	for len(rest) > 0 {
		var group []*flight
		group, rest = partition(rest)
		e.runApart(group)
	}
	return together
}

func partition(flights []*flight) (together, rest []*flight) {
	first := flights[0]
	// Each flight waits alone, so that two batches never wait for each other.
	if first.state == waiting || first.state == queued && first.batching.class == alone {
		return flights[:1:1], flights[1:]
	}
	differs := func(f *flight) bool {
		return f.state != first.state || f.state == queued && f.batching.class != first.batching.class
	}
	if !slices.ContainsFunc(flights, differs) {
		return flights, nil
	}
	for _, f := range flights {
		if differs(f) {
			rest = append(rest, f)
		} else {
			together = append(together, f)
		}
	}
	return together, rest
}
