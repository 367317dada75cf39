package corral

import (
	"time"
)

// Source says where an answer came from.
type Source uint8

// The sources of an answer.
const (
	// FromLocal is the local tier.
	FromLocal Source = iota + 1
	// FromRedis is an entry in Redis.
	FromRedis
	// FromLoad is a call of the load function in this process, perhaps shared with other callers.
	FromLoad
	// FromFilter is a rejection by the key check or the Bloom filter.
	FromFilter
)

func (s Source) String() string {
	return [...]string{"none", "local", "redis", "load", "filter"}[s%(FromFilter+1)]
}

// Info describes an answer, whether a value or "not found".
type Info struct {
	Source Source
	// Age is the time since the start of the load that gave the answer.
	Age time.Duration
	// Stale reports an answer past its TTL, given under logical expiry or stale-on-error.
	Stale bool
}
