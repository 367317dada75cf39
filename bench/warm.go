package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// startWarm opens a fleet that lasts as long as the lab, with every row in each of its tiers.
func (l *lab) startWarm(w workload, index, instances int) (fleet, *database, error) {
	db := newDatabase(w.keys)
	f, err := l.start(w, index, instances, db)
	if err != nil {
		return nil, nil, err
	}
	l.Cleanup(f.close)
	if w.keys > 100_000 && f[0].stored != nil {
		if err := l.seed(f[0], w.keys); err != nil {
			return nil, nil, err
		}
		return f, db, warm(f[0], 1000, 1)
	}
	for _, in := range f {
		// Some local tiers fill only from a hit in Redis.
		passes := 1
		if w.contenders[index].local {
			passes = 2
		}
		if err := warm(in, w.keys, passes); err != nil {
			return nil, nil, err
		}
	}
	// What has been checked so far may all have come straight from loads.
	return f, db, warm(f[0], min(w.keys, 200), 1)
}

// warm reads the first rows, and compares each answer in full.
func warm(in *instance, rows, passes int) error {
	for range passes {
		if err := forEach(rows, func(i int) error { return in.verify(context.Background(), i) }); err != nil {
			return fmt.Errorf("warming up: %w", err)
		}
		in.awaitWrites()
	}
	return nil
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
