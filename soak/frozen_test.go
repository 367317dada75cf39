package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

const (
	defaultLoadCap = 64
	slowRead       = 250 * time.Millisecond
	recoveryLimit  = 2 * time.Second
)

// arrival is one read of an open loop. It is timed from when it was due, so a stall cannot hide its own cost.
type arrival struct {
	due    time.Time
	took   time.Duration
	source corral.Source
	err    error
}

// openLoop starts a read at each interval, whether or not the earlier ones have ended, until stop.
func openLoop(in *instance, keys int, interval time.Duration) (stop func() []*arrival) {
	var arrivals []*arrival
	var running sync.WaitGroup
	stopped := make(chan struct{})
	running.Go(func() {
		rng := rand.New(rand.NewPCG(seed, 0))
		for due := time.Now(); ; due = due.Add(interval) {
			select {
			case <-stopped:
				return
			case <-time.After(time.Until(due)):
			}
			a, key := &arrival{due: due}, rng.IntN(keys)
			arrivals = append(arrivals, a)
			running.Go(func() {
				_, a.source, a.err = in.read(key)
				a.took = time.Since(a.due)
			})
		}
	})
	return sync.OnceValue(func() []*arrival {
		close(stopped)
		running.Wait()
		return arrivals
	})
}

// awaitFromRedis reads keys until Redis has answered for each with this version.
func awaitFromRedis(in *instance, version int, keys ...int) error {
	end := time.Now().Add(patience)
	for _, key := range keys {
		for {
			got, source, err := in.read(key)
			if err != nil {
				return err
			}
			if got == version && source == corral.FromRedis {
				break
			}
			if time.Now().After(end) {
				return fmt.Errorf("Redis never gave version %d of key %d", version, key)
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
	return nil
}

// Both instances have default options and default clients.
func TestFrozenRedis(t *testing.T) {
	shareMachine(t)
	const deletes = 20
	readKeys, interval, freeze := sized(100, 1000), sized(10*time.Millisecond, time.Millisecond), sized(time.Second, 3*time.Second)
	// Past the keys that the traffic reads come those to be written, and one that stays cold until the thaw.
	var written []int
	for i := range deletes {
		written = append(written, readKeys+2*i)
	}
	cold := readKeys + 2*deletes
	db := createTable(t, testenv.MySQL(t), firstTable, cold+1)
	db.queryTime = 2 * time.Millisecond
	server := testenv.Redis(t)
	in, witness := startInstance(t, server, setup{}, db), startInstance(t, server, setup{ID: 1}, db)
	eventually(t, func() error { return in.Warm(ctx, corral.KeysOf(keysBelow(readKeys)...)) })
	must(t, awaitFromRedis(witness, 1, written...))

	stop := openLoop(in, readKeys, interval)
	defer stop()
	time.Sleep(freeze / 3)
	server.Freeze()
	frozen := time.Now()
	for _, key := range written {
		if _, err := in.update(key); !errors.Is(err, corral.ErrPending) {
			t.Errorf("Invalidate on a frozen Redis gave %v, not ErrPending", err)
		}
		time.Sleep(freeze / 2 / deletes)
	}
	time.Sleep(time.Until(frozen.Add(freeze)))
	thawed := time.Now()
	server.Thaw()

	var caching, repaired time.Duration
	var group errgroup.Group
	timed := func(took *time.Duration, in *instance, version int, keys ...int) {
		group.Go(func() error {
			defer func() { *took = time.Since(thawed) }()
			return awaitFromRedis(in, version, keys...)
		})
	}
	timed(&caching, in, 1, cold)
	timed(&repaired, witness, 2, written...)
	must(t, group.Wait())
	time.Sleep(time.Until(thawed.Add(sized(0, recoveryLimit+time.Second))))
	arrivals := stop()

	var inFreeze []time.Duration
	var failures, slow, lateMisses int
	for _, a := range arrivals {
		if a.err != nil {
			if failures++; failures == 1 {
				t.Errorf("a read failed: %v", a.err)
			}
		}
		if a.due.Before(thawed) && a.due.Add(a.took).After(frozen) {
			if inFreeze = append(inFreeze, a.took); a.took > slowRead {
				slow++
			}
		}
		if a.due.After(thawed.Add(recoveryLimit)) && a.source != corral.FromRedis {
			lateMisses++
		}
	}
	slices.Sort(inFreeze)
	n := len(inFreeze)
	t.Logf("%d reads, %d failed; at most %d loads in flight, with a cap of %d", len(arrivals), failures, in.peak.Load(), defaultLoadCap)
	t.Logf("%d reads in the freeze of %v: %d took over %v; median %v, 99th percentile %v, longest %v",
		n, thawed.Sub(frozen).Round(time.Millisecond), slow, slowRead, inFreeze[n/2], inFreeze[n*99/100], inFreeze[n-1])
	t.Logf("after the thaw: caching in %v, %d lost deletes made good in %v, %d misses later than %v",
		caching, deletes, repaired, lateMisses, recoveryLimit)
	checkCap(t, in.peak.Load(), defaultLoadCap)
	if soaking && slow*100 >= n {
		t.Errorf("1%% or more of the reads in the freeze took over %v", slowRead)
	}
	if soaking && (max(caching, repaired) > recoveryLimit || lateMisses > 0) {
		t.Errorf("recovery took over %v", recoveryLimit)
	}
}
