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

// fault is one way to fail. inject returns when it has been undone, after about d.
type fault struct {
	name   string
	effect effect
	inject func(f *fleet, victim int, d time.Duration)
}

// effect is what a fault excuses in the instances that it strikes.
type effect uint8

const (
	noExcuse effect = iota
	cutsOff         // they cannot reach Redis, and may lag
	stalls          // their loads may time out
)

// fleetFaults strike every instance.
var fleetFaults = []fault{
	{"Redis killed", cutsOff, func(f *fleet, _ int, d time.Duration) { hold(f.redis.Kill, d, f.redis.Restart) }},
	{"Redis frozen", cutsOff, func(f *fleet, _ int, d time.Duration) { hold(f.redis.Freeze, d, f.redis.Thaw) }},
	{"Redis flushed", noExcuse, func(f *fleet, _ int, d time.Duration) { hold(f.flush, d/2, f.flush) }},
	{"Redis full", noExcuse, (*fleet).fillRedis},
	{"Redis evicting", noExcuse, (*fleet).evict},
	{"an instance killed in mid-load", noExcuse, (*fleet).killInMidLoad},
	{"database stalled", stalls, func(f *fleet, _ int, d time.Duration) { hold(f.mysql.Freeze, d, f.mysql.Thaw) }},
}

// instanceFaults strike one.
var instanceFaults = []fault{
	{"replies dropped", cutsOff, onProxy((*testenv.FaultProxy).DropReplies)},
	{"replies delayed", noExcuse, onProxy(func(p *testenv.FaultProxy) { p.Delay(30 * time.Millisecond) })},
	{"replies delayed past the timeout", cutsOff, onProxy(func(p *testenv.FaultProxy) { p.Delay(150 * time.Millisecond) })},
	{"cut off", cutsOff, onProxy((*testenv.FaultProxy).Cut)},
	{"all bytes held back", cutsOff, onProxy((*testenv.FaultProxy).Blackhole)},
	{"messages held back", noExcuse, onProxy((*testenv.FaultProxy).BlackholeSubscribers)},
	{"subscription cut", noExcuse, onProxy((*testenv.FaultProxy).CutSubscribers)},
	{"cut off while Redis is flushed", cutsOff, func(f *fleet, victim int, d time.Duration) {
		f.proxies[victim].Blackhole()
		hold(f.flush, d, f.proxies[victim].Restore)
	}},
	{"suspended", stalls, func(f *fleet, victim int, d time.Duration) {
		hold(f.processes[victim].suspend, d, f.processes[victim].resume)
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
