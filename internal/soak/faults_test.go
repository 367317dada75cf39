package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/internal/testenv"
)

// reach says whom a fault affects.
type reach uint8

const (
	nobody reach = iota
	victim
	wholeFleet
)

func (r reach) windows(victimID int, begin, end instant) []window {
	return [...][]window{victim: {{victimID, begin, end}}, wholeFleet: {{everyone, begin, end}}}[r]
}

// fault is one way to fail. inject returns when it has been undone, after about d.
type fault struct {
	name string
	// cutsOff is who cannot reach Redis, and so may lag. stalls is whose loads may time out.
	cutsOff, stalls reach
	inject          func(f *fleet, victim int, d time.Duration)
}

var faults = []fault{
	{name: "Redis killed", cutsOff: wholeFleet, inject: func(f *fleet, _ int, d time.Duration) {
		hold(f.redis.Kill, d, f.redis.Restart)
	}},
	{name: "Redis frozen", cutsOff: wholeFleet, inject: func(f *fleet, _ int, d time.Duration) {
		hold(f.redis.Freeze, d, f.redis.Thaw)
	}},
	{name: "Redis flushed", inject: func(f *fleet, _ int, d time.Duration) { hold(f.flush, d/2, f.flush) }},
	{name: "Redis full", inject: (*fleet).fillRedis},
	{name: "Redis evicting", inject: (*fleet).evict},
	{name: "replies dropped", cutsOff: victim, inject: onProxy((*testenv.FaultProxy).DropReplies)},
	// The first delay is within the Redis timeout, and the second past it.
	{name: "replies delayed", inject: onProxy(func(p *testenv.FaultProxy) { p.Delay(30 * time.Millisecond) })},
	{name: "replies too late", cutsOff: victim, inject: onProxy(func(p *testenv.FaultProxy) { p.Delay(150 * time.Millisecond) })},
	{name: "instance cut off", cutsOff: victim, inject: onProxy((*testenv.FaultProxy).Cut)},
	{name: "instance's bytes held back", cutsOff: victim, inject: onProxy((*testenv.FaultProxy).Blackhole)},
	{name: "instance's messages held back", inject: onProxy((*testenv.FaultProxy).BlackholeSubscribers)},
	{name: "instance's subscription cut", inject: onProxy((*testenv.FaultProxy).CutSubscribers)},
	{name: "instance cut off, Redis flushed", cutsOff: victim, inject: func(f *fleet, victim int, d time.Duration) {
		f.proxies[victim].Blackhole()
		hold(f.flush, d, f.proxies[victim].Restore)
	}},
	{name: "instance suspended", stalls: victim, inject: func(f *fleet, victim int, d time.Duration) {
		hold(f.processes[victim].suspend, d, f.processes[victim].resume)
	}},
	{name: "instance killed in mid-load", stalls: wholeFleet, inject: (*fleet).killInMidLoad},
	{name: "database stalled", stalls: wholeFleet, inject: func(f *fleet, _ int, d time.Duration) {
		hold(f.mysql.Freeze, d, f.mysql.Thaw)
	}},
}

func hold(begin func(), d time.Duration, end func()) {
	begin()
	time.Sleep(d)
	end()
}

func onProxy(begin func(*testenv.FaultProxy)) func(*fleet, int, time.Duration) {
	return func(f *fleet, victim int, d time.Duration) {
		proxy := f.proxies[victim]
		hold(func() { begin(proxy) }, d, proxy.Restore)
	}
}

func (f *fleet) flush() { must(f.t, f.admin.FlushAll(ctx).Err()) }

func (f *fleet) limitMemory(policy string, bytes int) {
	must(f.t, f.admin.ConfigSet(ctx, "maxmemory-policy", policy).Err())
	must(f.t, f.admin.ConfigSet(ctx, "maxmemory", strconv.Itoa(bytes)).Err())
}

func (f *fleet) redisFigure(section, name string) int {
	info := f.admin.InfoMap(ctx, section)
	must(f.t, info.Err())
	n, err := strconv.Atoi(info.Item(section, name))
	must(f.t, err)
	return n
}

func (f *fleet) fillRedis(_ int, d time.Duration) {
	f.limitMemory("noeviction", 1)
	if err := f.admin.Set(ctx, "filler", "", time.Second).Err(); err == nil {
		f.t.Error("a full Redis took a write")
	}
	time.Sleep(d)
	f.limitMemory("noeviction", 0)
}

// evict has another tenant push keys out at random: entries, leases and bookkeeping alike.
func (f *fleet) evict(_ int, d time.Duration) {
	before, filler := f.redisFigure("Stats", "evicted_keys"), strings.Repeat("x", 16<<10)
	f.limitMemory("allkeys-random", f.redisFigure("Memory", "used_memory")+256<<10)
	pressure, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for end := time.Now().Add(d); time.Now().Before(end) || f.redisFigure("Stats", "evicted_keys") == before; {
		_ = f.admin.Set(ctx, fmt.Sprint("filler:", rand.Int()), filler, d).Err() // it too may find no room
		if !pause(pressure, 2*time.Millisecond) {
			f.t.Fatal("Redis evicted nothing")
		}
	}
	f.limitMemory("noeviction", 0)
}

// killInMidLoad always takes the last process, so that the others live long enough to show a leak.
func (f *fleet) killInMidLoad(int, time.Duration) {
	last := len(f.processes) - 1
	var key int
	must(f.t, f.processes[last].rpc.Call("Child.HangLoads", None{}, &key))
	f.retire(last)
	f.processes[last].kill()
	eventually(f.t, func() error {
		_, _, err := f.processes[0].read(key)
		return err
	})
	f.launch(last)
}
