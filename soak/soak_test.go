package soak

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	// A full run on one topology has every fault at least once, and this many calls.
	fullCalls = 1_000_000
	// It goes on for fullTime in any case, and gives up on the calls after longestTime.
	fullTime, longestTime = 150 * time.Second, 15 * time.Minute
)

var (
	timeLimit  = flag.Duration("for", 0, "end TestSoak on each topology after this time, however few faults and calls it has had")
	onlyFaults = flag.String("faults", "", "inject only the faults that match this regular expression")
	showNotes  = flag.Bool("notes", false, "print all that happened to the servers, and all that the instances logged")
)

func TestSoak(t *testing.T) {
	shareMachine(t)
	t.Run("single", func(t *testing.T) { soak(t, startSingle(t)) })
	// On a busy machine these two hold elections of their own accord, in the middle of a staged fault.
	if soaking {
		t.Run("sentinel", func(t *testing.T) { soak(t, startSentinel(t)) })
		t.Run("cluster", func(t *testing.T) { soak(t, startCluster(t)) })
	}
}

func soak(t *testing.T, top topology) {
	wanted, err := regexp.Compile(*onlyFaults)
	must(t, err)
	round := slices.DeleteFunc(slices.Concat(faults, rollbacks(), top.faults()), func(f fault) bool { return !wanted.MatchString(f.name) })
	if len(round) == 0 {
		t.Fatalf("no fault matches %q", wanted)
	}

	f, start := startFleet(t, top), time.Now()
	// Also if a fault cannot be undone, since the history may say why.
	defer f.checkHistories()
	f.settle()
	full := soaking && *timeLimit == 0
	enough := func(injected int) bool {
		calls, _ := f.calls()
		switch elapsed := time.Since(start); {
		case *timeLimit > 0:
			return elapsed > *timeLimit
		case full:
			return injected >= len(round) && (elapsed > fullTime && calls >= fullCalls || elapsed > longestTime)
		default:
			return injected >= len(round)
		}
	}
	var injected int
	for ; !enough(injected); injected++ {
		if injected%len(round) == 0 {
			f.rng.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
		}
		f.suffer(round[injected%len(round)])
	}

	calls, byMethod := f.calls()
	t.Logf("%d calls and %d faults in %v: %v", calls, injected, time.Since(start).Round(time.Second), byMethod)
	if full && calls < fullCalls {
		t.Errorf("fewer than %d calls", fullCalls)
	}
	f.stop()
	f.checkResources(full)
}

func (f *fleet) suffer(fault fault) {
	// Some faults end within an instance's second of trust. The longest outlast the load timeout.
	d := 300*time.Millisecond + upTo(f.rng, sized(200*time.Millisecond, 2500*time.Millisecond))
	victim := f.rng.IntN(len(f.members))
	struck := window{everyone, now(), never}
	if fault.single {
		struck.instance = f.members[victim].id
		fault.name = fmt.Sprintf("instance %d: %s", struck.instance, fault.name)
	}
	f.log.Info("FAULT", "name", fault.name)
	fault.inject(f, victim, d)
	undone := now()
	f.log.Info("fault undone")
	f.settle()
	struck.end = now()
	if fault.stalls {
		f.stalls = append(f.stalls, struck)
	}
	f.t.Logf("%v %-66s for %4d ms, recovered in %4d ms",
		struck.begin, fault.name, undone.since(struck.begin).Milliseconds(), struck.end.since(undone).Milliseconds())

	// An old row must have the time to be read with no excuse, before the next fault removes it.
	for _, w := range f.failovers.windows() {
		time.Sleep(min(w.end.since(now()), failoverGrace))
	}
	time.Sleep(200*time.Millisecond + upTo(f.rng, sized(50*time.Millisecond, 200*time.Millisecond)))
	for i, m := range f.members {
		f.samples[i] = append(f.samples[i], m.status(true))
	}
}

func (f *fleet) stop() {
	for _, m := range f.members {
		must(f.t, m.do("StopTraffic"))
	}
	for _, m := range f.members {
		eventually(f.t, func() error { return m.do("CaughtUp") })
		must(f.t, m.do("Close"))
		f.retire(m)
	}
}

func (f *fleet) checkHistories() {
	f.mysql.Thaw()
	for _, m := range f.members {
		m.kill()
	}
	notes, failovers := slices.Collect(readJournals(f.t, f.notes)), f.failovers.windows()
	if *showNotes {
		for _, note := range slices.SortedFunc(slices.Values(notes), byBeginning) {
			fmt.Fprintln(f.t.Output(), note)
		}
	}
	f.t.Logf("%d failovers", len(failovers))
	for _, l := range loaders {
		last, err := f.tables[l.name].versions(ctx, keysBelow(tableSize))
		must(f.t, err)
		history := readJournals(f.t, f.journals[l.name])
		r := newChecker(history, last, l.life, failovers).check(history)
		f.t.Logf("Loader %q: %d reads checked (%s), %d failed or refused%s", l.name, r.reads, r.bySource(), len(r.errors), r.shares())
		r.forbid(f.t, notesFor(l.name, notes), breaches...)
		f.checkErrors(r.errors)
	}
}

// notesFor leaves out what other Loaders have logged.
func notesFor(loader string, notes []event) []event {
	return slices.DeleteFunc(slices.Clone(notes), func(e event) bool {
		return strings.Contains(e.Text, " loader=") && !strings.Contains(e.Text, " loader="+loader)
	})
}

func (f *fleet) checkErrors(reads []event) {
	unexcused := map[string][]event{}
	for _, e := range reads {
		if !during(f.stalls, e) {
			unexcused[e.Text] = append(unexcused[e.Text], e)
		}
	}
	for _, text := range slices.Sorted(maps.Keys(unexcused)) {
		f.t.Logf("%d failed with no load stalled, such as: %v", len(unexcused[text]), unexcused[text][0])
	}
	// On a busy machine a load can time out by itself.
	if soaking && len(unexcused) > 0 {
		f.t.Error("reads failed while the database was well")
	}
}

func (f *fleet) checkResources(full bool) {
	var peak int64
	for _, s := range f.retired {
		peak = max(peak, s.PeakLoads)
	}
	f.t.Logf("at most %d loads in flight, with a cap of %d", peak, loadCap)
	checkCap(f.t, peak, loadCap)

	for id, samples := range f.samples[:len(f.samples)-1] {
		// A third of the run apart, with medians, because the traffic does not stop for a sample.
		third := len(samples) / 3
		if third == 0 {
			return
		}
		trend := func(of func(Status) int) (medians [3]int) {
			for i := range medians {
				var values []int
				for _, s := range samples[i*third : (i+1)*third] {
					values = append(values, of(s))
				}
				slices.Sort(values)
				medians[i] = values[third/2]
			}
			return medians
		}
		goroutines, heap := trend(func(s Status) int { return s.Goroutines }), trend(func(s Status) int { return s.Heap >> 10 })
		f.t.Logf("instance %d, by thirds of the run: goroutines %v, live heap in KiB %v", id, goroutines, heap)
		// The first third of a full run fills pools and queues. A short run has little else. The first
		// large values, which may come in any third, leave about two of their size on the heap.
		if full && (goroutines[2] > goroutines[0]+20 || heap[2] > heap[1]+max(heap[1]/4, 3*largeValue>>10)) {
			f.t.Errorf("instance %d grows", id)
		}
	}
}
