package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/redis/go-redis/v9"
)

// footprint measures the bytes that an entry takes in a local tier and in Redis.
func footprint(s *session, l *lab, w workload) error {
	columns := []column{{title: "Redis bytes", format: plain, lowerIsBetter: true}, {title: "Heap bytes", format: plain}}
	// fill returns the heap that an instance holds with that many rows. It leaves them in Redis.
	fill := func(index, rows int) (heap float64, setup string, err error) {
		l.flush()
		db := newDatabase(rows)
		before := liveHeap()
		f, err := l.start(w, index, 1, db)
		if err != nil {
			return 0, "", err
		}
		defer f.close()
		err = warm(f[0], rows, 2)
		return liveHeap() - before, f[0].setup, err
	}
	fmt.Fprint(s.out, "Redis bytes are MEMORY USAGE. Heap bytes are what one more row adds to a local tier, with its key;\ngo-zero has no such tier.\n\n")
	return s.compete(w, columns, func(index int) (entrant, error) {
		// The difference between two sizes leaves out what is fixed, such as a client's buffers.
		few := w.keys / 4
		base, setup, err := fill(index, few)
		return entrant{setup, func(int) (sample, error) {
			heap, _, err := fill(index, w.keys)
			if err != nil {
				return nil, err
			}
			if !w.contenders[index].local {
				heap = base
			}
			stored, err := storedBytes(l.nodes[0])
			return sample{stored / float64(w.keys), (heap - base) / float64(w.keys-few)}, err
		}}, err
	})
}

func liveHeap() float64 {
	// The second collection empties sync.Pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// storedBytes adds up MEMORY USAGE over every key.
func storedBytes(client *redis.Client) (total float64, err error) {
	ctx := context.Background()
	keys, err := client.Keys(ctx, "*").Result()
	if err != nil {
		return 0, err
	}
	pipe := client.Pipeline()
	sizes := make([]*redis.IntCmd, len(keys))
	for i, key := range keys {
		sizes[i] = pipe.MemoryUsage(ctx, key)
	}
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) { // Nil is a key that has just expired
		return 0, err
	}
	for _, size := range sizes {
		total += float64(size.Val())
	}
	return total, nil
}
