package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"
)

const floodCallers = 256

// flooded is the outcome of a flood.
type flooded struct {
	ids, queries int
	mostNulls    int // the most entries seen in Redis, with the mutexes of the loads under way
}

func (f flooded) share() float64 { return float64(f.queries) / float64(f.ids) }

// missingIDs returns n random ids that do not exist, the same ones each time.
func missingIDs(n int) []int64 {
	random := rand.New(rand.NewPCG(3, 4))
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = regions + 1 + random.Int64N(1<<62)
	}
	return ids
}

// flood returns an experiment that asks for ids as fast as they are answered. Its queries are
// instant: a primary key finds a row absent at once.
func flood(ids []int64) func(*fleet, context.Context) (flooded, error) {
	return func(f *fleet, ctx context.Context) (result flooded, err error) {
		done := make(chan struct{})
		var floodErr error
		go func() {
			defer close(done)
			result.queries, floodErr = f.countQueries(ctx, func() error { return f.readAll(ctx, ids, floodCallers) })
		}()

		// Nulls expire during a long flood, so a count at its end could miss the peak.
		for ended := false; !ended && err == nil; {
			select {
			case <-done:
				ended = true
			case <-time.After(2 * time.Second):
			}
			var entries []string
			entries, err = f.entries(ctx)
			result.mostNulls = max(result.mostNulls, len(entries))
		}
		<-done
		result.ids = len(ids)
		return result, errors.Join(floodErr, err)
	}
}

// floodFiltered is flood, once every instance has its Bloom filter.
func floodFiltered(ids []int64) func(*fleet, context.Context) (flooded, error) {
	return func(f *fleet, ctx context.Context) (flooded, error) {
		err := await(ctx, "the Bloom filter", func() (bool, error) {
			return !slices.ContainsFunc(f.caches, func(c cache) bool { return !c.Stats().BloomReady }), nil
		})
		if err != nil {
			return flooded{}, err
		}
		return flood(ids)(f, ctx)
	}
}
