package store

import (
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/link"
)

const (
	// A withdrawn lease leaves its token behind for withdrawnLife milliseconds, with this for a deadline.
	// The next lease then takes over the turnBits of that token.
	withdrawnUntil = 1
	withdrawnLife  = 500
	turnBits       = uint64(0xffff) << 48
)

// SameTurn reports whether two tokens are of one lease, or of one that was withdrawn and its successor.
// A waiter that sees the turn pass knows that a load has ended with nothing stored.
func SameTurn(a, b uint64) bool { return a&turnBits == b&turnBits }

// Lease is one attempt at a key's mutex. Its token is used for no other.
type Lease struct {
	// Won reports that Claim took the lease. If not and Err is nil, the key had changed.
	Won bool
	// Repaired reports that Claim replaced a value of another Redis type.
	Repaired bool
	// Stored reports that Settle stored the record given to Fill.
	Stored bool
	// Revoked reports that Settle found the lease gone.
	Revoked bool
	// Waited reports that Settle found other instances waiting for a message, and did not send it.
	Waited bool
	// Err is why Redis did not confirm the last step.
	Err error
	// Wake, if set, is the message and channel with which Settle tells them; see settle.lua.
	Wake []byte

	view   *View
	header entry.Header
	claim  any  // the encoded header, boxed once for all commands; nil until it is sent
	keep   bool // the entry's records are still there, under this lease

	newTags  []newTag
	outdated bool // the view is known to be no basis for a claim

	record    *entry.Record
	failed    bool
	discard   bool
	withdrawn bool
	loaded    bool // the load succeeded
}

// Reset prepares l for a claim on the key as v saw it.
func (l *Lease) Reset(v *View) {
	*l = Lease{view: v, header: entry.Header{ReplicaLagUntil: v.ReplicaLagUntil()}}
}

// Token identifies the lease.
func (l *Lease) Token() uint64 { return l.header.Token }

// Stamp identifies the generations that the lease was taken under.
func (l *Lease) Stamp() uint64 { return l.header.Stamp }

// ReplicaLagUntil returns the Unix millisecond until which a replica may lack the key's last write.
func (l *Lease) ReplicaLagUntil() int64 { return l.header.ReplicaLagUntil }

// Fill makes Settle store r, and sets the fields of r that belong to the protocol.
func (l *Lease) Fill(r *entry.Record) {
	r.Token, r.Stamp, r.Generation = l.header.Token, l.header.Stamp, l.header.Generation
	l.record, l.loaded = r, true
}

// Fail makes Settle count a failed load.
func (l *Lease) Fail() { l.failed = true }

// Discard makes Settle store nothing of a load that gave r, and remove the old record if the row has
// changed. If it has not, the record stays for a build whose options let it cache the row.
func (l *Lease) Discard(r *entry.Record) { l.loaded, l.discard = true, !l.Holds(r) }

// Holds reports whether the key held the same row as r when the lease was taken.
func (l *Lease) Holds(r *entry.Record) bool {
	old := l.view.Record()
	return old != nil && old.Null == r.Null && old.Payload == r.Payload
}

// Withdraw makes Settle tell waiters that no load was made.
func (l *Lease) Withdraw() { l.withdrawn = true }

// Claim tries to take the leases.
func (s *Store) Claim(leases []*Lease) {
	s.ensureGenerations(leases)
	now, list := time.Now().UnixMilli(), newOpList()
	defer list.release()
	ops := list.ops
	for _, l := range leases {
		if l.Err == nil && !l.outdated {
			// Sent once: a late copy could revive a lease that an invalidation has revoked.
			ops = append(ops, s.claimOp(l, now).Once())
		}
	}
	claims := len(ops)
	for _, l := range leases {
		if l.claim != nil {
			ops = s.appendExtension(ops, l, now, now)
		}
	}
	list.ops = ops
	s.Link.Run(ops)
	s.noteExtensions(ops[claims:])
	for _, l := range leases {
		if l.Err != nil || l.outdated {
			continue
		}
		op := &ops[0]
		ops = ops[1:]
		l.Err, l.Won, l.Repaired = op.Err, op.Text == "OK" || op.Int() > 0, op.Int() == 2
		if l.Err != nil {
			s.adoptOrphan(l)
		}
	}
}

func (s *Store) claimOp(l *Lease, now int64) link.Op {
	v := l.view
	l.header = entry.Header{
		Leased: true, Token: newToken(), Until: now + s.Lease.Milliseconds(), Failures: v.Failures(),
		Generation: v.generations.copy, Stamp: v.generations.stamp,
	}
	if until := v.ReplicaLagUntil(); until > now {
		l.header.ReplicaLagUntil = until
	}
	if !v.entry.Leased && v.entry.Until == withdrawnUntil {
		l.header.Token = l.header.Token&^turnBits | v.entry.Token&turnBits
	}
	l.claim = entry.Encode(&l.header)
	if v.text == "" && !v.Contested {
		return link.Command(v.Key, "set", v.Key, l.claim, "nx", "px", s.leaseMS)
	}
	l.keep = v.entry.ReplicaLagUntil > now || len(s.survivors(l, now, true)) > 0
	return claimScript.On(v.Key, v.text[:min(len(v.text), entry.RevisionSize)], l.claim, s.leaseMS, l.keep)
}

// survivors returns the records seen at the claim that are worth keeping. While the lease stands
// nobody has invalidated them.
func (s *Store) survivors(l *Lease, now int64, own bool) (records []entry.Record) {
	for i := range l.view.entry.Records() {
		r := &l.view.entry.Records()[i]
		if r.Ends() > now && (!s.isOwn(l.view, r) || own && r == l.view.Record()) {
			records = append(records, *r)
		}
	}
	return records
}

// Ticket is what renewing a lease takes. Unlike the Lease it may be used from any goroutine.
type Ticket struct {
	key   string
	claim any
}

// Ticket returns the ticket of a lease that was won.
func (l *Lease) Ticket() Ticket { return Ticket{l.view.Key, l.claim} }

// Renew extends the leases that still stand, without waiting for the answer.
func (s *Store) Renew(tickets []Ticket) {
	deadline := entry.AppendTime(nil, time.Now().Add(s.Lease).UnixMilli())
	ops := make([]link.Op, len(tickets))
	for i, t := range tickets {
		ops[i] = renewScript.On(t.key, t.claim, deadline, s.leaseMS)
	}
	s.Link.Send(ops...)
}

// Await asks for a message when the lease that v saw ends. It reports false if that has happened.
func (s *Store) Await(v *View) bool {
	op := s.Link.One(waitScript.On(v.Key, v.text[:entry.OwnerSize]))
	return op.Err != nil || op.Int() == 1
}
