package corral

import (
	"time"

	"github.com/corral/corral/internal/depend"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/meter"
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
	// Stale reports an answer that may be old: one past its TTL, under WithLogicalExpiry or
	// WithStaleOnError, one given without Redis, under WithOutageTTL, or one built from such an answer.
	Stale bool
}

// answer is what a read comes to.
type answer[V any] struct {
	value V
	info  Info
	err   error
	built depend.Outcome
}

// give sets a's value, or "not found" for nil. A value that is shared with others is copied.
func (s *source[K, V]) give(found *sharedValue[V], shared bool, a *answer[V]) {
	switch {
	case found == nil:
		a.err = s.notFound
	case !shared || s.codec.shareable:
		a.value = found.value
	default:
		if err := s.codec.copyOut(&a.value, found); err != nil {
			a.err = s.meter.Wrap("copying the value", err)
		}
	}
}

func infoOf(result *flight.Result) Info {
	info := Info{Source: FromRedis, Age: ageAt(time.Now().UnixMilli(), result.LoadedAt), Stale: result.Stale}
	if result.Loaded {
		info.Source = FromLoad
	}
	return info
}

func redisInfo(record *entry.Record, deadlines flight.Deadlines, now int64) Info {
	return Info{Source: FromRedis, Age: ageAt(now, record.LoadedAt), Stale: now >= deadlines.Expires}
}

// ageAt takes Unix milliseconds.
func ageAt(now, loadedAt int64) time.Duration { return milliseconds(max(0, now-loadedAt)) }

func milliseconds(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }

func (l *Loader[K, V]) noteHit(tier meter.Kind, key K, null, stale bool) {
	l.meter.Count(tier, 1)
	if null {
		l.meter.Count(meter.NullHit, 1)
	}
	if stale {
		l.meter.Count(meter.Stale, 1)
	}
	if l.auditShare > 0 {
		l.sampleForAudit(key)
	}
}
