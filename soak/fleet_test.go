package soak

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

const loadCap = 8 // low enough for the traffic to reach it

// loader is one of the Loaders that each process has, with its table and the calls made on it.
type loader struct {
	name    string
	life    lifetimes
	large   bool
	traffic traffic
}

var (
	busyTTL     = sized(1500*time.Millisecond, 5*time.Second)
	loadTimeout = sized(10*time.Second, 2*time.Second)

	// busy has hot keys, every kind of call and short lifetimes, for races.
	busy = loader{
		name: firstTable,
		life: lifetimes{TTL: busyTTL, NullTTL: busyTTL, StaleOnError: 2 * time.Second, RebuildEvery: busyTTL / 2, LoadTimeout: loadTimeout},
		traffic: traffic{
			Readers: sized(2, 6), ReadPause: sized(15*time.Millisecond, 8*time.Millisecond),
			Writers: 2, WritePause: sized(60*time.Millisecond, 30*time.Millisecond),
			ChorePause: 400 * time.Millisecond, Unannounced: 0.02,
		},
	}
	// quiet shows lost invalidations, which on busy the next write, Clear or expiry would soon cover up.
	quiet = loader{
		name: "quiet",
		life: lifetimes{TTL: time.Hour, NullTTL: time.Hour, RebuildEvery: 15 * time.Second, LoadTimeout: loadTimeout},
		traffic: traffic{
			Readers: sized(1, 2), ReadPause: sized(30*time.Millisecond, 12*time.Millisecond), MoreReads: 5,
			Writers: 1, WritePause: 200 * time.Millisecond, EvenKeys: tableSize,
		},
	}
	large = loader{
		name: "large", large: true,
		life: lifetimes{TTL: 5 * time.Second, NullTTL: 5 * time.Second, LoadTimeout: 10 * time.Second},
		traffic: traffic{
			Readers: 1, ReadPause: 100 * time.Millisecond, Writers: 1, WritePause: 4 * time.Second, EvenKeys: 3, OnRequest: true,
		},
	}
	loaders = []loader{busy, quiet, large}

	// memberSetups describes the processes that run throughout.
	memberSetups = []setup{
		{Local: tableSize, Batch: true},
		{Local: tableSize / 4, NoFilter: true},
		{Batch: true, NoFilter: true},
		{Local: tableSize},
	}
	// visitorRoute is for the processes that come and go within one fault.
	visitorRoute = len(memberSetups)
)

// fleet is processes under traffic, each behind proxies of its own, on one Redis and one database.
type fleet struct {
	t         *testing.T
	rng       *rand.Rand
	topology  topology
	failovers *failoverWatch
	mysql     *testenv.MySQLServer
	tables    map[string]*sqlTable

	// journals has a folder for each Loader. notes is the folder of log, and of the processes' logs.
	journals map[string]string
	notes    string
	log      *slog.Logger

	routes   []route
	members  []*member
	launched int

	stalls []window
	// samples has each member's status after each fault. retired has the last of each process that has ended.
	samples [][]Status
	retired []Status
}

// member is a process of the fleet. No id is used twice.
type member struct {
	*process
	id int
}

func (m *member) String() string { return fmt.Sprint("instance-", m.id) }

func startFleet(t *testing.T, top topology) *fleet {
	f := &fleet{
		t: t, rng: rand.New(rand.NewPCG(seed, 0)), topology: top, mysql: testenv.MySQL(t), notes: t.TempDir(),
		tables: map[string]*sqlTable{}, journals: map[string]string{},
		members: make([]*member, len(memberSetups)), samples: make([][]Status, len(memberSetups)),
	}
	notes, err := newJournal(f.notes)
	must(t, err)
	t.Cleanup(func() { must(t, notes.close()) })
	f.log = logTo(notes)
	f.failovers = watchFailovers(t, top.servers(), f.log)
	for _, l := range loaders {
		f.tables[l.name], f.journals[l.name] = createTable(t, f.mysql, l.name, tableSize), t.TempDir()
	}
	for range visitorRoute + 1 {
		f.routes = append(f.routes, top.connect())
	}
	for i := range f.members {
		f.launchMember(i)
	}
	return f
}

func (f *fleet) launchMember(i int) {
	f.members[i] = f.launch(f.routes[i].endpoint, memberSetups[i], loaders...)
}

// launch starts a process with these Loaders, and their traffic.
func (f *fleet) launch(e endpoint, base setup, loaders ...loader) *member {
	m := &member{id: f.launched}
	f.launched++
	e.ClientName = m.String()
	program := Program{Redis: e, DSN: f.mysql.DSN, Notes: f.notes}
	var calls Traffic
	for _, l := range loaders {
		s := base
		s.ID, s.Name, s.Life, s.Large = m.id, l.name, l.life, l.large
		s.Tags, s.MaxLoads, s.MutexFor = true, loadCap, sized(500*time.Millisecond, 0)
		if l.large {
			s.Local = 0 // every hit must cross the link
		}
		l.traffic.Seed, l.traffic.Journals = f.rng.Uint64(), f.journals[l.name]
		program.Setups, calls = append(program.Setups, s), append(calls, l.traffic)
	}
	f.log.Info("starting", "instance", m.id, "local", base.Local, "filter", !base.NoFilter, "pubsub", e.Username == "")
	f.failovers.join(m.String())
	m.process = startProcess(f.t, program)
	must(f.t, m.rpc.Call("Child.StartTraffic", calls, nil))
	return m
}

// retire takes the figures of a process that will make no more calls.
func (f *fleet) retire(m *member) {
	f.retired = append(f.retired, m.status(false))
	f.failovers.leave(m.String())
}

// close allows Close to say that it could not deliver everything. The journal knows what was pending.
func (f *fleet) close(m *member) {
	must(f.t, m.do("StopTraffic"))
	err := m.do("Close")
	f.log.Info("closed", "instance", m.id, "error", err)
	if err != nil && !strings.Contains(err.Error(), corral.ErrPending.Error()) {
		f.t.Errorf("closing instance %d: %v", m.id, err)
	}
	f.retire(m)
	m.kill()
}

// kill lets the process write its journal first, so that the checker knows all that it was promised.
func (f *fleet) kill(m *member) {
	must(f.t, m.do("StopTraffic"))
	f.retire(m)
	m.kill()
	f.log.Info("killed", "instance", m.id)
}

// calls counts the calls of the Loaders' methods so far.
func (f *fleet) calls() (total int, byMethod map[string]int) {
	statuses, byMethod := slices.Clone(f.retired), map[string]int{}
	for _, m := range f.members {
		statuses = append(statuses, m.status(false))
	}
	for _, s := range statuses {
		addCalls(byMethod, s.Calls)
	}
	for _, n := range byMethod {
		total += n
	}
	return total, byMethod
}

// awaitRecovery returns once each member has been seen caching, with nothing left to replay.
func (f *fleet) awaitRecovery() {
	for _, m := range f.members {
		hits := m.status(false).Stats[busy.name].RedisHits
		eventually(f.t, func() error {
			for name, s := range m.status(false).Stats {
				if s.RedisNodesDown > 0 || s.PendingInvalidations > 0 || s.Breaker != corral.BreakerClosed ||
					s.HasLocal && !s.LocalTrusted || name == busy.name && s.RedisHits == hits {
					return fmt.Errorf("instance %d has not recovered: %+v", m.id, s)
				}
			}
			return nil
		})
	}
}

// settle returns when Redis and the members are ready for the next fault.
func (f *fleet) settle() {
	f.topology.settle()
	for _, s := range f.topology.servers() {
		f.failovers.look(s)
	}
	eventually(f.t, f.failovers.allReached)
	f.awaitRecovery()
}
