package soak

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

var methods = []string{"Get", "GetMany", "Warm", "Refresh", "Invalidate", "InvalidateTags", "Clear"}

// randomHistory runs three instances with one setup, for at least d and until they have used every
// method and every feature of that setup. It returns the verdicts, and the instances, now idle.
func randomHistory(t *testing.T, s setup, tr traffic, d time.Duration) (*report, []*instance) {
	// No Redis timeout is met, so no invalidation is left pending.
	s.RedisTimeout, s.Tags, s.MaxLoads = patience, true, 8
	s.Life.LoadTimeout = 10 * time.Second
	tr.Seed, tr.Journals, tr.Readers, tr.Writers = seed, t.TempDir(), 4, 2
	tr.Unannounced = 0.02
	tr.ReadPause, tr.WritePause, tr.ChorePause = 2*time.Millisecond, 10*time.Millisecond, 100*time.Millisecond

	server, db := testenv.Redis(t), &memoryTable{}
	var fleet []*instance
	var workloads []*workload
	for s.ID = range 3 {
		fleet = append(fleet, startInstance(t, server, s, db))
		w, err := startWorkload(fleet[s.ID], tr)
		must(t, err)
		t.Cleanup(w.cancel)
		workloads = append(workloads, w)
	}
	time.Sleep(d)
	eventually(t, func() error { return exercised(s, workloads) })
	for _, w := range workloads {
		must(t, w.stop())
	}

	last, err := db.versions(ctx, keysBelow(tableSize))
	must(t, err)
	history := readJournals(t, tr.Journals)
	r := newChecker(history, last, s.Life, nil).check(history)
	t.Logf("%d reads checked (%s); %d refused", r.reads, r.bySource(), len(r.errors))
	return r, fleet
}

// startInstance gives the instance a client of its own.
func startInstance(t *testing.T, server *testenv.RedisServer, s setup, db table) *instance {
	t.Helper()
	in, err := newInstance(s, server.Client(t), db, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { must(t, in.Close()) })
	return in
}

func exercised(s setup, workloads []*workload) error {
	seen := map[string]int{}
	for _, w := range workloads {
		addCalls(seen, w.callsSoFar())
		stats := w.in.Stats()
		for kind := range corral.EventKinds() {
			seen[kind.String()] += int(stats.Count(kind))
		}
	}
	wanted := append([]string{}, methods...)
	for kind, applies := range map[corral.EventKind]bool{
		corral.EventRedisHit:       true,
		corral.EventNullHit:        soaking || s.Life.NullTTL > time.Second, // a busy machine may never be that quick
		corral.EventRevokedFill:    true,
		corral.EventLocalHit:       s.Local > 0,
		corral.EventBloomRejection: s.Life.RebuildEvery > 0,
		corral.EventStale:          s.Life.LogicalExpiry+s.Life.StaleOnError > 0,
	} {
		if applies {
			wanted = append(wanted, kind.String())
		}
	}
	for _, name := range wanted {
		if seen[name] == 0 {
			return fmt.Errorf("the history has no %s", name)
		}
	}
	return nil
}

func TestRandomHistories(t *testing.T) {
	shareMachine(t)
	const short, rebuild = 80 * time.Millisecond, 300 * time.Millisecond
	for _, c := range []struct {
		name     string
		life     lifetimes
		batch    bool
		failures float64
	}{
		{"long TTL", lifetimes{TTL: time.Hour, NullTTL: time.Hour}, false, 0},
		{"filter and batches", lifetimes{TTL: time.Hour, NullTTL: time.Hour, RebuildEvery: rebuild}, true, 0.01},
		{"early refresh", lifetimes{TTL: short, NullTTL: short / 2, RebuildEvery: rebuild}, false, 0.01},
		{"logical expiry", lifetimes{TTL: short, NullTTL: short, LogicalExpiry: short}, true, 0.01},
		{"stale on error", lifetimes{TTL: short, NullTTL: short, StaleOnError: 2 * short}, false, 0.15},
	} {
		// The smaller tier evicts all the time.
		for _, local := range sized([]int{0, tableSize}, []int{0, tableSize / 8, tableSize}) {
			t.Run(fmt.Sprintf("%s, local %d", c.name, local), func(t *testing.T) {
				r, fleet := randomHistory(t, setup{Life: c.life, Local: local, Batch: c.batch},
					traffic{Failures: c.failures}, sized(500*time.Millisecond, 2*time.Second))
				r.forbid(t, nil, append(breaches, stillPending)...)
				for _, e := range r.errors {
					if e.Kind == failed {
						t.Fatal(e)
					}
				}
				for _, in := range fleet {
					checkCap(t, in.peak.Load(), in.MaxLoads)
					if c.life.TTL == short {
						eventually(t, in.caughtUp)
					}
				}
			})
		}
	}
}

func checkCap(t *testing.T, peak int64, limit int) {
	t.Helper()
	if peak > int64(limit) {
		t.Errorf("%d loads were in flight, over the cap of %d", peak, limit)
	}
}

func TestCheckerCatchesSkippedInvalidations(t *testing.T) {
	shareMachine(t)
	for _, method := range []string{"Invalidate", "InvalidateTags", "Clear"} {
		t.Run(method, func(t *testing.T) {
			s := setup{Life: lifetimes{TTL: time.Hour, NullTTL: time.Hour}, Local: tableSize}
			// One skipped Clear can go unseen, if no read comes before its keys are invalidated again.
			eventually(t, func() error {
				r, _ := randomHistory(t, s, traffic{Skip: method}, 500*time.Millisecond)
				if r.verdicts[oldRow] == 0 {
					return fmt.Errorf("no old row was flagged: %v", r.verdicts)
				}
				t.Logf("flagged %d old rows and %d hidden rows", r.verdicts[oldRow], r.verdicts[hiddenRow])
				return nil
			})
		})
	}
}
