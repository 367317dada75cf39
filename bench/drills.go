package main

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/testenv"
)

func drills() []workload {
	// go-redis's client-side cache is nothing but a local tier, so it has no place in the frozen drill.
	withClientSide := append(slices.Clone(redisOnly), goRedisLocal)
	return []workload{
		{name: "loads", title: "Loads for one cold key, 200 callers on 8 instances", measure: loadsForAKey, keys: 10, callers: 200, contenders: withClientSide},
		{name: "write-back", title: "Old row written back by a load that a commit and a delete overtook", measure: writeBack, keys: 50, contenders: withClientSide},
		{name: "old-read", title: "Old reads on another instance after a delete has returned, with local tiers", measure: oldReads, keys: 300,
			contenders: []contender{corralLocal, rueidisLocal, cacheLocal, goZeroPlain, sturdycLocal, goRedisLocal}},
		{name: "frozen", title: "Frozen Redis, no local tier", measure: frozen, keys: 200, contenders: redisOnly},
	}
}

// drill runs try once for each key, and reports the mean of its answers.
func (s *session) drill(l *lab, w workload, instances int, c column, try func(h *herd, i int) (float64, error)) error {
	tries := w.keys
	w.keys *= w.rounds
	return s.compete(w, []column{c, {title: "Tries", format: plain}}, func(index int) (entrant, error) {
		h, err := l.startHerd(w, index, instances)
		if err != nil {
			return entrant{}, err
		}
		return entrant{h.fleet[0].setup, func(round int) (sample, error) {
			var sum float64
			for i := range tries {
				figure, err := try(h, round*tries+i)
				if err != nil {
					return nil, err
				}
				sum += figure
			}
			return sample{sum / float64(tries), float64(tries)}, nil
		}}, nil
	})
}

func loadsForAKey(s *session, l *lab, w workload) error {
	return s.drill(l, w, herdInstances, column{title: "Loads", format: plain}, func(h *herd, i int) (float64, error) {
		_, err := h.stampede(i, 50*time.Millisecond)
		return float64(h.db.rows[i].loads.Load()), err
	})
}

func writeBack(s *session, l *lab, w workload) error {
	ctx := context.Background()
	return s.drill(l, w, 3, column{title: "Old row served", format: percent}, func(h *herd, i int) (float64, error) {
		loader, writer, reader := h.fleet[0], h.fleet[1], h.fleet[2]
		_, err := h.hold(func() error { return loader.verify(ctx, i) }, func() error {
			h.db.commit(i)
			return writer.remove(ctx, i)
		})
		if err != nil {
			return 0, err
		}
		// A write that follows the answer gets time to arrive. If it is refused, there is nothing to wait for.
		time.Sleep(5 * time.Millisecond)
		return percentOld(reader, h.db, i)
	})
}

func oldReads(s *session, l *lab, w workload) error {
	ctx := context.Background()
	return s.drill(l, w, 2, column{title: "Old row served", format: percent}, func(h *herd, i int) (float64, error) {
		writer, reader := h.fleet[0], h.fleet[1]
		if err := reader.keep([]int{i}); err != nil {
			return 0, err
		}
		h.db.commit(i)
		if err := writer.remove(ctx, i); err != nil {
			return 0, err
		}
		return percentOld(reader, h.db, i)
	})
}

// percentOld reads a row, and returns 100 if the database has a newer one and otherwise 0.
func percentOld(in *instance, db *database, i int) (float64, error) {
	got, err := in.check(context.Background(), i)
	if got.version < db.rows[i].version.Load() {
		return 100, err
	}
	return 0, err
}

const (
	freezeTime = 2 * time.Second
	stallTime  = 500 * time.Millisecond
	repairTime = 2 * time.Second
)

// frozen cuts each contender off from Redis behind a proxy that accepts bytes and delivers none.
// The drill is nearly all waiting, so the contenders go through it at the same time.
func frozen(s *session, l *lab, w workload) error {
	w.rounds = 1
	entrants := make([]entrant, len(w.contenders))
	proxies := make([]*testenv.FaultProxy, len(entrants))
	for i := range proxies {
		proxies[i] = testenv.Proxy(l, l.server.Addr)
	}
	if err := together(len(entrants), func(index int) error {
		db := newDatabase(w.keys + 1)
		cutOff, err := w.table.open(w.site(index, 0, []string{proxies[index].Addr}, db))
		if err != nil {
			return err
		}
		defer cutOff.close()
		other, err := w.table.open(w.site(index, 1, l.addrs, db))
		if err != nil {
			return err
		}
		defer other.close()
		got, err := freeze(proxies[index], cutOff, other, db)
		entrants[index] = entrant{cutOff.setup, func(int) (sample, error) { return got, err }}
		return nil
	}); err != nil {
		return err
	}
	fmt.Fprintf(s.out, "Reads arrive for %v, each with a deadline of 1 s, and have stalled if they take over %v. A delete made\n"+
		"meanwhile never reaches Redis; another instance reads its row %v after the thaw.\n\n", freezeTime, stallTime, repairTime)
	columns := []column{
		{title: "Reads that fail or stall", format: percent}, {title: "Reads that fail", format: percent},
		{title: "Lost delete repaired", format: yesOrNo},
	}
	return s.compete(w, columns, func(index int) (entrant, error) { return entrants[index], nil })
}

func freeze(proxy *testenv.FaultProxy, cutOff, other *instance, db *database) (sample, error) {
	if err := warm(cutOff, len(db.rows), 1); err != nil {
		return nil, err
	}
	withDeadline := func(f func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		return f(ctx)
	}
	written := len(db.rows) - 1
	proxy.Blackhole()
	deleted := make(chan struct{})
	go func() {
		defer close(deleted)
		db.commit(written)
		// Whatever the delete reports, its caller moves on.
		_ = withDeadline(func(ctx context.Context) error { return cutOff.remove(ctx, written) })
	}()
	var failed, stalled atomic.Int64
	reads := paced(200, freezeTime, func(n int) {
		began := time.Now()
		if withDeadline(func(ctx context.Context) error { return cutOff.verify(ctx, n%written) }) != nil {
			failed.Add(1)
		} else if time.Since(began) > stallTime {
			stalled.Add(1)
		}
	})
	<-deleted
	proxy.Cut() // drops the bytes that were held
	proxy.Restore()

	time.Sleep(repairTime)
	old, err := percentOld(other, db, written)
	share := func(n int64) float64 { return 100 * float64(n) / float64(reads) }
	return sample{share(failed.Load() + stalled.Load()), share(failed.Load()), 100 - old}, err
}
