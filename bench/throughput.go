package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"
)

type contextKind int

const (
	background contextKind = iota
	cancellable
	withDeadline
)

// open returns the context for all of one caller's calls.
func (k contextKind) open() (context.Context, context.CancelFunc) {
	switch k {
	case cancellable:
		return context.WithCancel(context.Background())
	case withDeadline:
		return context.WithTimeout(context.Background(), 5*time.Minute)
	}
	return context.Background(), func() {}
}

var rateColumns = []column{
	{title: "Calls/s", format: rate}, {title: "Allocs/call", format: plain}, {title: "CPU µs/call", format: plain},
	{title: "Redis CPU µs/call", format: plain}, {title: "Redis lookups/call", format: plain},
}

func (c cost) per(calls int64) sample {
	n := float64(calls)
	return sample{n / c.elapsed.Seconds(), float64(c.allocs) / n, c.cpu.Seconds() * 1e6 / n, c.redis.cpuSeconds * 1e6 / n, c.redis.lookups / n}
}

// caller is one goroutine's state in a turn, padded so that no two share a cache line.
type caller struct {
	ctx        context.Context
	index      int
	calls, old int64
	millis     []float64 // the time of each call, where a workload records it
	done       bool      // it has run out of keys
	_          [128]byte
}

func (w workload) callerCount() int { return cmp.Or(w.callers, runtime.GOMAXPROCS(0)) }

// drive has each caller repeat call for a turn, and returns their totals. The time includes finish, which
// waits for the writes that the calls have left running.
func (s *session) drive(l *lab, w workload, call func(*caller) error, finish func([]caller) error) (total caller, c cost, err error) {
	callers := make([]caller, w.callerCount())
	c, err = s.timed(l, func() error {
		var stop atomic.Bool
		defer time.AfterFunc(s.turn*time.Duration(max(w.turns, 1)), func() { stop.Store(true) }).Stop()
		err := together(len(callers), func(n int) error {
			ctx, cancel := w.context.open()
			defer cancel()
			me := &callers[n]
			me.ctx, me.index = ctx, n
			for {
				if err := call(me); err != nil {
					return err
				}
				me.calls++
				if me.done || stop.Load() {
					return nil
				}
			}
		})
		if err != nil {
			return err
		}
		return finish(callers)
	})
	for _, me := range callers {
		total.calls += me.calls
		total.old += me.old
		total.millis = append(total.millis, me.millis...)
	}
	return total, c, err
}

// finish is drive's last step where it need not know which rows were loaded.
func (f fleet) finish([]caller) error {
	f.awaitWrites()
	return nil
}

// sequence is the order in which rows are read, the same for every contender. Each caller starts at its own place.
type sequence struct {
	rows   []int32 // a power of two of them
	stride int
}

func newSequence(w workload) sequence {
	random := seeded(1)
	span := max(w.keys-w.batch, 1)
	pick := func() int { return random.IntN(span) }
	if w.zipf {
		zipf := rand.NewZipf(random, 1.01, 1, uint64(span-1))
		pick = func() int { return int(zipf.Uint64()) }
	}
	length := 1 << 20
	for length < 4*w.keys {
		length *= 2
	}
	q := sequence{rows: make([]int32, length), stride: length / w.callerCount()}
	for i := range q.rows {
		q.rows[i] = int32(pick())
	}
	return q
}

func (q *sequence) next(me *caller, round int) int {
	return int(q.rows[(round*100_003+me.index*q.stride+int(me.calls))&(len(q.rows)-1)])
}

// hits measures reads of warm keys.
func hits(s *session, l *lab, w workload) error {
	order := newSequence(w)
	return s.compete(w, rateColumns, func(index int) (entrant, error) {
		db := newDatabase(w.keys)
		f, err := l.startWarm(w, index, 1, db)
		if err != nil {
			return entrant{}, err
		}
		in := f[0]
		return entrant{in.setup, func(round int) (sample, error) {
			call := func(me *caller) error {
				_, err := in.check(me.ctx, order.next(me, round))
				return err
			}
			if w.batch > 0 {
				call = func(me *caller) error {
					from := order.next(me, round)
					return in.readRange(me.ctx, from, min(from+w.batch, w.keys))
				}
			}
			if in.beforeHits != nil {
				if err := in.beforeHits(context.Background()); err != nil {
					return nil, err
				}
			}
			loads := db.loads()
			total, c, err := s.drive(l, w, call, f.finish)
			if err != nil {
				return nil, err
			}
			loads = db.loads() - loads
			if loads > w.contenders[index].auditLoads(c.elapsed) {
				return nil, fmt.Errorf("warm keys reached the database %d times", loads)
			}
			return c.per(total.calls), checkTier(w, w.contenders[index], c.redis.lookups, float64(total.calls))
		}}, nil
	})
}

// checkTier refuses a turn whose answers came from another tier than the one being measured.
func checkTier(w workload, c contender, lookups, calls float64) error {
	const heartbeats = 100                                  // what other contenders may ask of Redis meanwhile
	sharers := 1 + float64(w.callerCount())/float64(w.keys) // callers that may be after one key at a time
	switch {
	case c.local && lookups > calls/100+heartbeats:
		return fmt.Errorf("%.0f local hits made %.0f lookups in Redis", calls, lookups)
	// With one key there is no bound to sharing: sturdyc's callers can join a read again after it has ended.
	case !c.local && (lookups == 0 || w.keys > 1 && lookups < calls/sharers/2):
		return fmt.Errorf("%.0f Redis hits made only %.0f lookups in Redis", calls, lookups)
	}
	return nil
}
