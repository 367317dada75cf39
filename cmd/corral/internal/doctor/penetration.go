package doctor

import (
	"fmt"
	"slices"

	"github.com/corral/corral/cmd/corral/internal/show"
)

// The server's hit rate says little about corral's traffic, so there the evidence is the nulls it stores.
const (
	// Redis counts two hits for each corral read, hit or miss: at lowHitRate it reports this.
	lowCorralHitRate = 2 / (3 - lowHitRate)
	// It reports 50% if only misses reach it, as behind a local tier. Well under that is not corral's doing.
	corralFloor = 0.45
	// manyNulls is a flood however many reads miss: it is half of what a fleet may write in a null TTL.
	manyNulls = 20_000
	// nullIntervals is how many of the last intervals are compared with the nulls.
	nullIntervals = 10
)

// laterHalf is what penetration is judged on, so that a flood that began during the watch counts.
func (r *Report) laterHalf() []Interval { return r.Intervals[len(r.Intervals)/2:] }

// staysUnder reports a hit rate that is under limit and does not recover.
func (r *Report) staysUnder(limit float64) bool {
	sum := total(r.laterHalf())
	recovers := slices.ContainsFunc(r.laterHalf(), func(i Interval) bool { return r.enoughReads(i.Counters) && i.hitRate() >= limit+cliff })
	return r.enoughReads(sum) && sum.hitRate() < limit && !recovers
}

// mayHideMisses reports that a flood of nulls is worth looking for.
func (r *Report) mayHideMisses() bool {
	sum := total(r.laterHalf())
	return r.staysUnder(lowCorralHitRate) || sum.Misses >= minReads && sum.missShare(maxTags) > 1-lowHitRate
}

func (r *Report) penetration() *Finding {
	if f := r.floodOfNulls(); f != nil || !r.staysUnder(lowHitRate) {
		return f
	}
	rate, all := total(r.laterHalf()).hitRate(), total(r.Intervals)
	f := &Finding{Verdict: Penetration, Summary: "the hit rate is steadily low, at " + show.Percent(rate),
		Evidence: []string{fmt.Sprintf("%s of %s reads missed, while %s keys expired and the number of keys went from %s to %s.",
			show.Count(all.Misses), show.Count(all.reads()), show.Count(all.Expired), show.Count(r.Before.Keys), show.Count(all.Keys))},
		Cures: []string{"WithNullTTL (on by default) remembers that a row does not exist.", filterCure},
	}
	switch {
	case all.Evicted*10 >= all.Misses:
		f.Evidence = append(f.Evidence, show.Count(all.Evicted)+" keys were evicted: the rows may exist, and not fit.")
		f.Cures = slices.Insert(f.Cures, 0, "Raise Redis's maxmemory, or cache less.")
	case r.Sample != nil && 2*r.Sample.corral > r.Sample.Keys && rate >= corralFloor:
		return nil // with few new nulls, the rows may well exist
	case r.servesCorral() && all.Misses-all.calls.bookkeeping < minReads:
		return nil // an invalidation of a key that is not cached counts as a miss too
	case (all.Keys-r.Before.Keys)*2 >= all.Misses:
		f.Evidence = append(f.Evidence, "Most misses add a key: a large cold cache looks the same, and Warm cures that.")
	}
	return f
}

const filterCure = "WithBloom and WithKeyCheck turn away made-up keys before Redis is asked."

// floodOfNulls looks for enough new nulls to account for the later misses, of which Redis may count two for a read.
func (r *Report) floodOfNulls() *Finding {
	if r.Sample == nil || len(r.Sample.nullAges) == 0 || !r.mayHideMisses() {
		return nil
	}
	// In a long watch the earlier nulls have expired.
	from := max(0, len(r.Intervals)-nullIntervals)
	span := r.Intervals[len(r.Intervals)-1].EndMS
	if from > 0 {
		span -= r.Intervals[from-1].EndMS
	}
	var all, fresh float64
	for _, age := range r.Sample.nullAges {
		all += r.Sample.scale
		if age <= span {
			fresh += r.Sample.scale
		}
	}
	if all < manyNulls && int64(fresh) < max(minKeys, total(r.Intervals[from:]).Misses/4) {
		return nil
	}
	return &Finding{Verdict: Penetration, Summary: "reads keep missing, for rows that do not exist", Cures: []string{filterCure},
		Evidence: []string{fmt.Sprintf("corral holds about %s nulls, %s of them from the last %s, and the server's hit rate stays at %s.",
			show.Count(int64(all)), show.Count(int64(fresh)), show.Span(span), show.Percent(total(r.laterHalf()).hitRate()))},
	}
}
