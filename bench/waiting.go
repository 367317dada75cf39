package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const herdInstances = 8

// herd is a fleet whose callers all miss one key while its load is held.
type herd struct {
	fleet
	db      *database
	callers int
	gate    atomic.Pointer[gate]
}

// gate holds loads until it is opened.
type gate struct {
	reached chan struct{} // closed by the first load
	once    sync.Once
	opened  chan struct{}
}

func (l *lab) startHerd(w workload, index, instances int) (*herd, error) {
	h := &herd{db: newDatabase(w.keys), callers: w.callerCount()}
	h.db.query = func() {
		if g := h.gate.Load(); g != nil {
			g.once.Do(func() { close(g.reached) })
			<-g.opened
		}
	}
	var err error
	h.fleet, err = l.start(w, index, instances, h.db)
	if err == nil {
		l.Cleanup(h.close)
	}
	return h, err
}

// hold runs reads, and calls meanwhile once they have reached the database. Their loads end when it returns.
func (h *herd) hold(reads, meanwhile func() error) (released time.Time, err error) {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{})}
	h.gate.Store(g)
	defer h.gate.Store(nil)
	ended := make(chan error, 1)
	go func() { ended <- reads() }()
	select {
	case <-g.reached:
		err = meanwhile()
		released = time.Now()
		close(g.opened)
		err = errors.Join(err, <-ended)
	case err = <-ended:
		close(g.opened)
		err = errors.Join(err, errors.New("a cold key was answered without a load"))
	}
	h.awaitWrites()
	return released, err
}

// stampede has every caller read a cold row whose load takes loadTime. It returns the time from the
// end of the load to the last answer.
func (h *herd) stampede(i int, loadTime time.Duration) (time.Duration, error) {
	answered := make([]time.Time, h.callers)
	released, err := h.hold(func() error {
		return together(h.callers, func(n int) error {
			_, err := h.fleet[n%len(h.fleet)].check(context.Background(), i)
			answered[n] = time.Now()
			return err
		})
	}, func() error {
		time.Sleep(loadTime)
		return nil
	})
	return slices.MaxFunc(answered, time.Time.Compare).Sub(released), err
}

// wake measures how soon the end of a load reaches all who wait for it.
func wake(s *session, l *lab, w workload) error {
	columns := []column{{title: "Last answer", format: millis, lowerIsBetter: true}, {title: "Loads/key", format: plain}}
	return s.compete(w, columns, func(index int) (entrant, error) {
		h, err := l.startHerd(w, index, herdInstances)
		if err != nil {
			return entrant{}, err
		}
		// The first stampede opens connections and loads scripts.
		if _, err := h.stampede(0, 20*time.Millisecond); err != nil {
			return entrant{}, err
		}
		next, random := 1, seeded(2)
		return entrant{h.fleet[0].setup, func(int) (sample, error) {
			var waits []float64
			loads := h.db.loads()
			_, err := s.timed(l, func() error {
				for start := time.Now(); len(waits) == 0 || time.Since(start) < s.turn; next++ {
					if next == w.keys {
						return errors.New("out of cold keys")
					}
					// The load's time varies, so that it cannot fall in step with a poll.
					wait, err := h.stampede(next, 10*time.Millisecond+time.Duration(random.IntN(10_000))*time.Microsecond)
					if err != nil {
						return err
					}
					waits = append(waits, wait.Seconds()*1000)
				}
				return nil
			})
			if err != nil {
				return nil, err
			}
			return sample{median(waits), float64(h.db.loads()-loads) / float64(len(waits))}, nil
		}}, nil
	})
}

// paced starts read(0), read(1) and so on at a fixed rate for d, whether or not earlier ones have
// returned, as requests arrive at a server. It returns how many there were.
func paced(perSecond int, d time.Duration, read func(n int)) int {
	var reads sync.WaitGroup
	defer reads.Wait()
	total := max(int(d.Seconds()*float64(perSecond)), 1)
	for n, start := 0, time.Now(); n < total; time.Sleep(time.Millisecond) {
		for due := min(int(time.Since(start).Seconds()*float64(perSecond)), total); n < due; n++ {
			this := n
			reads.Go(func() { read(this) })
		}
	}
	return total
}

// expiry measures the share of reads that wait for the database while hot keys run through their TTL.
func expiry(s *session, l *lab, w workload) error {
	const (
		readsPerSecond = 15_000
		queryTime      = 20 * time.Millisecond
		// A read has waited if it got the row of a load that ended this long after the read began.
		// Without a margin, a read that a background refresh overtook would count.
		margin = time.Millisecond
	)
	order := newSequence(w)
	columns := []column{
		{title: "Reads that waited", format: percent, lowerIsBetter: true}, {title: "Reads", format: plain}, {title: "Loads", format: plain},
	}
	return s.compete(w, columns, func(index int) (entrant, error) {
		db := newDatabase(w.keys)
		db.query = func() { time.Sleep(queryTime) }
		f, err := l.start(w, index, 1, db)
		if err != nil {
			return entrant{}, err
		}
		l.Cleanup(f.close)
		return entrant{f[0].setup + "; TTL 1 s, queries of 20 ms, 15,000 reads/s", func(int) (sample, error) {
			// Rows left from an earlier turn would expire before they had been read.
			err := together(w.keys, func(i int) error {
				return errors.Join(f[0].remove(context.Background(), i), f[0].verify(context.Background(), i))
			})
			if err != nil {
				return nil, err
			}
			var (
				waited  atomic.Int64
				failure atomic.Pointer[error]
				reads   int
			)
			loads := db.loads()
			_, err = s.timed(l, func() error {
				reads = paced(readsPerSecond, max(8*s.turn, w.ttl*12/5), func(n int) {
					began := time.Since(startup)
					if got, err := f[0].check(context.Background(), int(order.rows[n%len(order.rows)])); err != nil {
						failure.Store(new(err))
					} else if got.loadedAt > began+margin {
						waited.Add(1)
					}
				})
				if err := failure.Load(); err != nil {
					return *err
				}
				return nil
			})
			loads = db.loads() - loads
			if err == nil && loads < int64(w.keys) {
				err = fmt.Errorf("only %d loads: not every key expired", loads)
			}
			return sample{100 * float64(waited.Load()) / float64(reads), float64(reads), float64(loads)}, err
		}}, nil
	})
}
