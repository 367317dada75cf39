package doctor

// Verdict names a state of the cache.
type Verdict string

// The verdicts, most urgent first.
const (
	RedisDown       Verdict = "redis_down"
	Avalanche       Verdict = "avalanche"
	Breakdown       Verdict = "breakdown"
	Penetration     Verdict = "penetration"
	AvalancheToCome Verdict = "avalanche_to_come"
	// Inconclusive means that nothing was found, but a check could not be made or proves nothing.
	Inconclusive Verdict = "inconclusive"
	Healthy      Verdict = "healthy"
)

// Report is what the doctor saw and what it makes of it. All its text is safe to print.
type Report struct {
	Verdict  Verdict   `json:"verdict"` // that of the first finding
	Findings []Finding `json:"findings"`
	// Skipped lists the checks that failed to run, and Notes what else limits the verdict.
	Skipped []string `json:"skipped,omitempty"`
	Notes   []string `json:"notes,omitempty"`

	Nodes []Node `json:"nodes"`
	// Before holds the servers' totals from their start until the watch began.
	Before    Counters   `json:"before"`
	Intervals []Interval `json:"intervals,omitempty"`
	Sample    *Sample    `json:"sample,omitempty"`
	MySQL     *Queries   `json:"mysql,omitempty"`
}

// Finding is one verdict with its grounds.
type Finding struct {
	Verdict  Verdict  `json:"verdict"`
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence,omitempty"`
	Cures    []string `json:"cures,omitempty"`
}

// Node is how one Redis primary answered.
type Node struct {
	Addr      string  `json:"addr"`
	Version   string  `json:"version,omitempty"`
	Probes    int     `json:"probes"`
	Failed    int     `json:"failed"`
	Error     string  `json:"error,omitempty"` // the last one
	Restarted bool    `json:"restarted,omitempty"`
	MedianMS  float64 `json:"median_ms"`
}

// Counters are summed over the primaries. Keys is a level; the others count events.
type Counters struct {
	Hits    int64 `json:"hits"`
	Misses  int64 `json:"misses"`
	Expired int64 `json:"expired"`
	Evicted int64 `json:"evicted"`
	Keys    int64 `json:"keys"`

	calls calls
}

func (c Counters) reads() int64     { return c.Hits + c.Misses }
func (c Counters) lost() int64      { return c.Expired + c.Evicted }
func (c Counters) hitRate() float64 { return float64(c.Hits) / float64(max(c.reads(), 1)) }

// add counts later events in, and takes their level of keys.
func (c *Counters) add(later Counters) {
	*c = Counters{c.Hits + later.Hits, c.Misses + later.Misses, c.Expired + later.Expired, c.Evicted + later.Evicted, later.Keys, c.calls.plus(later.calls)}
}

// Interval is one step of the watch.
type Interval struct {
	EndMS int64 `json:"end_ms"` // since the watch began
	Counters
}

func total(intervals []Interval) (sum Counters) {
	for _, interval := range intervals {
		sum.add(interval.Counters)
	}
	return sum
}

// Sample is the TTLs of some of the keys.
type Sample struct {
	Keys     int      `json:"keys"`
	Complete bool     `json:"complete"` // every matching key was seen
	Prefixes []Prefix `json:"prefixes"` // largest first

	scale    float64 // about how many keys each sampled one stands for
	nullAges []int64 // of corral's nulls, in milliseconds; read only while reads miss
	corral   int     // how many of the keys corral wrote
	entries  entryCounts
}

// Prefix is the sampled keys that start alike. Times count from the end of the sampling.
type Prefix struct {
	Prefix string `json:"prefix"`
	Keys   int    `json:"keys"`
	NoTTL  int    `json:"no_ttl"`
	// Peak keys, the most in any one second, expire from PeakInMS on.
	Peak     int   `json:"peak"`
	PeakInMS int64 `json:"peak_in_ms"`
	// Histogram counts expiries in equal steps from now until LastInMS.
	Histogram []int `json:"histogram,omitempty"`
	LastInMS  int64 `json:"last_in_ms"`

	bookkeeping bool
}

// Queries is what MySQL's process list showed.
type Queries struct {
	Addr      string  `json:"addr"`
	Snapshots int     `json:"snapshots"`
	Top       []Query `json:"top,omitempty"` // most copies first
}

// Query is a read, with the most identical copies of it that ran at once.
type Query struct {
	Text   string `json:"text"` // without its literals and comments
	Copies int    `json:"copies"`
	// Prepared is set if the server hid the arguments, so that the copies may differ in them.
	Prepared bool `json:"prepared,omitempty"`
}
