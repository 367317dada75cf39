package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/link"
)

// A lease with its key to itself ends with the key, by Redis's clock. Its deadline, which is by the
// holder's clock, counts only once no skew could explain it.
const skewAllowance = 60_000

// ErrPendingInvalidation is the error of a view whose key was not read, because of View.PendingInvalidation.
var ErrPendingInvalidation = errors.New("an invalidation of the key is pending")

// View is what Redis held for a key at one moment. The caller sets the fields above Err.
type View struct {
	Key  string
	Tags []string
	// PendingInvalidation holds the copies of the generations that must not be believed, because an invalidation
	// of this key has yet to reach their node.
	PendingInvalidation CopySet
	// Contested says that a claim on the absent key has failed, so it may hold something that a
	// read does not show: an empty string, or another Redis type.
	Contested bool

	// Err is why Redis gave no answer. The other fields are then unset.
	Err error
	// Now is the Unix time of the answer in milliseconds.
	Now int64
	// GoneAt is the earliest Unix millisecond at which the key expires, if the store reads its TTL and it has one.
	GoneAt int64
	// Damaged reports bytes that are no entry.
	Damaged bool

	entry  entry.Entry
	text   string
	record int8 // 1 + the place of this shape's record, if no Clear or tag has voided it
	// headerCurrent reports that no Clear or tag has voided the header.
	headerCurrent bool
	generations   generations
	// remoteCopy reports that those generations are on another node than the entry.
	remoteCopy bool
	// tagging is a digest of Tags. Builds that differ in it keep separate records, like two shapes.
	tagging uint64
	lease   int64 // this instance's, in milliseconds
	// lagAfterVoid is when the replica lag that began with the last void ends, in Unix milliseconds.
	lagAfterVoid int64
}

// reset keeps only what the caller sets.
func (v *View) reset() {
	key, tags, pending, contested := v.Key, v.Tags, v.PendingInvalidation, v.Contested
	*v = View{} // in place, where a literal with those fields would be built and then copied
	v.Key, v.Tags, v.PendingInvalidation, v.Contested = key, tags, pending, contested
}

// Record returns this shape's record, whatever its age, or nil.
func (v *View) Record() *entry.Record {
	if v.record == 0 {
		return nil
	}
	return &v.entry.Records()[v.record-1]
}

// ReplicaLagUntil returns the Unix millisecond until which a replica may lack the key's last write.
func (v *View) ReplicaLagUntil() int64 {
	return max(v.entry.ReplicaLagUntil, v.generations.replicaLagUntil, v.lagAfterVoid)
}

// RejectRecord makes v a miss.
func (v *View) RejectRecord() { v.record = 0 }

// Holder returns the token of the lease that stands, or zero.
func (v *View) Holder() uint64 {
	h := &v.entry.Header
	// A build that tags the key otherwise cannot be checked, but may well be current.
	if !h.Leased || !v.headerCurrent && h.Stamp&tagBits == v.tagging&tagBits {
		return 0
	}
	ends := h.Until
	// Nothing but its deadline ends a lease on a key with records, and a clock that was ahead has set this one.
	if len(v.text) > entry.HeaderSize && ends > v.Now+v.lease+skewAllowance {
		return 0
	}
	if len(v.text) == entry.HeaderSize && h.Failures == 0 && h.ReplicaLagUntil == 0 {
		ends += skewAllowance
	}
	if v.Now >= ends {
		return 0
	}
	return h.Token
}

// HolderStamp returns the generations under which that lease was taken.
func (v *View) HolderStamp() uint64 { return v.entry.Stamp }

// Lookup fills in views. It returns an error only if ctx ends.
func (s *Store) Lookup(ctx context.Context, views []*View) error {
	list := newOpList()
	ops, previous := list.ops, -1
	for _, v := range views {
		v.reset()
		v.lease, v.tagging = s.Lease.Milliseconds(), taggingOf(v.Tags)
		v.generations.copy, v.remoteCopy = s.copyFor(ctx, v.Key)
		if v.PendingInvalidation.Has(v.generations.copy) {
			v.Err = ErrPendingInvalidation
			continue
		}
		ops = append(ops, link.Read(v.Key))
		if s.ReadTTL {
			ops = append(ops, link.ReadTTL(v.Key))
		}
		if len(v.Tags) > 0 || previous != int(v.generations.copy) {
			ops = s.appendGenerationReads(ops, v.generations.copy, v.Tags)
			previous = sharableCopy(v)
		}
	}
	var asked int64
	if s.ReadTTL {
		asked = time.Now().UnixMilli()
	}
	if err := s.Link.Do(ctx, ops); err != nil {
		return err
	}

	rest, elsewhere := ops, false
	var current generations
	previous = -1
	for _, v := range views {
		v.lagAfterVoid = s.lagAfterVoid()
		if v.Err != nil {
			v.Now = time.Now().UnixMilli()
			continue
		}
		read := &rest[0]
		v.Now, rest = read.AnsweredAt, rest[1:]
		if read.Err != nil {
			v.Now = time.Now().UnixMilli()
		}
		if s.ReadTTL {
			if left := rest[0].Int(); left > 0 {
				v.GoneAt = asked + left
			}
			rest = rest[1:]
		}
		if len(v.Tags) > 0 || previous != int(v.generations.copy) {
			current, rest = v.digest(v.generations.copy, rest[:1+len(v.Tags)]), rest[1+len(v.Tags):]
			previous = sharableCopy(v)
		}
		v.generations = current
		v.remoteCopy = v.remoteCopy || s.Link.Sharded() && read.Server != current.server // as after an ASK
		v.Err = cmp.Or(read.Err, current.err)
		if v.Err != nil || read.Text == "" {
			continue
		}
		v.text = read.Text
		v.Damaged = v.entry.Parse(v.text) != nil
		if v.Damaged {
			v.entry = entry.Entry{}
			continue
		}
		s.judge(v, &current)
		elsewhere = elsewhere || s.Link.Sharded() && s.otherCopies(v) != nil
	}
	list.ops = ops
	list.release()
	if elsewhere {
		return s.judgeByOtherCopies(ctx, views)
	}
	return nil
}

func (s *Store) shapeOf(v *View) uint64 { return s.Shape ^ v.tagging }

// dependentShape turns a shape into that of its records with dependencies, which earlier versions pass over.
const dependentShape = 0x6465_7065_6e64_7301

func (s *Store) isOwn(v *View, r *entry.Record) bool {
	return r.Shape == s.shapeOf(v) || r.Shape == s.shapeOf(v)^dependentShape
}

// sharableCopy returns the copy whose generations the next view may share with v, or -1.
func sharableCopy(v *View) int {
	if len(v.Tags) > 0 {
		return -1
	}
	return int(v.generations.copy)
}

// judge accepts the parts of v's entry that were made under g.
func (s *Store) judge(v *View, g *generations) {
	if !g.complete || v.PendingInvalidation.Has(g.copy) {
		return
	}
	if v.entry.Generation == g.copy && v.entry.Stamp == g.stamp {
		v.headerCurrent = true
	}
	remote := v.remoteCopy || g.copy != v.generations.copy
	for i := range v.entry.Records() {
		r := &v.entry.Records()[i]
		if s.isOwn(v, r) && r.Generation == g.copy && r.Stamp == g.stamp && (!remote || s.loadedSinceVoid(r)) {
			s.accept(v, i)
		}
	}
}

// accept makes the record at that place v's own. One with dependencies wins over one without, which a
// build that knew of none has stored.
func (s *Store) accept(v *View, place int) {
	r := &v.entry.Records()[place]
	if r.Shape != s.shapeOf(v) {
		dependencies, payload, ok := entry.CutSized(r.Payload)
		if !ok || dependencies == "" {
			return
		}
		r.Dependencies, r.Payload = dependencies, payload
	}
	if best := v.Record(); best == nil || best.Dependencies == "" {
		v.record = int8(place + 1)
	}
}

// loadedSinceVoid stands in for a remote generation, which is not deleted when the entry's node is voided.
func (s *Store) loadedSinceVoid(r *entry.Record) bool {
	const clockSkew = 1000
	return s.LastVoid == nil || r.LoadedAt > s.LastVoid()+clockSkew
}

func (s *Store) lagAfterVoid() int64 {
	if s.ReplicaLag == 0 || s.LastVoid() == 0 {
		return 0
	}
	return s.LastVoid() + s.ReplicaLag.Milliseconds()
}

// otherCopies lists the copies that v's entry was stamped from, other than the one read with it.
// There are some after slots have moved.
func (s *Store) otherCopies(v *View) (copies []uint8) {
	if v.text == "" || v.Damaged {
		return nil
	}
	if v.entry.Generation != v.generations.copy {
		copies = append(copies, v.entry.Generation)
	}
	for i := range v.entry.Records() {
		r := &v.entry.Records()[i]
		if s.isOwn(v, r) && r.Generation != v.generations.copy && r.Generation != v.entry.Generation {
			copies = append(copies, r.Generation)
		}
	}
	return copies
}

func (s *Store) judgeByOtherCopies(ctx context.Context, views []*View) error {
	var ops []link.Op
	for _, v := range views {
		for _, copyIndex := range s.otherCopies(v) {
			ops = s.appendGenerationReads(ops, copyIndex, v.Tags)
		}
	}
	if err := s.Link.Do(ctx, ops); err != nil {
		return err
	}
	for _, v := range views {
		for _, copyIndex := range s.otherCopies(v) {
			g := v.digest(copyIndex, ops[:1+len(v.Tags)])
			ops = ops[1+len(v.Tags):]
			s.judge(v, &g)
		}
	}
	return nil
}
