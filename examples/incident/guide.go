package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/corral/corral"
)

// unguarded switches off the default guards that can be. Later options switch them on again.
var unguarded = corral.Settings(
	corral.WithMaxWait(0),
	corral.WithJitter(0),
	corral.WithEarlyRefresh(0),
	corral.WithNullTTL(0),
)

// guide measures the tables in docs/guide.md. Each step keeps the options of those before it.
func (s *stage) guide(ctx context.Context, out io.Writer) error {
	printReplayPlan(out, s)
	if err := s.guideExpiry(ctx, out); err != nil {
		return err
	}
	return s.guideMissing(ctx, out)
}

func (s *stage) guideExpiry(ctx context.Context, out io.Writer) error {
	options := []option{corral.WithTTL(s.ttl), unguarded}
	adding := func(more ...option) design {
		options = append(options, more...)
		return withCorral(options...)
	}
	steps := []struct {
		label string
		build design
	}{
		{"naive cache-aside", naive(s.ttl)},
		{"coalescing", adding()},
		{"+ mutex", adding(
			corral.WithMaxWait(10 * time.Second),
		)},
		{"  (with a batch function)", withBatch(options...)},
		{"+ jitter 0.1", adding(corral.WithJitter(0.1))},
		{"+ jitter 0.5", adding(
			corral.WithJitter(0.5),
		)},
		{"  (with logical expiry)", withCorral(append([]option{
			corral.WithLogicalExpiry(time.Minute),
		}, options...)...)},
		{"+ early refresh", adding(
			corral.WithEarlyRefresh(0.2),
		)},
		{"+ local tier", adding(
			corral.WithLocal(10_000),
		)},
	}

	const format = "%-26s %8s %8s %7s %11s %10s %15s\n"
	fmt.Fprintf(out, "\n"+format, "", "peak/s", "queries", "copies", "worst hits", "worst p99", "reads of Redis")
	for _, step := range steps {
		t, err := measure(ctx, s, step.build, (*fleet).replay)
		if err != nil {
			return err
		}
		hitRate, p99 := t.worst()
		fmt.Fprintf(out, format, step.label, commas(t.peak), commas(t.total.queries), commas(t.total.mostCopies),
			percent(hitRate, 1), millis(p99), commas(t.total.reads-t.total.localHits))
	}
	return nil
}

func (s *stage) guideMissing(ctx context.Context, out io.Writer) error {
	const deletedRows = 50
	ids := missingIDs(3 * s.flood)
	for i := 0; i < len(ids); i += 3 {
		ids[i], ids[i+1] = int64(regions+1+i%deletedRows), -ids[i+1]
	}
	fmt.Fprintf(out, "\nReads of missing rows: a third for %d deleted ids, a third for negative ids, a third for random ones.\n\n", deletedRows)

	options := []option{
		corral.WithNullTTL(time.Minute),
		corral.WithKeyCheck[Policy](func(id int64) bool { return id > 0 }),
		corral.WithBloom[Policy](regions, s.regionIDs),
	}
	steps := []struct {
		label      string
		build      design
		experiment func(*fleet, context.Context) (flooded, error)
	}{
		{"naive cache-aside", naive(time.Hour), flood(ids)},
		{"null caching", withCorral(options[:1]...), flood(ids)},
		{"+ key check", withCorral(options[:2]...), flood(ids)},
		{"+ Bloom filter", withCorral(options...), floodFiltered(ids)},
	}
	var labels []string
	var floods []flooded
	for _, step := range steps {
		result, err := measure(ctx, s, step.build, step.experiment)
		if err != nil {
			return err
		}
		labels, floods = append(labels, step.label), append(floods, result)
	}
	printFloods(out, labels, floods...)
	return nil
}
