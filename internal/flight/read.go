package flight

import (
	"time"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/depend"
	"github.com/corral/corral/internal/store"
)

// Policy is what a caller wants of a key.
type Policy struct {
	// Background work wants the key in Redis, and needs no answer. It never loads without the mutex.
	Background bool
	// Reload takes nothing that was cached or loading before the call.
	Reload bool
	// Yield leaves the key alone if somebody else is loading it, or if it is backing off.
	Yield bool
	// Batch uses the batch function even for one key, and does not wait for other keys.
	Batch bool
	// Local puts the value in the local tier.
	Local bool
	// Uncached loads under the guards, and neither reads nor writes the cache.
	Uncached bool

	check bool // see checkDatabase
}

// Call is one call of a Loader's method, which may fetch several times.
type Call struct {
	Policy
	patienceEnds time.Time // counted from its first miss
}

// The policies of the Loader's methods, and of a refresh that a read sets off.
var (
	Get     = Policy{Local: true}
	GetMany = Policy{Local: true, Batch: true}
	Warm    = Policy{Background: true, Batch: true}
	Refresh = Policy{Background: true, Batch: true, Reload: true}
	Audit   = Policy{Background: true, Uncached: true}
	renewal = Policy{Background: true, Batch: true, Yield: true, Local: true}
)

// Read is one caller's read of one key, once it has got past this process's memory.
type Read struct {
	// The caller sets Hash, View.Key and View.Tags before Lookup.
	Sighting

	// The caller sets Key before Fetch, and Fallback to that of the record in View, if there is one.
	Key      any
	Fallback int64

	// Result is nil until the read has its answer. It is shared, so do not change it.
	Result *Result

	began  uint64 // the tick
	flight *flight
	// follows is a flight whose mark stood when the read joined it.
	follows *flight
	origin  *origin // of the read behind a refresh
	// deadline is when the caller stops waiting for its flight, on the mono clock.
	deadline time.Duration
	// leads says that other reads may wait for its look; see AwaitLook.
	leads bool
	// wantsOwn asks for a load that is not shared, because its value cannot be copied.
	wantsOwn bool
	// known holds the tokens in Redis when a Refresh began: loads too early to count as its own.
	known [2]uint64

	// Room for a batch of one, which saves allocations.
	alone     [1]*Read
	sightings [1]*Sighting
}

// Alone returns r as a batch of one.
func (r *Read) Alone() []*Read {
	r.alone[0] = r
	return r.alone[:]
}

// Result is how a flight ended.
type Result struct {
	// Value is nil if there is no such row. Callers get copies of it, unless it is Uncopyable: then
	// only one read has this result.
	Value      any
	Uncopyable bool
	Err        error

	// Loaded says that the value came from a load in this process, not from Redis.
	Loaded bool
	// LoadedAt is the Unix millisecond at which its load began.
	LoadedAt int64
	Stale    bool
	Built    depend.Outcome
	// Unchanged says that the load gave what Redis had already.
	Unchanged bool
	// Unstored is why Redis does not have the value, if Redis is to blame.
	Unstored error

	// The result is current as of tick, and came from the lease with this token and stamp.
	tick, token, stamp uint64
	// proven is the tick as of which its dependencies are known to stand.
	proven uint64
	// inconclusive sends readers round again: a background flight gave up.
	inconclusive bool
	// late is set if the load was refused for its callers' deadlines. One with more time goes round again.
	late *admit.LateError
}

// sawLease reports whether this lease stood when r looked at Redis.
func (r *Read) sawLease(token, stamp uint64) bool {
	return token != 0 && token == r.View.Holder() && stamp == r.View.HolderStamp()
}

// accepts reports whether the result of r's flight is new enough for r. Joining the flight did not
// prove that: it may have read an old row from Redis before r began, and not yet have ended.
func (r *Read) accepts(result *Result, policy Policy) bool {
	later := result.tick > r.began
	switch {
	case result.inconclusive:
		return policy.Background
	case result.late != nil:
		return r.deadline <= result.late.Deadline
	case result.Err != nil:
		return true
	case !policy.Reload:
		// A lease or a mark that still stood says nothing of what the value was built from.
		proven := !result.Built.Unproven && (result.Built.Set == nil || result.proven > r.began)
		return later || proven && (r.follows == r.flight || r.sawLease(result.token, result.stamp))
	case result.Loaded:
		return later
	default:
		return later && result.token != r.known[0] && result.token != r.known[1]
	}
}

func recordToken(v *store.View) uint64 {
	if record := v.Record(); record != nil {
		return record.Token
	}
	return 0
}
