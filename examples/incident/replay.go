package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	hotShare       = 0.2 // of reads, for region 1; the rest are spread evenly
	ticksPerSecond = 10
)

// span is what happened in one second of a replay, or in all of it.
type span struct {
	queries, mostCopies      int
	reads, misses, localHits int
	p99                      time.Duration
}

func (s span) hitRate() float64 { return 1 - float64(s.misses)/float64(max(s.reads, 1)) }

// timeline is the outcome of a replay.
type timeline struct {
	perSecond []span
	total     span
	peak      int // queries in the busiest second, wherever it starts
}

// worst returns the lowest hit rate and the highest p99 of any second.
func (t timeline) worst() (hitRate float64, p99 time.Duration) {
	hitRate = 1
	for _, s := range t.perSecond {
		hitRate, p99 = min(hitRate, s.hitRate()), max(p99, s.p99)
	}
	return hitRate, p99
}

// replay writes the policies together and reads them until they have expired.
func (f *fleet) replay(ctx context.Context) (t timeline, err error) {
	if err := f.preload(ctx); err != nil {
		return t, err
	}
	ticks := make([]span, f.seconds*ticksPerSecond+1)
	ticks[0], err = f.sample(ctx)
	if err != nil {
		return t, err
	}
	start := time.Now()
	latencies := make([]time.Duration, f.seconds*f.rate)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		for i := 1; i < len(ticks) && err == nil; i++ {
			err = sleep(ctx, time.Until(start.Add(time.Duration(i)*time.Second/ticksPerSecond)))
			if err == nil {
				ticks[i], err = f.sample(ctx)
			}
		}
		return err
	})

	// Every replay gets the same reads at the same times. They do not wait for earlier answers, and
	// are timed from when they were due, so a slow cache cannot lighten its own load.
	random := rand.New(rand.NewPCG(1, 2))
	for i := range latencies {
		id := 1 + random.Int64N(regions)
		if random.Float64() < hotShare {
			id = 1
		}
		due := start.Add((time.Duration(i) * time.Second / time.Duration(f.rate)).Truncate(time.Millisecond))
		if sleep(ctx, time.Until(due)) != nil {
			break // the sampler or a read has the error
		}
		group.Go(func() error {
			err := f.read(ctx, i, id)
			latencies[i] = time.Since(due)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return t, err
	}
	return summarize(ticks, latencies, f.rate), nil
}

// sample returns running totals, but for mostCopies, which is since the last sample.
func (f *fleet) sample(ctx context.Context) (s span, err error) {
	s.mostCopies = f.traffic.takeMostCopies()
	for _, c := range f.caches {
		stats := c.Stats()
		s.reads += int(stats.LocalHits + stats.RedisHits + stats.Misses)
		s.misses += int(stats.Misses)
		s.localHits += int(stats.LocalHits)
	}
	s.queries, err = f.db.queries(ctx)
	return s, err
}

func summarize(ticks []span, latencies []time.Duration, rate int) timeline {
	t := timeline{total: between(ticks)}
	for i := range len(ticks) - ticksPerSecond {
		second := between(ticks[i : i+ticksPerSecond+1])
		t.peak = max(t.peak, second.queries)
		if i%ticksPerSecond == 0 {
			times := latencies[i/ticksPerSecond*rate:][:rate]
			slices.Sort(times)
			second.p99 = times[rate*99/100]
			t.perSecond = append(t.perSecond, second)
		}
	}
	return t
}

// between returns what happened from the first of these samples to the last.
func between(ticks []span) span {
	first, last := ticks[0], ticks[len(ticks)-1]
	s := span{
		queries: last.queries - first.queries, reads: last.reads - first.reads,
		misses: last.misses - first.misses, localHits: last.localHits - first.localHits,
	}
	for _, tick := range ticks[1:] {
		s.mostCopies = max(s.mostCopies, tick.mostCopies)
	}
	return s
}
