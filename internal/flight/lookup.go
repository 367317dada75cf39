package flight

import (
	"context"
	"errors"

	"github.com/corral/corral/internal/depend"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/store"
)

// Sighting is one look at a key in Redis.
type Sighting struct {
	Hash uint64
	View store.View
	// Mark is from before the look.
	Mark fence.Mark
	// Dependencies are those of the record in View, which has been rejected unless they stand.
	Dependencies *depend.Set

	views [1]*store.View // room for a batch of one
}

// Validity returns how long the record that s saw may stay in the local tier.
func (s *Sighting) Validity(d Deadlines) Validity {
	if s.View.GoneAt != 0 {
		d.Ends = min(d.Ends, s.View.GoneAt)
	}
	return Validity{Deadlines: d, Mark: s.Mark, Dependencies: s.Dependencies}
}

// Built returns what a load takes over by using the record that s saw.
func (s *Sighting) Built() depend.Outcome {
	return depend.Outcome{Set: s.Dependencies, HoldUntil: s.View.ReplicaLagUntil()}
}

// Lookup begins reads by asking Redis. It returns an error only if ctx ends.
func (e *Engine) Lookup(ctx context.Context, reads []*Read, policy Policy) error {
	tick := e.ticks.Load()
	for _, r := range reads {
		r.began = tick
	}
	return e.lookup(ctx, reads, policy)
}

func (e *Engine) lookup(ctx context.Context, reads []*Read, policy Policy) error {
	if len(reads) == 0 {
		return nil
	}
	if !policy.Uncached {
		// A caller's next read finds what its last one loaded.
		if err := e.OutwaitFills(ctx, reads); err != nil {
			return err
		}
	}
	sightings := reads[0].sightings[:0]
	if len(reads) > 1 {
		sightings = make([]*Sighting, 0, len(reads))
	}
	for _, r := range reads {
		sightings = append(sightings, &r.Sighting)
	}
	if err := e.look(ctx, sightings, policy); err != nil {
		return err
	}
	for _, r := range reads {
		switch v := &r.View; {
		case v.Damaged:
			e.meter.DamagedEntry(errors.New("the key holds something that is not an entry"))
		case v.Err != nil && !errors.Is(v.Err, store.ErrPendingInvalidation):
			e.instance.RedisFailed(v.Err)
		}
	}
	return nil
}

// look renews sightings, in one round trip, or two if a record has dependencies.
func (e *Engine) look(ctx context.Context, sightings []*Sighting, policy Policy) error {
	views := sightings[0].views[:0]
	if len(sightings) > 1 {
		views = make([]*store.View, 0, len(sightings))
	}
	for _, s := range sightings {
		s.Mark, s.Dependencies = e.instance.BeforeLookup(s.Hash, &s.View), nil
		if policy.Uncached {
			s.View.PendingInvalidation = store.AllCopies // which keeps the key from being read
		}
		views = append(views, &s.View)
	}
	if err := e.store.Lookup(ctx, views); err != nil {
		return err
	}
	var dependents []*Sighting
	var records []*entry.Record
	for _, s := range sightings {
		if record := s.View.Record(); record != nil && record.Dependencies != "" {
			dependents, records = append(dependents, s), append(records, record)
		}
	}
	if dependents == nil {
		return nil
	}
	sets, err := e.instance.Dependencies.Check(ctx, records)
	for i, s := range dependents {
		s.Dependencies = sets[i]
		if sets[i] == nil {
			s.View.RejectRecord()
		}
	}
	return err
}

// cached returns the record that s saw as a result, whatever its age, or nil if there is none of use.
func (e *Engine) cached(key any, s *Sighting) (*Result, Deadlines) {
	record := s.View.Record()
	if record == nil {
		return nil, Deadlines{}
	}
	value, deadlines, ok := e.source.Decode(key, record, s.View.Now)
	if !ok {
		return nil, Deadlines{}
	}
	return &Result{
		Value: value, LoadedAt: record.LoadedAt, Stale: s.View.Now >= deadlines.Expires, Built: s.Built(),
		token: record.Token, stamp: record.Stamp,
	}, deadlines
}
