package meter

// Kind is a kind of event: its place in Kinds.
type Kind uint8

// Description is all that Stats and the exporters know of a kind of event.
type Description struct {
	Name string
	// Field is its counter in corral.Stats.
	Field string
	// Metric is the counter that the exporters add it to, and LabelValue its series in that counter.
	Metric     *Metric
	LabelValue string
}

// Metric is an exported counter. One with a single series has no Label.
type Metric struct{ Name, Label, Help string }

// Kinds describes every kind of event.
var Kinds []Description

var (
	reads              = &Metric{"reads", "result", "Keys read, by what became of the read."}
	redisTransitions   = &Metric{"redis_transitions", "to", "Times that a Redis node went down or came back."}
	breakerTransitions = &Metric{"breaker_transitions", "to", "Times that the database's breaker opened or closed."}
)

// The table of events. Users see their numbers as corral.EventKind, so add only at the end.
var (
	LocalHit       = series("local_hit", "LocalHits", reads, "local_hit")
	RedisHit       = series("redis_hit", "RedisHits", reads, "redis_hit")
	Miss           = series("miss", "Misses", reads, "miss")
	NullHit        = counter("null_hit", "NullHits", "null_hits", "Hits on a cached absence of a row.")
	Stale          = counter("stale_answer", "StaleAnswers", "stale_answers", "Answers that may be old.")
	KeyRejection   = series("key_rejection", "KeyRejections", reads, "key_rejection")
	BloomRejection = series("bloom_rejection", "BloomRejections", reads, "bloom_rejection")
	Shared         = counter("shared_load", "SharedLoads", "shared_loads", "Misses that joined another caller's load.")
	Wait           = counter("wait", "Waits", "waits", "Waits for another instance's load.")
	Load           = counter("load", "Loads", "loads", "Calls of the load or batch function that have ended.")
	LoadedKey      = counter("loaded_key", "LoadedKeys", "loaded_keys", "Keys in the calls of the load or batch function.")
	LoadError      = counter("load_error", "LoadErrors", "load_errors", "Loads that failed. A missing row is no failure.")
	Refresh        = counter("refresh", "Refreshes", "refreshes", "Loads made in the background: refresh and warm-up.")
	Refusal        = counter("refusal", "Refusals", "refusals", "Loads refused by a guard, or because their key keeps failing.")
	RevokedFill    = counter("revoked_fill", "RevokedFills", "revoked_fills", "Values not stored, because their key was invalidated during the load.")
	Uncached       = counter("uncached_value", "UncachedValues", "uncached_values", "Values not stored: too large, not encodable, or given a bad lifetime.")
	NullOverBudget = counter("null_over_budget", "NullsOverBudget", "nulls_over_budget", "Nulls not stored, because the fleet has written too many.")
	Damaged        = counter("damaged_entry", "DamagedEntries", "damaged_entries", "Entries that could not be read, and were loaded again.")
	Invalidation   = counter("invalidation", "Invalidations", "invalidations", "Keys and tags invalidated, and clears.")
	Pending        = counter("pending_call", "PendingCalls", "pending_calls", "Invalidating calls that returned ErrPending.")
	RedisError     = counter("redis_error", "RedisErrors", "redis_errors", "Reads, claims and fills that Redis failed or refused.")
	RedisDown      = series("redis_down", "RedisDowns", redisTransitions, "down")
	RedisUp        = series("redis_up", "RedisUps", redisTransitions, "up")
	BreakerOpen    = series("breaker_open", "BreakerOpens", breakerTransitions, "open")
	BreakerClose   = series("breaker_close", "BreakerCloses", breakerTransitions, "closed")
	BloomBuild     = counter("bloom_build", "BloomBuilds", "bloom_builds", "Scans of the keys for the Bloom filter.")
	Audit          = counter("audit", "Audits", "audits", "Hits that were compared with the database.")
	AuditMismatch  = counter("audit_mismatch", "AuditMismatches", "audit_mismatches", "Cached values that were found wrong, and repaired.")
)

func counter(name, field, metric, help string) Kind {
	return series(name, field, &Metric{Name: metric, Help: help}, "")
}

func series(name, field string, metric *Metric, labelValue string) Kind {
	Kinds = append(Kinds, Description{name, field, metric, labelValue})
	return Kind(len(Kinds) - 1)
}
