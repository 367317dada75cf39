package soak

import (
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/testenv"
)

// rollback is a fault after which Redis may have older data. It calls lastWrites once, when an
// invalidation is the most likely to be lost.
type rollback func(f *fleet, s shard, d time.Duration, lastWrites func())

func rollbacks() []fault {
	return slices.Concat(
		withEachWriter("restart from a snapshot", restartFromSnapshot),
		withEachWriter("restart from a snapshot, a new instance first", restartForNewcomer),
		withEachWriter("restart from an AOF", restartFromAOF),
		withEachWriter("planned failover", plannedFailover),
		withEachWriter("planned failover to a replica that was behind", behind(plannedFailover)),
		withEachWriter("forced failover", forcedFailover),
		withEachWriter("forced failover to a replica that was behind", behind(forcedFailover)),
	)
}

// withEachWriter returns a fault for each fate of the process that made the last writes. Where there is
// no such process, all writers keep running and can repeat what was lost.
func withEachWriter(name string, r rollback) []fault {
	with := func(fate string, startWriter func(*fleet) (lastWrites func())) fault {
		return fault{name: name + fate, inject: func(f *fleet, _ int, d time.Duration) {
			lastWrites := startWriter(f)
			r(f, f.topology.pick(f.rng), min(d, maxLag), lastWrites)
		}}
	}
	closes := with("; a writer closes", func(f *fleet) func() { return f.startWriter(f.close) })
	if !soaking {
		return []fault{closes}
	}
	return []fault{
		closes,
		with("; a writer dies", func(f *fleet) func() { return f.startWriter(f.kill) }),
		with("; writers go on", func(*fleet) func() { return func() {} }),
	}
}

// maxLag keeps a replica fit for promotion in the eyes of Sentinel.
const maxLag = 1200 * time.Millisecond

// startWriter starts a process that only writes. One in three has no right to pub/sub.
func (f *fleet) startWriter(end func(*member)) (lastWrites func()) {
	e := f.routes[visitorRoute].endpoint
	if f.rng.IntN(3) == 0 {
		e.Username, e.Password = "mute", "secret"
		for _, s := range f.topology.servers() {
			s.do("ACL", "SETUSER", e.Username, "on", ">"+e.Password, "~*", "+@all", "resetchannels")
		}
	}
	writer, seed := f.launch(e, setup{NoFilter: true}, loader{quiet.name, quiet.life, false, traffic{}}), f.rng.Uint64()
	return func() {
		must(f.t, writer.rpc.Call("Child.Burst", seed, nil))
		end(writer)
	}
}

func restartFromSnapshot(f *fleet, s shard, d time.Duration, lastWrites func()) {
	s.primary.snapshot()
	f.log.Info("snapshot", "addr", s.primary.Addr)
	time.Sleep(d)
	lastWrites()
	s.primary.Restart()
}

// restartForNewcomer keeps the running instances away until one that knows nothing of the past has read.
func restartForNewcomer(f *fleet, s shard, d time.Duration, lastWrites func()) {
	restartFromSnapshot(f, s, d, func() {
		lastWrites()
		f.onAllProxies((*testenv.FaultProxy).Cut)
	})
	for _, proxy := range f.routes[visitorRoute].proxies {
		proxy.Restore()
	}
	reading := quiet
	reading.traffic = traffic{Readers: 8, ReadPause: 5 * time.Millisecond, MoreReads: 5, EvenKeys: tableSize}
	newcomer := f.launch(f.routes[visitorRoute].endpoint, setup{Local: tableSize}, reading)
	eventually(f.t, func() error {
		if stats := newcomer.status(false).Stats[quiet.name]; stats.RedisHits+stats.LocalHits < tableSize/4 {
			return errors.New("the new instance is not caching")
		}
		return nil
	})
	f.close(newcomer)
	f.onAllProxies((*testenv.FaultProxy).Restore)
}

// restartFromAOF loses the end of the file, as a power cut does.
func restartFromAOF(f *fleet, s shard, d time.Duration, lastWrites func()) {
	s.primary.do("CONFIG", "SET", "appendonly", "yes")
	eventually(f.t, func() error {
		return errors.Join(s.primary.has("persistence", "aof_rewrite_scheduled", "0"),
			s.primary.has("persistence", "aof_rewrite_in_progress", "0"))
	})
	time.Sleep(d / 2)
	s.primary.do("CONFIG", "SET", "appendonly", "no")
	f.log.Info("end of the AOF", "addr", s.primary.Addr)
	time.Sleep(d / 2)
	lastWrites()
	s.primary.RestartWith("--appendonly", "yes")
	f.awaitRecovery()
	s.primary.do("CONFIG", "SET", "appendonly", "no")
}

func plannedFailover(f *fleet, s shard, _ time.Duration, lastWrites func()) {
	f.topology.handOver(s, lastWrites)
	f.awaitSwitch(s)
}

func forcedFailover(f *fleet, s shard, _ time.Duration, lastWrites func()) {
	lastWrites()
	s.primary.Kill()
	f.log.Info("killed", "addr", s.primary.Addr)
	f.topology.replaceDead(s)
	f.awaitRecovery()
	s.primary.Restart()
}

func behind(failover rollback) rollback {
	return func(f *fleet, s shard, d time.Duration, lastWrites func()) {
		s.replica.FallBehind(s.primary.RedisServer)
		f.log.Info("replication stopped", "addr", s.replica.Addr)
		time.Sleep(d)
		failover(f, s, d, lastWrites)
		s.replica.CatchUp()
	}
}

// awaitSwitch gives clients a second to leave a primary that still answers, once the way to the new one
// is known.
func (f *fleet) awaitSwitch(old shard) {
	known := time.Now()
	f.log.Info("the new primary is known", "addr", old.replica.Addr)
	f.failovers.look(old.replica)
	for f.failovers.allReached() != nil && time.Since(known) < time.Second {
		time.Sleep(10 * time.Millisecond)
	}
	f.failovers.look(old.replica)
	if err := f.failovers.allReached(); err != nil {
		if soaking {
			f.t.Errorf("a second after the switch, %v", err)
		}
		old.primary.do("CLIENT", "KILL", "TYPE", "normal")
		old.primary.do("CLIENT", "KILL", "TYPE", "pubsub")
	}
}
