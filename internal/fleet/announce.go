package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	// A member that joined as the message left, or whose acknowledgement was lost, needs a second copy.
	resendAfter = 50 * time.Millisecond
	// Revoking costs a member its local tier, so one that is merely busy gets this long.
	revokeAfter = 250 * time.Millisecond
)

// Tell sends m to the members and does not wait.
func (f *Fleet) Tell(m Message) { f.Link.Send(f.publish(f.changes, &m)) }

// Wake tells every instance that the leases on these keys have ended; with none, that any may have.
func (f *Fleet) Wake(hashes []uint64) {
	f.Link.Send(f.publish(f.wake, &Message{Kind: Wake, Hashes: hashes}))
}

// beatRequest is the hash of no key in a Wake, which earlier versions ignore.
const beatRequest = 0

// AskForBeat asks the other instances to look at once who uses Redis; see recovery.Tracker.Protect.
func (f *Fleet) AskForBeat() { f.Wake([]uint64{beatRequest}) }

// AsksForBeat reports whether AskForBeat sent m.
func (m *Message) AsksForBeat() bool { return m.Kind == Wake && slices.Contains(m.Hashes, beatRequest) }

// WakeCall returns the message that Wake would send for one key, followed by its channel.
func (f *Fleet) WakeCall(hash uint64) []byte {
	return append((&Message{Kind: Wake, Hashes: []uint64{hash}}).encode(), f.wake...)
}

// publish goes to the roster's node, so that on Cluster PUBLISH counts the fleet's subscribers.
func (f *Fleet) publish(channel string, m *Message) link.Op {
	return link.Command(f.roster, "publish", channel, m.encode())
}

// Announcement is a message that the members are to acknowledge.
type Announcement struct {
	fleet   *Fleet
	message Message
	via     *subscriber // nil if acknowledgements cannot arrive
	acks    *acknowledgements
}

// NewAnnouncement prepares m. Run its Ops, pass them to Await, and call End.
func (f *Fleet) NewAnnouncement(m Message) *Announcement {
	a := &Announcement{fleet: f, message: m, acks: &acknowledgements{from: map[uint64]bool{}, arrived: make(chan struct{}, 1)}}
	if own := f.membership.Load(); own != nil {
		a.via = own.subscriber
		a.via.expect(&a.message, a.acks)
	}
	return a
}

// Ops returns the ops that read the roster and publish the message.
func (a *Announcement) Ops() (read, publish link.Op) {
	f := a.fleet
	return rosterScript.On(f.roster), f.publish(f.changes, &a.message)
}

// End stops collecting acknowledgements.
func (a *Announcement) End() {
	if a.via != nil {
		a.via.forget(&a.message)
	}
}

// Await returns nil once every member has applied the message or has stopped trusting its memory. It also
// returns the profiles of the fleet's readers.
func (a *Announcement) Await(ctx context.Context, read, published *link.Op) ([]Profile, error) {
	f := a.fleet
	if read.Err != nil {
		return nil, read.Err
	}
	if published.Err != nil && !link.Refused(published.Err) {
		return nil, published.Err
	}
	r := parseRoster(read)

	start := mono.Now()
	w := waiting{ctx: ctx, acks: a.acks, silent: r.members}
	if r.age < Trust {
		// Members of a roster that Redis has lost may be trusting still. All who listen must answer.
		w.listeners, w.listenersUntil = int(published.Int()), start+Trust-r.age
	}
	if published.Err != nil {
		w.listeners = 1 // nobody was told, and nobody will answer
	} else {
		w.until(start + resendAfter)
		if !w.settled() {
			f.Link.Send(published.Again())
			w.until(start + revokeAfter)
		}
	}
	if !w.settled() {
		trustEnds, err := f.revoke(ctx, w.silent, mono.Now()-start)
		if err != nil {
			return nil, err
		}
		w.until(max(trustEnds, w.listenersUntil))
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	return r.readers, f.outwaitRestart(ctx, read.Server)
}

// outwaitRestart waits for the members that a restart has taken out of the roster and off the channel.
// One that is cut off does not know, and trusts its memory to the end.
func (f *Fleet) outwaitRestart(ctx context.Context, server string) error {
	if f.RestartedBy == nil {
		return nil
	}
	at, known := f.RestartedBy(server)
	if left := at + Trust - mono.Now(); known && left > 0 {
		tasks.Sleep(ctx, left, nil)
		return ctx.Err()
	}
	return nil
}

// revoke marks members as having missed a message sent that long ago, and returns when the last one's trust runs out.
func (f *Fleet) revoke(ctx context.Context, members []member, sent time.Duration) (trustEnds time.Duration, err error) {
	ops := make([]link.Op, len(members))
	for i, m := range members {
		ops[i] = revokeScript.On(f.roster, m.field, sent.Milliseconds())
	}
	if err := f.Link.Do(ctx, ops); err != nil {
		return 0, err
	}
	now := mono.Now()
	for i := range ops {
		trustEnds = max(trustEnds, now+Trust-time.Duration(max(0, ops[i].Int()))*time.Millisecond)
	}
	return trustEnds, link.FirstError(ops)
}

// waiting is a writer's account of who has yet to acknowledge.
type waiting struct {
	ctx            context.Context
	acks           *acknowledgements
	silent         []member
	listeners      int
	listenersUntil time.Duration
}

func (w *waiting) settled() bool {
	w.acks.mu.Lock()
	defer w.acks.mu.Unlock()
	w.silent = slices.DeleteFunc(w.silent, func(m member) bool { return w.acks.from[m.subscriber] })
	return len(w.silent) == 0 && (len(w.acks.from) >= w.listeners || mono.Now() >= w.listenersUntil)
}

// until waits for everyone, at most until the deadline.
func (w *waiting) until(deadline time.Duration) {
	for !w.settled() {
		left := deadline - mono.Now()
		if left <= 0 || !tasks.Sleep(w.ctx, left, w.acks.arrived) {
			return
		}
	}
}
