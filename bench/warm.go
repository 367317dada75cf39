package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// startWarm opens a fleet that lasts as long as the lab, with every row in each of its tiers.
func (l *lab) startWarm(w workload, index, instances int, db *database) (fleet, error) {
	f, err := l.start(w, index, instances, db)
	if err != nil {
		return nil, err
	}
	l.Cleanup(f.close)
	if w.keys > 100_000 && f[0].stored != nil {
		if err := l.seed(f[0], w.keys); err != nil {
			return nil, err
		}
		return f, warm(f[0], 1000, 1)
	}
	for member, in := range f {
		// Some local tiers fill only from a hit in Redis, and the first instance begins with misses.
		passes := 1
		if w.contenders[index].local && member == 0 {
			passes = 2
		}
		if err := warm(in, w.keys, passes); err != nil {
			return nil, err
		}
	}
	// What has been checked so far may all have come straight from loads.
	return f, warm(f[0], min(w.keys, 200), 1)
}

// warm reads the first rows, and compares each answer in full.
func warm(in *instance, rows, passes int) error {
	for range passes {
		if err := forEach(rows, func(i int) error { return in.verify(context.Background(), i) }); err != nil {
			return fmt.Errorf("warming up: %w", err)
		}
		in.awaitWrites()
		if err := in.awaitCached(span(max(rows-maxWorkers, 0), rows)); err != nil {
			return fmt.Errorf("warming up: %w", err)
		}
		time.Sleep(in.tierLag)
	}
	return nil
}

// keep puts a few rows in each of the instance's tiers.
func (in *instance) keep(rows []int) error {
	read := func(n int) error { return in.verify(context.Background(), rows[n]) }
	if err := together(len(rows), read); err != nil {
		return err
	}
	in.awaitWrites()
	if err := in.awaitCached(rows); err != nil {
		return err
	}
	time.Sleep(in.tierLag)
	return together(len(rows), read)
}

// seed writes a peer's entries straight to Redis, which is quicker than a miss for each.
func (l *lab) seed(in *instance, rows int) error {
	const chunk, writers = 1000, 2
	ctx := context.Background()
	return together(writers, func(writer int) error {
		for from := writer * chunk; from < rows; from += writers * chunk {
			_, err := l.nodes[0].Pipelined(ctx, func(pipe redis.Pipeliner) error {
				for i := from; i < min(from+chunk, rows); i++ {
					key, data, err := in.stored(i)
					if err != nil {
						return err
					}
					pipe.Set(ctx, key, data, time.Hour)
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}
