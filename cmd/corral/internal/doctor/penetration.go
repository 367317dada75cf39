package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cmd/corral/internal/show"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/keyspace"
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
	// nullBytes is more than any entry that holds only nulls.
	nullBytes = 160
)

// laterHalf is what penetration is judged on, so that a flood that began during the watch counts.
func (r *Report) laterHalf() []Interval { return r.Intervals[len(r.Intervals)/2:] }

// staysUnder reports a hit rate that is under limit and does not recover.
func (r *Report) staysUnder(limit float64) bool {
	sum := total(r.laterHalf())
	recovers := slices.ContainsFunc(r.laterHalf(), func(i Interval) bool { return i.reads() >= minReads && i.hitRate() >= limit+cliff })
	return sum.reads() >= minReads && sum.hitRate() < limit && !recovers
}

func (r *Report) mayHideMisses() bool { return r.staysUnder(lowCorralHitRate) }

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
		r.Notes = append(r.Notes, "Most keys are corral's and few are new nulls, so the misses are taken to be for rows that exist. "+
			"That does not hold for a Loader with WithNullTTL(0).")
		return nil
	case (all.Keys-r.Before.Keys)*2 >= all.Misses:
		f.Evidence = append(f.Evidence, "Most misses add a key: a large cold cache looks the same, and Warm cures that.")
	}
	return f
}

const filterCure = "WithBloom and WithKeyCheck turn away made-up keys before Redis is asked."

// floodOfNulls looks for enough new nulls to account for the later misses, of which Redis may count two for a read.
func (r *Report) floodOfNulls() *Finding {
	if r.Sample == nil || len(r.Sample.nullAges) == 0 {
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

// readNulls reads the start of each of corral's entries among keys. A null is short enough to come whole.
func (s *nodeSample) readNulls(ctx context.Context, client *redis.Client, keys []string) error {
	pipe, replies := client.Pipeline(), map[string]*redis.StringCmd{}
	for _, key := range keys {
		if s.wantNulls && keyspace.IsEntry(key) {
			replies[key] = pipe.GetRange(ctx, key, 0, nullBytes)
		}
	}
	_, _ = pipe.Exec(ctx) // each reply has its own error
	for key, reply := range replies {
		if err := reply.Err(); err != nil && !slotIsMoving(err) && !redis.HasErrorPrefix(err, "WRONGTYPE") {
			return err
		}
		var e entry.Entry
		if e.Parse(reply.Val()) == nil && len(e.Records()) > 0 && e.Records()[0].Null {
			null := &e.Records()[0]
			s.nullAges = append(s.nullAges, null.Ends()-null.LoadedAt-s.keys[key]) // needs no agreement between clocks
		}
	}
	return nil
}
