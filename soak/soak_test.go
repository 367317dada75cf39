package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

const loadCap = 8 // low enough for the traffic to reach it

// fleet is processes under traffic, each behind a proxy of its own, on one Redis and one database.
type fleet struct {
	t     *testing.T
	rng   *rand.Rand
	redis *testenv.RedisServer
	admin *redis.Client
	mysql *testenv.MySQLServer
	db    *sqlTable

	life      lifetimes
	journals  string
	setups    []setup
	proxies   []*testenv.FaultProxy
	processes []*process

	windows map[effect][]window
	// samples has each process's status after each fault. retired has the last of each that has ended.
	samples [][]Status
	retired []Status
}

func startFleet(t *testing.T) *fleet {
	f := &fleet{t: t, rng: rand.New(rand.NewPCG(seed, 0)), redis: testenv.Redis(t), journals: t.TempDir()}
	f.admin, f.windows = f.redis.Client(t), map[effect][]window{}
	f.db, f.mysql = createTable(t, tableSize)
	ttl := sized(1500*time.Millisecond, 5*time.Second)
	f.life = lifetimes{
		TTL: ttl, NullTTL: ttl, StaleOnError: 2 * time.Second, RebuildEvery: ttl / 2, LoadTimeout: sized(10*time.Second, 2*time.Second),
	}
	f.setups = []setup{
		{Local: tableSize, Batch: true},
		{Local: tableSize / 4, NoFilter: true},
		{Batch: true, NoFilter: true},
		{Local: tableSize},
	}
	f.processes, f.samples = make([]*process, len(f.setups)), make([][]Status, len(f.setups))
	for id := range f.setups {
		f.proxies = append(f.proxies, testenv.Proxy(t, f.redis.Addr))
		s := &f.setups[id]
		s.ID, s.Redis, s.DSN, s.Life = id, f.proxies[id].Addr, f.db.dsn, f.life
		s.Tags, s.MaxLoads, s.MutexFor = true, loadCap, sized(500*time.Millisecond, 0)
		f.launch(id)
	}
	return f
}

func (f *fleet) launch(id int) {
	f.processes[id] = startProcess(f.t, f.setups[id])
	must(f.t, f.processes[id].rpc.Call("Child.StartTraffic", Traffic{traffic{
		Seed: f.rng.Uint64(), Journals: f.journals, Readers: sized(3, 12), Writers: 2,
		ReadPause:  sized(15*time.Millisecond, 5*time.Millisecond),
		WritePause: sized(60*time.Millisecond, 30*time.Millisecond),
		ChorePause: 400 * time.Millisecond,
	}}, nil))
}

func (f *fleet) retire(id int) { f.retired = append(f.retired, f.processes[id].status(false)) }

// calls counts the calls of the Loader's methods so far.
func (f *fleet) calls() (total int, byMethod map[string]int) {
	statuses, byMethod := slices.Clone(f.retired), map[string]int{}
	for _, p := range f.processes {
		statuses = append(statuses, p.status(false))
	}
	for _, s := range statuses {
		for method, n := range s.Calls {
			total += n
			byMethod[method] += n
		}
	}
	return total, byMethod
}

// awaitRecovery returns once each process has been seen caching, with nothing left to replay.
func (f *fleet) awaitRecovery() {
	for id, p := range f.processes {
		before := p.status(false).Stats
		eventually(f.t, func() error {
			s := p.status(false).Stats
			if s.RedisNodesDown > 0 || s.PendingInvalidations > 0 || s.Breaker != corral.BreakerClosed ||
				s.RedisHits == before.RedisHits || f.setups[id].Local > 0 && !s.LocalTrusted {
				return fmt.Errorf("instance %d has not recovered: %+v", id, s)
			}
			return nil
		})
	}
}

func (f *fleet) suffer(fault fault, victim int) {
	// Some faults end within an instance's second of trust. The longest outlast the load timeout.
	d := 300*time.Millisecond + upTo(f.rng, sized(200*time.Millisecond, 3*time.Second))
	begin := now()
	fault.inject(f, victim, d)
	undone := now()
	f.awaitRecovery()
	end := now()
	f.windows[fault.effect] = append(f.windows[fault.effect], window{victim, begin, end})
	if victim != everyone {
		fault.name = fmt.Sprintf("instance %d: %s", victim, fault.name)
	}
	f.t.Logf("%v %-44s for %4d ms, recovered in %4d ms",
		begin, fault.name, undone.since(begin).Milliseconds(), end.since(undone).Milliseconds())

	time.Sleep(upTo(f.rng, sized(50*time.Millisecond, time.Second)))
	for id, p := range f.processes {
		f.samples[id] = append(f.samples[id], p.status(true))
	}
}

func TestSoak(t *testing.T) {
	shareMachine(t)
	f, start := startFleet(t), time.Now()
	f.awaitRecovery()
	for round, calls := 0, 0; round < sized(1, 3) || calls < sized(0, 1_000_000); round++ {
		for _, i := range f.rng.Perm(len(fleetFaults) + len(instanceFaults)) {
			if i < len(fleetFaults) {
				f.suffer(fleetFaults[i], everyone)
			} else {
				f.suffer(instanceFaults[i-len(fleetFaults)], f.rng.IntN(len(f.processes)))
			}
		}
		calls, _ = f.calls()
	}
	calls, byMethod := f.calls()
	t.Logf("%d calls in %v: %v", calls, time.Since(start).Round(time.Second), byMethod)

	for _, p := range f.processes {
		must(t, p.do("StopTraffic"))
	}
	for id, p := range f.processes {
		eventually(t, func() error { return p.do("CaughtUp") })
		f.retire(id)
		must(t, p.do("Close"))
	}
	f.checkHistory()
	f.checkResources()
}

func (f *fleet) checkHistory() {
	t := f.t
	last, err := f.db.versions(ctx, keysBelow(tableSize))
	must(t, err)
	history := readJournals(t, f.journals)
	r := newChecker(history, last, f.life, f.windows[cutsOff]).check(history)
	t.Logf("%d reads checked (%s)", r.reads, r.bySource())
	for _, v := range slices.Concat(allowances, breaches) {
		t.Logf("%8d %s", r.verdicts[v], v)
	}
	r.forbid(t, breaches...)

	unexcused := map[string]int{}
	for _, e := range r.errors {
		if !during(f.windows[stalls], e) {
			unexcused[e.Err]++
		}
	}
	t.Logf("%d reads failed or were refused", len(r.errors))
	for _, text := range slices.Sorted(maps.Keys(unexcused)) {
		t.Logf("%d of them with no load stalled: %s", unexcused[text], text)
	}
	// On a busy machine a load can time out by itself.
	if soaking && len(unexcused) > 0 {
		t.Error("reads failed while the database was well")
	}
}

func (f *fleet) checkResources() {
	var peak int64
	for _, s := range f.retired {
		peak = max(peak, s.PeakLoads)
	}
	f.t.Logf("at most %d loads in flight, with a cap of %d", peak, loadCap)
	checkCap(f.t, peak, loadCap)

	for id, samples := range f.samples[:len(f.samples)-1] {
		// A third of the run apart, with medians, because the traffic does not stop for a sample.
		third := len(samples) / 3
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
		// The first third fills pools and queues. A short run has little else.
		if soaking && (goroutines[2] > goroutines[0]+20 || heap[2] > heap[1]+max(heap[1]/4, 1<<10)) {
			f.t.Errorf("instance %d grows", id)
		}
	}
}
