package doctor

import (
	"fmt"
	"math"

	"github.com/corral/corral/cmd/corral/internal/show"
)

// The server's hit rate is no measure of a Loader's: Redis counts corral's bookkeeping as reads, and an
// entry that Clear has invalidated as a hit. The calls of each command, those in scripts included, give
// bounds instead, and a verdict must hold for the worst case within them.

// maxTags is the most that a key can have.
const maxTags = 64

// calls counts commands by what corral uses them for.
type calls struct {
	bookkeeping int64 // they count as a hit or a miss, and never fetch a value
	mgets       int64
	writes      int64 // a load makes two: the mutex and its result
	heartbeats  int64 // the fewest calls of any command that a heartbeat makes
}

func countCalls(of func(command string) int64) calls {
	// corral reads a hash only in scripts that also ask for its TTL. Any more are another application's reads.
	const hashReadsPerTTL = 16
	hashReads := min(of("hget")+of("hgetall"), hashReadsPerTTL*of("pttl"))
	return calls{
		bookkeeping: of("pttl") + of("exists") + of("getrange") + of("strlen") + hashReads,
		mgets:       of("mget"),
		writes:      of("set") + of("setrange"),
		heartbeats:  min(of("eval")+of("evalsha"), of("pttl"), of("pexpire"), of("hget"), of("hset")),
	}
}

func (c calls) plus(d calls) calls {
	return calls{c.bookkeeping + d.bookkeeping, c.mgets + d.mgets, c.writes + d.writes, c.heartbeats + d.heartbeats}
}

// fetches is how many keys were asked for their value: entries and generations.
func (c Counters) fetches() int64 { return max(0, c.reads()-c.calls.bookkeeping) }

// fewestReads assumes that each read fetched an entry, its Loader's generation, and that many tags'.
// The end of a load fetches its entry once more.
func (c Counters) fewestReads(tags int64) int64 {
	loads := c.calls.writes / 2
	return max(0, (c.fetches()-loads)/(2+tags), c.calls.mgets-loads)
}

// mostMisses counts the reads that found no key, or the loads, which also follow from an entry that is not valid.
func (c Counters) mostMisses() int64 { return max(min(c.Misses, c.fetches()), c.calls.writes/2) }

func (c Counters) missShare(tags int64) float64 {
	return min(1, float64(c.mostMisses())/float64(max(1, c.fewestReads(tags))))
}

// servesCorral also goes by the heartbeats, since a sample can miss corral's keys.
func (r *Report) servesCorral() bool {
	return r.Sample != nil && r.Sample.corral > 0 || total(r.Intervals).calls.heartbeats > 0
}

// lookups returns c without the reads that are known to be bookkeeping, whose number depends on time and not on traffic.
func (r *Report) lookups(c Counters) Counters {
	if r.servesCorral() {
		misses := min(c.Misses, c.fetches())
		c.Hits, c.Misses = c.fetches()-misses, misses
	}
	return c
}

// enoughReads reports that a hit rate rests on more than a few reads, and on more than bookkeeping.
func (r *Report) enoughReads(c Counters) bool { return r.lookups(c).reads() >= minReads }

// judgeLoaders is the verdict on a server that corral uses, where no failure was found.
func (r *Report) judgeLoaders() Finding {
	sum, tags := total(r.Intervals), int64(maxTags)
	var entries entryCounts
	if r.Sample != nil {
		entries = r.Sample.entries
	}
	if entries.read > 0 && entries.tagged == 0 {
		tags = 0
	}
	reads, share := sum.fewestReads(tags), sum.missShare(tags)
	percent := show.Percent(math.Ceil(100*share) / 100)

	unproven := Finding{Verdict: Inconclusive, Cures: []string{"Look at the Loaders' Stats, or at their metrics."}}
	switch {
	case sum.reads() >= minReads && sum.calls == calls{}:
		unproven.Summary = "Redis does not count its commands, so corral's bookkeeping cannot be told from hits"
	case !r.enoughReads(sum):
		return tooFewReads
	case float64(entries.failing) > (1-lowHitRate)*float64(entries.read):
		unproven.Summary = fmt.Sprintf("%s of %s sampled entries only record failed loads, and Redis counts reading them as hits",
			show.Count(entries.failing), show.Count(entries.read))
	case share <= 1-lowHitRate:
		return Finding{Verdict: Healthy, Summary: fmt.Sprintf("at most %s of %s or more reads missed", percent, show.Count(reads))}
	case max(reads, sum.mostMisses()) < minReads:
		return tooFewReads
	default:
		unproven.Summary = "up to " + percent + " of the reads that reached Redis missed"
		unproven.Evidence = []string{
			fmt.Sprintf("Without bookkeeping, there were at least %s reads and at most %s misses.", show.Count(reads), show.Count(sum.mostMisses())),
			"A Loader that rarely hits looks like this. So does one whose local tier takes the hits, and so can tags or another application's writes.",
		}
	}
	return unproven
}
