package corral

import (
	"reflect"
	"time"

	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/mono"
)

// Stats is what one instance has done since New, and its state now. Each key that is read counts in
// one of LocalHits, RedisHits, Misses, KeyRejections and BloomRejections; reads under Bypass in none.
type Stats struct {
	Name, Prefix string

	LocalHits       uint64 // reads answered by the local tier
	RedisHits       uint64 // reads answered by Redis
	Misses          uint64 // reads that had to wait for a load, here or elsewhere
	NullHits        uint64 // hits whose answer was "not found"
	StaleAnswers    uint64 // answers whose Info says Stale
	KeyRejections   uint64 // reads refused by the key check
	BloomRejections uint64 // reads refused by the Bloom filter

	SharedLoads uint64 // misses that joined another caller's load
	Waits       uint64 // waits for another instance's load
	Loads       uint64 // calls of the load or batch function that have ended
	LoadedKeys  uint64 // keys in those calls
	LoadErrors  uint64 // calls that failed; "not found" is no failure
	Refreshes   uint64 // calls made in the background: refresh and warm-up
	Refusals    uint64 // loads refused by a guard, or because their key keeps failing

	RevokedFills    uint64 // values not stored, because their key was invalidated during the load
	UncachedValues  uint64 // values not stored: too large, not encodable, or given a bad lifetime
	NullsOverBudget uint64 // nulls not stored, because the fleet has written too many
	DamagedEntries  uint64 // entries that could not be read, and were loaded again

	Invalidations   uint64 // keys, tags and clears
	PendingCalls    uint64 // invalidating calls that returned ErrPending
	RedisErrors     uint64 // reads, claims and fills that Redis failed or refused
	RedisDowns      uint64 // times that a Redis node's breaker opened
	RedisUps        uint64 // times that one closed
	BreakerOpens    uint64 // times that the database's breaker opened
	BreakerCloses   uint64 // times that it closed
	BloomBuilds     uint64 // scans for the Bloom filter by this instance
	Audits          uint64 // hits that were compared with the database
	AuditMismatches uint64 // cached values that were found wrong, and repaired

	// LoadTime is the time spent in Loads, and LoadTimes its distribution.
	LoadTime  time.Duration
	LoadTimes [14]LoadTimeBucket

	LoadsInFlight        int
	LoadLimit            int // how many may be: the load cap, or less while the database has too many connections
	PendingInvalidations int
	RedisNodesDown       int
	Breaker              BreakerState
	LocalEntries         int  // an estimate, with those that have expired but not been evicted
	HasLocal             bool // the Loader has WithLocal
	HasBloom             bool // the Loader has WithBloom
	LocalTrusted         bool // the local tier is in use
	BloomReady           bool // the Bloom filter is in force
}

// LoadTimeBucket counts the loads that took at most UpTo.
type LoadTimeBucket struct {
	UpTo  time.Duration
	Count uint64
}

// Count returns the counter for a kind of event.
func (s Stats) Count(kind EventKind) uint64 {
	if int(kind) >= len(meter.Kinds) {
		return 0
	}
	return s.counter(meter.Kind(kind)).Uint()
}

func (s *Stats) counter(kind meter.Kind) reflect.Value {
	return reflect.ValueOf(s).Elem().FieldByName(meter.Kinds[kind].Field)
}

// HitRate returns the share of reads that did not wait for a load, or zero if there were none.
func (s Stats) HitRate() float64 {
	answered := s.LocalHits + s.RedisHits + s.KeyRejections + s.BloomRejections
	return float64(answered) / float64(max(1, answered+s.Misses))
}

// Stats returns the Loader's counters and state. It makes no call to Redis.
func (l *Loader[K, V]) Stats() Stats {
	s := statsOf(l.instance)
	guards := l.misses.Guards()
	s.Breaker, s.LoadLimit = BreakerState(guards.Breaker()), guards.Limit()
	if l.local != nil {
		s.HasLocal, s.LocalTrusted = true, l.instance.Fleet.Trusted(mono.Now())
		s.LocalEntries = l.local.rows.EstimatedSize() + l.local.nulls.EstimatedSize()
	}
	return s
}

func statsOf(in *instance.Instance) Stats {
	s := Stats{
		Name: in.Meter.Name(), Prefix: in.Store.Space.Prefix, LoadsInFlight: in.Meter.Loading(),
		PendingInvalidations: in.Purger.Pending(), RedisNodesDown: in.Store.Link.NodesDown(),
		HasBloom: in.Filter != nil, BloomReady: in.Filter != nil && in.Filter.Ready(mono.Now()),
	}
	// The buckets are read before the counters, so that none is ever above Loads.
	total, counts := in.Meter.LoadTimes()
	s.LoadTime = total
	for i, bound := range meter.LoadTimeBounds {
		s.LoadTimes[i] = LoadTimeBucket{bound, counts[i]}
	}
	for kind := range meter.Kind(len(meter.Kinds)) {
		s.counter(kind).SetUint(in.Meter.Total(kind))
	}
	return s
}
