package corral

import (
	"time"

	"github.com/corral/corral/internal/mono"
)

// Stats is what one instance has done since New, and its state now. Each key that is read counts in
// one of LocalHits, RedisHits, Misses, KeyRejections and BloomRejections; reads under Bypass in none.
type Stats struct {
	Name string

	LocalHits       uint64 // reads answered by the local tier
	RedisHits       uint64 // reads answered by Redis
	Misses          uint64 // reads that had to wait for a load, here or elsewhere
	NullHits        uint64 // hits whose answer was "not found"
	StaleAnswers    uint64 // answers past their TTL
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

	Invalidations uint64 // keys, tags and clears
	PendingCalls  uint64 // invalidating calls that returned ErrPending
	RedisErrors   uint64 // reads, claims and fills that Redis failed or refused
	RedisDowns    uint64 // times that a Redis node's breaker opened
	RedisUps      uint64 // times that one closed
	BreakerOpens  uint64 // times that the database's breaker opened
	BreakerCloses uint64 // times that it closed
	BloomBuilds   uint64 // scans for the Bloom filter by this instance

	// LoadTime is the time spent in Loads, and LoadTimes its distribution.
	LoadTime  time.Duration
	LoadTimes [len(loadTimeBounds)]LoadTimeBucket

	LoadsInFlight        int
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

var loadTimeBounds = [...]time.Duration{
	500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond,
	250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond,
	5 * time.Second, 10 * time.Second,
}

// Count returns the counter for a kind of event.
func (s Stats) Count(kind EventKind) uint64 {
	if kind >= eventKinds {
		return 0
	}
	_, count := s.counter(kind)
	return *count
}

// HitRate returns the share of reads that did not wait for a load, or zero if there were none.
func (s Stats) HitRate() float64 {
	answered := s.LocalHits + s.RedisHits + s.KeyRejections + s.BloomRejections
	return float64(answered) / float64(max(1, answered+s.Misses))
}

func (s *Stats) counter(kind EventKind) (name string, count *uint64) {
	c := [eventKinds]struct {
		name  string
		count *uint64
	}{
		EventLocalHit:       {"local_hit", &s.LocalHits},
		EventRedisHit:       {"redis_hit", &s.RedisHits},
		EventMiss:           {"miss", &s.Misses},
		EventNullHit:        {"null_hit", &s.NullHits},
		EventStale:          {"stale_answer", &s.StaleAnswers},
		EventKeyRejection:   {"key_rejection", &s.KeyRejections},
		EventBloomRejection: {"bloom_rejection", &s.BloomRejections},
		EventShared:         {"shared_load", &s.SharedLoads},
		EventWait:           {"wait", &s.Waits},
		EventLoad:           {"load", &s.Loads},
		EventLoadedKey:      {"loaded_key", &s.LoadedKeys},
		EventLoadError:      {"load_error", &s.LoadErrors},
		EventRefresh:        {"refresh", &s.Refreshes},
		EventRefusal:        {"refusal", &s.Refusals},
		EventRevokedFill:    {"revoked_fill", &s.RevokedFills},
		EventUncached:       {"uncached_value", &s.UncachedValues},
		EventNullOverBudget: {"null_over_budget", &s.NullsOverBudget},
		EventDamaged:        {"damaged_entry", &s.DamagedEntries},
		EventInvalidation:   {"invalidation", &s.Invalidations},
		EventPending:        {"pending_call", &s.PendingCalls},
		EventRedisError:     {"redis_error", &s.RedisErrors},
		EventRedisDown:      {"redis_down", &s.RedisDowns},
		EventRedisUp:        {"redis_up", &s.RedisUps},
		EventBreakerOpen:    {"breaker_open", &s.BreakerOpens},
		EventBreakerClose:   {"breaker_close", &s.BreakerCloses},
		EventBloomBuild:     {"bloom_build", &s.BloomBuilds},
	}[kind]
	return c.name, c.count
}

// Stats returns the Loader's counters and state. It makes no call to Redis.
func (l *Loader[K, V]) Stats() Stats {
	s, now := l.stats(), mono.Now()
	s.Breaker, s.HasLocal, s.HasBloom = l.guards.breaker.state(), l.local != nil, l.filter != nil
	if l.local != nil {
		s.LocalEntries = l.local.rows.EstimatedSize() + l.local.nulls.EstimatedSize()
		s.LocalTrusted = l.fleet.Trusted(now)
	}
	s.BloomReady = l.filter != nil && l.filter.Ready(now)
	return s
}

func (in *instance) stats() Stats {
	s := Stats{
		Name: in.name, LoadTime: time.Duration(in.loadTime.Load()), LoadsInFlight: int(in.loading.Load()),
		PendingInvalidations: in.purger.Pending(), RedisNodesDown: in.store.Link.NodesDown(),
	}
	// The buckets are read before the counters, so that none is ever above Loads.
	var total uint64
	for i, bound := range loadTimeBounds {
		total += in.loadTimes[i].Load()
		s.LoadTimes[i] = LoadTimeBucket{bound, total}
	}
	for kind := range eventKinds {
		_, count := s.counter(kind)
		*count = uint64(in.counters[kind].Value())
	}
	return s
}
