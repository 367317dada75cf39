package store

import (
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/link"
)

const maxOrphans = 4096

// Settlement is the end of some leases, on its way to Redis.
type Settlement struct {
	store   *Store
	leases  []*Lease
	ops     *opList
	pending link.Pending
}

// Settle ends leases that were won, each as Fill, Fail, Discard or Withdraw asked; with none of them, the
// key goes back to how it was. The leases have their outcomes once Wait has returned.
func (s *Store) Settle(leases []*Lease) Settlement {
	now, list := time.Now().UnixMilli(), newOpList()
	list.ops = append(list.ops, make([]link.Op, len(leases))...)
	for i, l := range leases {
		records := make([]entry.Record, 0, entry.MaxRecords)
		if l.record != nil {
			l.record.Shape = s.shapeOf(l.view)
			if l.record.Dependencies != "" {
				l.record.Shape ^= dependentShape
			}
			records = append(records, *l.record)
		}
		if l.keep {
			records = append(records, s.survivors(l, now, l.record == nil && !l.discard)...)
		}
		op, ends := settleOp(l, now, records[:min(len(records), entry.MaxRecords)])
		list.ops[i] = op
		list.ops = s.appendGenerationEnds(list.ops, l, now, ends)
	}
	return Settlement{s, leases, list, s.Link.Start(list.ops)}
}

// Then calls fn once Wait would return at once; see link.Pending.Then.
func (t Settlement) Then(fn func()) { t.pending.Then(fn) }

// Wait gives the leases their outcomes. Call it once.
func (t Settlement) Wait() {
	t.pending.Wait()
	defer t.ops.release()
	s, ops := t.store, t.ops.ops
	s.noteExtensions(ops[len(t.leases):])
	for i, l := range t.leases {
		const ended, waited, refused = 1, 2, 4
		outcome := ops[i].Int()
		if l.Err = ops[i].Err; l.Err != nil {
			s.adoptOrphan(l)
			continue
		}
		l.Revoked, l.Waited = outcome&ended == 0, outcome&waited != 0
		l.Stored = l.record != nil && outcome&(ended|refused) == ended
		if outcome&refused != 0 {
			l.Err = ErrFull
		}
	}
}

// settleOp also returns the Unix millisecond at which what it leaves ends.
func settleOp(l *Lease, now int64, records []entry.Record) (_ link.Op, ends int64) {
	h := l.header
	h.Leased, h.Until = false, 0
	switch {
	case l.failed:
		h.Failures = max(h.Failures, h.Failures+1) // it saturates
		h.Until = now + Backoff(h.Failures).Milliseconds()
	case l.loaded:
		h.Failures = 0
	}
	ends = h.ReplicaLagUntil
	if l.withdrawn {
		h.Until, ends = withdrawnUntil, max(ends, now+withdrawnLife)
	}
	if h.Failures > 0 {
		ends = max(ends, now+FailureMemory.Milliseconds())
	}
	for i := range records {
		ends = max(ends, records[i].Ends())
	}
	switch {
	case ends >= entry.Forever:
		return settleScript.On(l.view.Key, l.claim, entry.Encode(&h, records...), 0, l.Wake), ends
	case ends > now || l.record != nil:
		return settleScript.On(l.view.Key, l.claim, entry.Encode(&h, records...), max(ends-now, 1), l.Wake), ends
	default:
		return settleScript.On(l.view.Key, l.claim, "", 0, l.Wake), now
	}
}

// adoptOrphan remembers a lease that may stand in Redis with nobody behind it.
func (s *Store) adoptOrphan(l *Lease) {
	if link.Refused(l.Err) && !l.Won {
		return
	}
	op, _ := settleOp(&Lease{view: l.view, header: l.header, claim: l.claim}, time.Now().UnixMilli(), nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.orphans) < maxOrphans {
		s.orphans = append(s.orphans, op)
	}
}

// ReleaseOrphans frees leases whose claim or end went unanswered, so that nobody has to wait them out.
func (s *Store) ReleaseOrphans() {
	s.mu.Lock()
	ops := s.orphans
	s.orphans = nil
	s.mu.Unlock()

	s.Link.Run(ops)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, op := range ops {
		if op.Err != nil && !link.Refused(op.Err) && len(s.orphans) < maxOrphans {
			s.orphans = append(s.orphans, op.Again())
		}
	}
}
