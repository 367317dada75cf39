package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// fault is one way to fail. inject returns when it has been undone, after about d.
type fault struct {
	name   string
	inject func(f *fleet, victim int, d time.Duration)
	single bool // it strikes the victim alone
	stalls bool // the loads of those that it strikes may time out
}

// faults are those of every topology, but for the rollbacks.
var faults = []fault{
	{name: "Redis killed", inject: onPrimary(func(s *server, d time.Duration) { hold(s.Kill, d, s.Restart) })},
	{name: "Redis frozen", inject: onPrimary(func(s *server, d time.Duration) { hold(s.Freeze, d, s.Thaw) })},
	{name: "Redis flushed", inject: onPrimary(func(s *server, d time.Duration) { hold(s.flush, d/2, s.flush) })},
	{name: "Redis full", inject: onPrimary((*server).fill)},
	{name: "Redis evicting", inject: onPrimary((*server).evict)},
	{name: "an instance killed in mid-load", inject: (*fleet).killInMidLoad},
	{name: "database stalled", stalls: true, inject: func(f *fleet, _ int, d time.Duration) { hold(f.mysql.Freeze, d, f.mysql.Thaw) }},

	onProxies("replies dropped", (*testenv.FaultProxy).DropReplies),
	onProxies("replies delayed", func(p *testenv.FaultProxy) { p.Delay(30 * time.Millisecond) }),
	onProxies("replies delayed past the timeout", func(p *testenv.FaultProxy) { p.Delay(150 * time.Millisecond) }),
	onProxies("cut off", (*testenv.FaultProxy).Cut),
	onProxies("all bytes held back", (*testenv.FaultProxy).Blackhole),
	onProxies("messages held back", (*testenv.FaultProxy).BlackholeSubscribers),
	onProxies("subscription cut", (*testenv.FaultProxy).CutSubscribers),
	{name: "slow link with large values", single: true, inject: (*fleet).slowLink},
	whileCutOff("Redis is flushed", (*server).flush),
	whileCutOff("Redis restarts empty", func(s *server) {
		s.flush()
		s.snapshot()
		s.Restart()
	}),
	whileCutOff("Redis restarts from a snapshot", func(s *server) {
		s.snapshot()
		s.Restart()
	}),
	{name: "suspended", single: true, stalls: true, inject: func(f *fleet, victim int, d time.Duration) {
		hold(f.members[victim].suspend, d, f.members[victim].resume)
	}},
}

func hold(begin func(), d time.Duration, end func()) {
	begin()
	time.Sleep(d)
	end()
}

func onPrimary(inject func(*server, time.Duration)) func(*fleet, int, time.Duration) {
	return func(f *fleet, _ int, d time.Duration) {
		s := f.topology.pick(f.rng).primary
		f.log.Info("the fault strikes", "addr", s.Addr)
		inject(s, d)
	}
}

func onProxies(name string, begin func(*testenv.FaultProxy)) fault {
	return fault{name: name, single: true, inject: func(f *fleet, victim int, d time.Duration) {
		f.routes[victim].each(begin)
		time.Sleep(d)
		f.routes[victim].each((*testenv.FaultProxy).Restore)
	}}
}

// whileCutOff loses data behind the back of an instance, whose connections only fall silent.
func whileCutOff(what string, lose func(*server)) fault {
	return fault{name: "cut off while " + what, single: true, inject: func(f *fleet, victim int, d time.Duration) {
		f.routes[victim].each((*testenv.FaultProxy).Blackhole)
		lose(f.topology.pick(f.rng).primary)
		time.Sleep(d)
		f.routes[victim].each((*testenv.FaultProxy).Restore)
	}}
}

func (r route) each(change func(*testenv.FaultProxy)) {
	for _, proxy := range r.proxies {
		change(proxy)
	}
}

func (f *fleet) onAllProxies(change func(*testenv.FaultProxy)) {
	for _, r := range f.routes {
		r.each(change)
	}
}

func (s *server) limitMemory(policy string, bytes int) {
	s.do("CONFIG", "SET", "maxmemory-policy", policy)
	s.do("CONFIG", "SET", "maxmemory", bytes)
}

func (s *server) fill(d time.Duration) {
	key := s.ownTag() + "filler"
	s.limitMemory("noeviction", 1)
	if err := s.admin.Set(ctx, key, "", time.Second).Err(); err == nil {
		s.t.Error("a full Redis took a write")
	}
	time.Sleep(d)
	s.limitMemory("noeviction", 0)
}

// evict has another tenant push keys out at random: entries, leases and bookkeeping alike.
func (s *server) evict(d time.Duration) {
	before, tag, filler := s.figure("stats", "evicted_keys"), s.ownTag(), strings.Repeat("x", 16<<10)
	s.limitMemory("allkeys-random", s.figure("memory", "used_memory")+256<<10)
	pressure, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for end := time.Now().Add(d); time.Now().Before(end) || s.figure("stats", "evicted_keys") == before; {
		_ = s.admin.Set(ctx, fmt.Sprint(tag, "filler:", rand.Int()), filler, d).Err() // it too may find no room
		if !pause(pressure, 2*time.Millisecond) {
			s.t.Fatal("Redis evicted nothing")
		}
	}
	s.limitMemory("noeviction", 0)
}

// killInMidLoad always takes the last process, so that the others live long enough to show a leak.
func (f *fleet) killInMidLoad(int, time.Duration) {
	last := len(f.members) - 1
	var key int
	must(f.t, f.members[last].rpc.Call("Child.HangLoads", None{}, &key))
	f.retire(f.members[last])
	f.members[last].kill()
	eventually(f.t, func() error {
		_, _, err := f.members[0].read(key)
		return err
	})
	f.launchMember(last)
}

// slowLink lasts until the victim has had hits on values that each take twice its Redis timeout to arrive.
func (f *fleet) slowLink(victim int, d time.Duration) {
	const bitsPerSecond, hits = 20_000_000, 3
	slow, neighbour := f.members[victim], f.members[(victim+1)%len(f.members)]
	request := func(on bool) {
		must(f.t, slow.rpc.Call("Child.RequestTraffic", on, nil))
		must(f.t, neighbour.rpc.Call("Child.RequestTraffic", on, nil))
	}
	f.routes[victim].each(func(p *testenv.FaultProxy) { p.Bandwidth(bitsPerSecond) })
	before := slow.status(false).Stats[large.name]
	request(true)
	time.Sleep(d)
	var after corral.Stats
	eventually(f.t, func() error {
		after = slow.status(false).Stats[large.name]
		if after.RedisHits-after.NullHits < before.RedisHits-before.NullHits+hits && after.RedisDowns == before.RedisDowns {
			return fmt.Errorf("too few hits on large values: %+v", after)
		}
		return nil
	})
	// On a busy machine the proxy itself can stop moving bytes.
	if soaking && after.RedisDowns > before.RedisDowns {
		f.t.Error("a slow Redis was marked as down")
	}
	request(false)
	f.routes[victim].each((*testenv.FaultProxy).Restore)
}
