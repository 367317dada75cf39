package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"
)

// sample is one contender's turn in a round: a figure for each column, the first of which is compared.
type sample []float64

// entrant is a contender that is ready to take turns.
type entrant struct {
	setup string
	turn  func(round int) (sample, error)
}

// result is all the turns of one contender. A single failure voids it.
type result struct {
	contender
	setup   string
	samples []sample
	void    error
}

func (r result) column(n int) []float64 {
	figures := make([]float64, len(r.samples))
	for i, s := range r.samples {
		figures[i] = s[n]
	}
	return figures
}

// compete prepares each contender, gives them turns in an order that rotates, and reports.
func (s *session) compete(w workload, columns []column, enter func(index int) (entrant, error)) error {
	results := make([]result, len(w.contenders))
	entrants := make([]entrant, len(results))
	for i, c := range w.contenders {
		entrants[i], results[i].void = enter(i)
		results[i].contender, results[i].setup = c, entrants[i].setup
	}
	for round := range w.rounds {
		for n := range results {
			i := (n + round) % len(results)
			if r := &results[i]; r.void == nil {
				var got sample
				got, r.void = entrants[i].turn(round)
				if r.void == nil {
					r.samples = append(r.samples, got)
				}
			}
		}
	}
	s.report(w, columns, results)

	var voids []error
	for _, r := range results {
		if r.void != nil {
			voids = append(voids, fmt.Errorf("%s is void: %w", r.name, r.void))
		}
	}
	return errors.Join(voids...)
}

// cost is what a timed part took, in this process and in Redis.
type cost struct {
	elapsed, cpu time.Duration
	allocs       uint64
	redis        redisUsage
}

// timed runs f from a freshly collected heap, with the profilers on.
func (s *session) timed(l *lab, f func() error) (cost, error) {
	runtime.GC()
	redisBefore := l.usage()
	stop, err := s.profiler.start()
	if err != nil {
		return cost{}, err
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start, cpu := time.Now(), processCPU()
	err = f()
	c := cost{elapsed: time.Since(start), cpu: processCPU() - cpu}
	runtime.ReadMemStats(&after)
	err = errors.Join(err, stop())
	redisAfter := l.usage()
	c.allocs = after.Mallocs - before.Mallocs
	c.redis = redisUsage{redisAfter.lookups - redisBefore.lookups, redisAfter.cpuSeconds - redisBefore.cpuSeconds}
	return c, err
}

func processCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// together runs f(0) to f(n-1) at once, and returns the first error.
func together(n int, f func(int) error) error {
	var (
		all   sync.WaitGroup
		once  sync.Once
		first error
	)
	for i := range n {
		all.Go(func() {
			if err := f(i); err != nil {
				once.Do(func() { first = err })
			}
		})
	}
	all.Wait()
	return first
}

const maxWorkers = 256

// forEach runs f(0) to f(n-1), many at a time.
func forEach(n int, f func(int) error) error {
	workers := min(max(n/16, 1), maxWorkers)
	return together(workers, func(worker int) error {
		for i := worker; i < n; i += workers {
			if err := f(i); err != nil {
				return err
			}
		}
		return nil
	})
}

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 1)) }

func median(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
