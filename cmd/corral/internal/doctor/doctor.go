// Package doctor watches a Redis, and the MySQL behind it, and names the cache failure under way.
// It only reads: INFO, CLUSTER NODES, SCAN, PTTL and GETRANGE, and MySQL's process list and grants.
package doctor

import (
	"context"
	"sync"
	"time"

	"github.com/corral/corral/cmd/corral/internal/target"
)

// Config says what to examine.
type Config struct {
	Redis *target.Redis
	MySQL *target.MySQL // may be nil
	Watch time.Duration
	// Match is a SCAN pattern, and SampleSize the most keys to sample.
	Match      string
	SampleSize int
	// Progress is told what is going on, a line at a time.
	Progress func(string)
}

// Examine makes a report. An outage is a verdict; an error is a wrong address, login or the like.
func Examine(ctx context.Context, config Config) (*Report, error) {
	primaries, err := discover(ctx, config.Redis)
	if err != nil {
		return nil, err
	}
	defer primaries.close()

	report := &Report{}
	var watchers sync.WaitGroup
	var database queryWatch
	if config.MySQL != nil {
		watchers.Go(func() { database.run(ctx, config.MySQL, config.Watch) })
	}
	if primaries.anyAnswered() {
		report.Before, report.Intervals = primaries.watch(ctx, config)
		// Only now: the server counts each PTTL as a hit, and SCAN expires keys.
		report.Sample = primaries.sample(ctx, config, report)
	} else if config.MySQL != nil {
		config.Progress("Redis does not answer; watching MySQL")
	}
	watchers.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	primaries.describe(report)
	database.describe(report)
	report.judge()
	return report, nil
}

// minTicks is how many looks a verdict needs, however slowly the server answers.
const minTicks = 3

// ticks yields at each step until the span is over or ctx ends. Steps that a slow body overran are skipped.
func ticks(ctx context.Context, span, step time.Duration) func(func() bool) {
	return func(yield func() bool) {
		ticker := time.NewTicker(step)
		defer ticker.Stop()
		end := time.Now().Add(span - step/2)
		for n := 0; n < minTicks || time.Now().Before(end); n++ {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			if !yield() {
				return
			}
		}
	}
}
