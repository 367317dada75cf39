package main

import (
	"context"
	"encoding/json"
	"iter"
	"log"
	"strings"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/integration/rolling"
)

type option = corral.Option[int, rolling.Row]

// options has what a test can ask for, by name. One that the released build lacks is added by the init
// function of a file marked "//go:build !released".
var options = map[string]func(value string) option{
	"ttl":     func(d string) option { return corral.WithTTL(duration(d)) },
	"logical": func(d string) option { return corral.WithLogicalExpiry(duration(d)) },
	"local":   func(string) option { return corral.WithLocal(100) },
	"json":    func(string) option { return corral.WithCodec(json.Marshal, json.Unmarshal) },
	"tags": func(string) option {
		return corral.WithTags[rolling.Row](func(id int) []string { return []string{rolling.Tag(id)} })
	},
	// It makes main serve a second Loader, whose values are the rows, read through the first.
	"pages": func(string) option { return corral.Settings() },
	// A probe would find a row that the filter should have heard of.
	"bloom": func(string) option { return corral.WithBloom[rolling.Row](10_000, scan, corral.BloomProbeEvery(0)) },
}

func parseOptions(args []string) []option {
	// No time limit may run out on a busy machine.
	parsed := []option{corral.WithRedisTimeout(time.Minute), corral.WithMutex(time.Minute), corral.WithLoadTimeout(time.Minute)}
	for _, arg := range args {
		name, value, _ := strings.Cut(arg, "=")
		if options[name] == nil {
			log.Fatalf("this build has no option %q", name)
		}
		parsed = append(parsed, options[name](value))
	}
	return parsed
}

func duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	check(err)
	return d
}

func scan(ctx context.Context) iter.Seq2[int, error] {
	var ids []int
	if err := database.Call("Table.Scan", rolling.None{}, &ids); err != nil {
		return func(yield func(int, error) bool) { yield(0, err) }
	}
	return corral.KeysOf(ids...)(ctx)
}
