package corral

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/corral/corral/internal/audit"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/tasks"
)

// WithAudit checks that share of hits against the database, in the background: at most 10 a second, under
// the guards. If a cached value differs from its row, and is still served and still differs 5 s later,
// that is counted in Stats.AuditMismatches, logged with the key and the names of the fields, and repaired.
func WithAudit(share float64) Setting {
	return option("WithAudit", func(c *config) {
		c.require(share >= 0 && share <= 1, "%v is not from 0 to 1 (a thousandth is 0.001)", share)
		c.auditShare = share
	})
}

// Mode says where an instance takes its answers from. Invalidations are delivered in every mode.
type Mode uint8

// The modes.
const (
	// ModeOn answers from the cache. It is the mode of a new Loader.
	ModeOn Mode = iota
	// ModeShadow answers from the database, under the guards. It also keeps the cache, counts its hits,
	// and audits every one of them, so it shows what ModeOn would do.
	ModeShadow
	// ModeOff answers from the database, under the guards, and reads nothing from the cache.
	ModeOff
)

// SetMode sets this instance's mode for the reads that start afterwards. An unknown mode is ModeOff.
func (l *Loader[K, V]) SetMode(mode Mode) { l.mode.Store(uint32(min(mode, ModeOff))) }

// readFromDatabase reads in ModeShadow and ModeOff.
func (l *Loader[K, V]) readFromDatabase(ctx context.Context, keys []K, policy flight.Policy, nested bool) map[K]answer[V] {
	uncached := flight.Policy{Uncached: true, Batch: policy.Batch}
	if Mode(l.mode.Load()) != ModeShadow {
		l.meter.Count(meter.Miss, len(keys))
		return l.answersOf(ctx, keys, uncached, nested)
	}
	answers := l.answersOf(ctx, keys, policy, nested)
	var hits []K
	for key, a := range answers {
		if a.info.Source != 0 && a.info.Source != FromLoad {
			hits = append(hits, key)
		}
	}
	for key, loaded := range l.answersOf(ctx, hits, uncached, nested) {
		cached := answers[key]
		answers[key] = loaded
		l.auditor.Compare(l.keys.cloner.Clone(key), l.observe(&cached), l.observe(&loaded))
	}
	return answers
}

func (l *Loader[K, V]) answersOf(ctx context.Context, keys []K, policy flight.Policy, nested bool) map[K]answer[V] {
	out := collector[K, V]{whole: make(map[K]answer[V], len(keys))}
	l.readMany(ctx, keys, policy, nested, &out)
	return out.whole
}

func (l *Loader[K, V]) sampleForAudit(key K) {
	if rand.Float64() < l.auditShare && l.auditor.HasRoom() {
		l.auditor.Offer(l.keys.cloner.Clone(key))
	}
}

func (l *Loader[K, V]) auditSubject() audit.Subject[K] {
	return audit.Subject[K]{
		Cached: func(ctx context.Context, key K) audit.Observation {
			var a answer[V]
			found, shared := l.peek(ctx, key, false, &a)
			l.source.give(found, shared, &a)
			return l.observe(&a)
		},
		Load: func(ctx context.Context, key K) audit.Observation {
			return l.observe(new(l.answersOf(ctx, []K{key}, flight.Audit, false)[key]))
		},
		Repair: l.Invalidate,
		Text: func(key K) string {
			text, _ := l.keys.text.Append(nil, key) // it has been read, so it has one
			return string(text)
		},
	}
}

// observe returns an answer as a hit would give it, so that what the codec drops makes no difference.
func (l *Loader[K, V]) observe(a *answer[V]) (seen audit.Observation) {
	missing := errors.Is(a.err, l.source.notFound)
	if a.info.Source == 0 || a.info.Stale || a.built.Unproven || a.err != nil && !missing {
		return seen
	}
	if missing {
		return audit.Observation{Usable: true, Age: a.info.Age}
	}
	codec, decoded := l.source.codec, new(sharedValue[V])
	err := tasks.Protect(func() error {
		payload, err := codec.marshal(&a.value)
		if err != nil {
			return err
		}
		return codec.decodeRecord(&entry.Record{Payload: payload}, decoded)
	})
	return audit.Observation{Usable: err == nil, Value: &decoded.value, Age: a.info.Age}
}
