package doctor

import (
	"fmt"
	"slices"

	"github.com/corral/corral/cmd/corral/internal/show"
)

// The thresholds of the verdicts. docs/cli.md states them.
const (
	slowMS = 200 // corral's default Redis timeout
	// minReads is the fewest reads that a hit rate is judged on, and minKeys the fewest keys that are a mass.
	minReads = 50
	minKeys  = 50

	lowHitRate = 0.7
	cliff      = 0.15 // a fall in the hit rate, or a climb after one
	burst      = 4    // times the usual rate of expiry

	minCopies         = 10
	minPreparedCopies = 30

	largeShare = 0.25 // of a prefix's keys, in one second
	smallShare = 0.05 // suffices from manyKeys on
	manyKeys   = 1000

	maxEvidence = 5
)

var avalancheCures = []string{
	"WithJitter (on by default) spreads out the expiry of keys that were written together.",
	"WithLogicalExpiry answers with the old value while a key is rebuilt; WithMaxLoads caps what reaches the database.",
}

func (r *Report) judge() {
	avalanche := r.avalanche()
	var penetration *Finding
	if avalanche == nil { // which would explain a low hit rate
		penetration = r.penetration()
	}
	for _, f := range []*Finding{r.outage(), avalanche, r.breakdown(), penetration, r.avalancheToCome()} {
		if f != nil {
			r.Findings = append(r.Findings, *f)
		}
	}
	if len(r.Findings) == 0 {
		r.Findings = []Finding{r.nothingFound()}
	}
	r.Verdict = r.Findings[0].Verdict
	if r.servesCorral() && total(r.Intervals).reads() > 0 {
		r.Notes = append(r.Notes, "The hit rate is the server's, not a Loader's. Generation keys, heartbeats and other bookkeeping "+
			"count as hits, and hits in a local tier do not count. A busy Loader or application can hide one that misses. "+
			"Stats has each Loader's figures.")
	}
}

func (r *Report) outage() *Finding {
	f := &Finding{Verdict: RedisDown, Cures: []string{
		"Restore Redis, or the network path to it.",
		"Meanwhile, WithRedisTimeout bounds a read's wait, WithMaxLoads caps the database's load, " +
			"and WithLocal with WithOutageTTL keeps hot keys in memory.",
	}}
	for _, n := range r.Nodes {
		switch {
		case n.Failed == n.Probes:
			f.Evidence = append(f.Evidence, n.Addr+": "+n.Error)
		case n.Failed > 0:
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s failed %d of %d probes: %s", n.Addr, n.Failed, n.Probes, n.Error))
		case n.Restarted:
			f.Evidence = append(f.Evidence, n.Addr+" restarted during the watch")
		case n.MedianMS > slowMS:
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s typically takes %s to answer", n.Addr, show.Span(int64(n.MedianMS))))
		}
	}
	switch {
	case len(f.Evidence) == 0:
		return nil
	case len(r.Nodes) == 1:
		f.Summary, f.Evidence = f.Evidence[0], nil
	default:
		f.Summary = fmt.Sprintf("%d of %d primaries", len(f.Evidence), len(r.Nodes))
	}
	return f
}

// avalanche looks for a cliff in the hit rate beside a mass loss of keys, or else for the climb after one.
func (r *Report) avalanche() *Finding {
	var worst *Finding
	var deepest float64
	earlier := Counters{}
	for i, interval := range r.Intervals {
		usual, now := r.lookups(earlier), r.lookups(interval.Counters)
		if usual.reads() < minReads {
			usual = r.lookups(r.Before)
		}
		earlier.add(interval.Counters)
		fall := usual.hitRate() - now.hitRate()
		if usual.reads() < minReads || now.reads() < minReads || fall < max(cliff, deepest) {
			continue
		}
		if loss := r.massLoss(i); loss != "" {
			deepest, worst = fall, &Finding{Verdict: Avalanche, Cures: avalancheCures,
				Summary: fmt.Sprintf("the hit rate fell from %s to %s as %s", show.Percent(usual.hitRate()), show.Percent(now.hitRate()), loss),
				Evidence: []string{fmt.Sprintf("%s of %s reads missed, %s into the watch.",
					show.Count(now.Misses), show.Count(now.reads()), show.Span(interval.EndMS))},
			}
		}
	}
	if worst == nil {
		return r.refilling()
	}
	return worst
}

// massLoss describes the keys lost around interval i, if they are many. Redis counts an expiry when it
// notices it, which may be before or after the misses.
func (r *Report) massLoss(i int) string {
	from := max(0, i-1)
	around := r.Intervals[from:min(len(r.Intervals), i+2)]
	losses := make([]int64, len(r.Intervals))
	for j, interval := range r.Intervals {
		losses[j] = interval.lost()
	}
	slices.Sort(losses)
	usual := losses[(len(losses)-1)/2] * int64(len(around))
	if sum := total(around); sum.lost() >= max(minKeys, burst*usual) {
		if sum.Evicted > sum.Expired {
			return show.Count(sum.Evicted) + " keys were evicted"
		}
		return show.Count(sum.Expired) + " keys expired"
	}
	held := r.Before.Keys
	if from > 0 {
		held = r.Intervals[from-1].Keys
	}
	if gone := held - r.Intervals[i].Keys; gone >= max(minKeys, held/2) {
		return show.Count(gone) + " keys were deleted or flushed"
	}
	return ""
}

func (r *Report) refilling() *Finding {
	third := len(r.Intervals) / 3
	first, last := r.lookups(total(r.Intervals[:third])), r.lookups(total(r.Intervals[len(r.Intervals)-third:]))
	gained := last.Keys - r.Before.Keys
	if min(first.reads(), last.reads()) < minReads || last.hitRate()-first.hitRate() < cliff || gained < minKeys {
		return nil
	}
	return &Finding{Verdict: Avalanche,
		Summary: fmt.Sprintf("the cache is refilling, and the hit rate climbed from %s to %s", show.Percent(first.hitRate()), show.Percent(last.hitRate())),
		Evidence: []string{fmt.Sprintf("Keys rose from %s to %s. A mass expiry, a flush or a cold start came just before the watch.",
			show.Count(r.Before.Keys), show.Count(last.Keys))},
		Cures: append([]string{"Warm fills the cache at a bounded pace before traffic needs it."}, avalancheCures...),
	}
}

func (r *Report) breakdown() *Finding {
	if r.MySQL == nil {
		return nil
	}
	for _, q := range r.MySQL.Top {
		if q.Copies < minCopies || q.Prepared && q.Copies < minPreparedCopies {
			continue
		}
		f := &Finding{Verdict: Breakdown, Summary: fmt.Sprintf("one query ran %s times at once", show.Count(q.Copies)),
			Evidence: []string{q.Text},
			Cures: []string{
				"Read it through a Loader: coalescing and WithMutex (on by default) run one query for a key across all instances.",
				"WithEarlyRefresh or WithLogicalExpiry rebuilds a hot key without making callers wait.",
			},
		}
		if q.Prepared {
			f.Evidence = append(f.Evidence, "The server hides this prepared statement's arguments, so the copies may be for different keys.")
		}
		return f
	}
	return nil
}

func (r *Report) avalancheToCome() *Finding {
	if r.Sample == nil {
		return nil
	}
	doomed := slices.DeleteFunc(slices.Clone(r.Sample.Prefixes), func(p Prefix) bool { return !p.bunched(r.Sample.scale) })
	if len(doomed) == 0 {
		return nil
	}
	slices.SortStableFunc(doomed, func(a, b Prefix) int { return b.Peak - a.Peak })
	noun := "keys"
	if !r.Sample.Complete {
		noun = "sampled keys"
	}
	f := &Finding{Verdict: AvalancheToCome, Cures: []string{
		"Before then, rewrite the keys or give them varied TTLs; a Loader's Refresh reloads them in place.", avalancheCures[0],
	}}
	for i, p := range doomed[:min(len(doomed), maxEvidence)] {
		text := fmt.Sprintf("%s of %s %s expire in the same second, in %s", show.Count(p.Peak), show.Count(p.Keys), noun, show.Span(p.PeakInMS))
		if i == 0 {
			f.Summary = text + " (" + p.Prefix + ")"
		} else {
			f.Evidence = append(f.Evidence, "Also "+p.Prefix+": "+text+".")
		}
	}
	return f
}

// bunched reports whether the busiest second stands out. With TTLs of a few seconds none does: such
// keys, locks for instance, expire all the time.
func (p Prefix) bunched(scale float64) bool {
	peak, expiring := float64(p.Peak), float64(p.Keys-p.NoTTL)
	share, even := peak/float64(p.Keys), expiring/max(1, float64(p.LastInMS)/1000)
	return !p.bookkeeping && p.Peak >= minKeys && peak >= burst*even &&
		(share >= largeShare || share >= smallShare && peak*scale >= manyKeys)
}

var tooFewReads = Finding{Verdict: Healthy, Summary: "Redis answers, but had too few reads to judge its hit rate"}

func (r *Report) nothingFound() Finding {
	if len(r.Skipped) > 0 {
		return Finding{Verdict: Inconclusive, Summary: "nothing wrong was found, but not every check could run"}
	}
	if r.servesCorral() {
		return r.judgeLoaders()
	}
	sum := total(r.Intervals)
	if sum.reads() < minReads {
		return tooFewReads
	}
	return Finding{Verdict: Healthy, Summary: fmt.Sprintf("the hit rate is %s over %s reads", show.Percent(sum.hitRate()), show.Count(sum.reads()))}
}
