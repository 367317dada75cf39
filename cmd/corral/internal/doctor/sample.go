package doctor

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cmd/corral/internal/show"
)

const (
	// scanStep keeps each SCAN, and each pipeline of PTTLs, to a fraction of a millisecond of server time.
	scanStep = 250
	// scanTime ends a scan that has a slow link, or a pattern that few keys match.
	scanTime = 5 * time.Second
	// maxScanned does the same, for each node, where the link is fast.
	maxScanned = 1_000_000
)

// expiries holds each key's expiry in milliseconds from some start, or noTTL.
type expiries map[string]int64

const noTTL = -1

type nodeSample struct {
	wantNulls bool

	keys     expiries
	nullAges []int64
	entries  entryCounts
	refused  int   // keys that an ACL hides
	scanned  int64 // about how many keys SCAN passed over, matching or not
	complete bool
	err      error
}

// sample reads the TTLs of up to config.SampleSize keys. SCAN goes in hash order, so its start is a fair sample.
func (ns nodes) sample(ctx context.Context, config Config, report *Report) *Sample {
	config.Progress("sampling TTLs")
	start, parts := time.Now(), make([]nodeSample, len(ns))
	ns.each(func(i int, n *node) {
		if n.err == nil {
			parts[i].wantNulls = report.mayHideMisses()
			parts[i].err = parts[i].scan(ctx, n.client, config.Match, max(1, config.SampleSize/len(ns)), start)
		}
	})

	keys, sample := expiries{}, &Sample{Complete: true, scale: 1}
	var scanned int64
	refused := 0
	for i, part := range parts {
		if part.err != nil {
			text, _ := config.Redis.Explain(part.err)
			report.Skipped = append(report.Skipped, fmt.Sprintf("The keys on %s: %s", ns[i].Addr, text))
		}
		maps.Copy(keys, part.keys)
		scanned += part.scanned
		sample.nullAges = append(sample.nullAges, part.nullAges...)
		sample.entries.add(part.entries)
		sample.Complete = sample.Complete && part.complete
		refused += part.refused
	}
	if refused > 0 {
		report.Skipped = append(report.Skipped, show.Count(refused)+" keys that this user may not read: --prefix or --match leaves them out.")
	}
	if scanned == 0 {
		return nil
	}
	if !sample.Complete {
		held := ns.sum((*node).counters).Keys
		sample.scale = max(1, float64(held)/float64(scanned))
		if config.Match != "*" {
			report.Notes = append(report.Notes, fmt.Sprintf("The search for --match covered about %s of %s keys.",
				show.Count(min(scanned, held)), show.Count(held)))
		}
	}
	sample.summarize(keys, time.Since(start).Milliseconds())
	return sample
}

func (s *nodeSample) scan(ctx context.Context, client *redis.Client, match string, limit int, start time.Time) error {
	s.keys = expiries{}
	for cursor := uint64(0); len(s.keys)+s.refused < limit && s.scanned < maxScanned && time.Since(start) < scanTime; {
		keys, next, err := client.Scan(ctx, cursor, match, scanStep).Result()
		if err != nil {
			return err
		}
		s.scanned += scanStep
		wanted := keys[:min(len(keys), limit-len(s.keys))]
		if err := s.readTTLs(ctx, client, wanted, start); err != nil {
			return err
		}
		if err := s.readEntries(ctx, client, wanted); err != nil {
			return err
		}
		cursor = next
		if cursor == 0 {
			s.complete = len(wanted) == len(keys)
			break
		}
	}
	return nil
}

func (s *nodeSample) readTTLs(ctx context.Context, client *redis.Client, keys []string, start time.Time) error {
	pipe, replies := client.Pipeline(), make([]*redis.Cmd, len(keys))
	for i, key := range keys {
		replies[i] = pipe.Do(ctx, "PTTL", key) // as a number: a TTL can overflow a Duration
	}
	_, _ = pipe.Exec(ctx) // each reply has its own error
	elapsed := time.Since(start).Milliseconds()
	for i, reply := range replies {
		ttl, err := reply.Int64()
		switch {
		case slotIsMoving(err):
		case redis.IsPermissionError(err) && !strings.Contains(err.Error(), "command"):
			s.refused++
		case err != nil:
			return err
		case ttl == noTTL:
			s.keys[keys[i]] = noTTL
		case ttl >= 0:
			s.keys[keys[i]] = elapsed + ttl
		}
	}
	return nil
}

func slotIsMoving(err error) bool {
	return redis.HasErrorPrefix(err, "MOVED") || redis.HasErrorPrefix(err, "ASK")
}
