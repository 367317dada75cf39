package fleet

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	pingInterval = 500 * time.Millisecond
	// A connection is dead after this many pings without a word. Counting pings, not time, keeps a
	// process that was paused from blaming the connection.
	silentPings = 2
)

// heartbeat renews the roster lines of all instances on a subscriber, in one round trip.
type heartbeat struct {
	*subscriber
	server  string // the process that answered last
	pingDue time.Duration
}

// round is one round trip in the making: its ops, and what to do with the reply to each.
type round struct {
	sent    time.Duration
	ops     []link.Op
	handles []func(*link.Op)
}

func (r *round) add(op link.Op, handle func(*link.Op)) {
	r.ops, r.handles = append(r.ops, op), append(r.handles, handle)
}

func (h *heartbeat) run(ctx context.Context) {
	for next := mono.Now(); tasks.Sleep(ctx, next-mono.Now(), h.beatNow); {
		now := mono.Now()
		regular := now >= next
		if regular {
			next = now + memberBeat
		}
		if err := h.beat(ctx, regular); err != nil && !link.Refused(err) {
			next = min(next, mono.Now()+retryBeat)
		}
	}
}

// beat makes one round. One that is not regular serves only those whose standing has changed, so
// that starting many instances costs each the same.
func (h *heartbeat) beat(ctx context.Context, regular bool) error {
	r := &round{sent: mono.Now()}
	for _, s := range h.takeStandings(regular) {
		if s.leaving {
			h.addLeave(r, s.membership)
		} else {
			h.addRenewals(r, s, regular)
		}
	}
	if regular && r.sent >= h.pingDue && h.connected.Load() {
		h.pingDue = r.sent + pingInterval - memberBeat/2
		r.add(link.Command(h.inbox, "publish", h.inbox, ""), h.pinged)
	}
	if err := h.link.RunOn(ctx, h.node, r.ops); err != nil {
		return err
	}
	var unanswered error
	for i := range r.ops {
		op := &r.ops[i]
		if op.Err == nil {
			h.answeredBy(op.Server)
		} else if unanswered == nil || link.Refused(unanswered) {
			unanswered = op.Err
		}
		r.handles[i](op)
	}
	return unanswered
}

// answeredBy moves the subscription when the node has become another server.
func (h *heartbeat) answeredBy(server string) {
	if h.server != "" && h.server != server {
		h.reconnect()
	}
	h.server = server
}

// pinged takes the reply to a ping, which goes the way of a real message, so that it is missed on a
// connection to a primary that has been replaced.
func (h *heartbeat) pinged(op *link.Op) {
	if op.Err != nil && !link.Refused(op.Err) {
		return
	}
	unanswered := h.unansweredPings.Add(1)
	if unanswered > silentPings {
		h.reconnect()
	} else if op.Err != nil {
		tasks.Signal(h.resubscribe) // the reply at least shows that the connection is alive
	}
}

// standing is a membership and the state of its subscription.
type standing struct {
	membership          *membership
	leaving, subscribed bool
	connection          uint64
	problem             error
}

func (s *subscriber) takeStandings(ofAll bool) (standings []standing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := s.changed
	if ofAll {
		due = s.memberships
	}
	s.changed = map[*membership]bool{}
	for m := range due {
		subscribed := s.confirmed[s.inbox] && !slices.ContainsFunc(m.fleet.channels, func(c string) bool { return !s.confirmed[c] })
		standings = append(standings, standing{m, m.leaving, subscribed, s.connection, s.problem})
	}
	return standings
}

// noteChange has the heartbeat see to these memberships at once. s.mu is held.
func (s *subscriber) noteChange(memberships iter.Seq[*membership]) {
	for m := range memberships {
		s.changed[m] = true
	}
	tasks.Signal(s.beatNow)
}

func (h *heartbeat) addLeave(r *round, m *membership) {
	if !m.fleet.Member {
		h.remove(m)
		return
	}
	r.add(link.Command(m.fleet.roster, "hdel", m.fleet.roster, m.field), func(op *link.Op) {
		m.leftCleanly = op.Err == nil
		h.remove(m)
	})
}

func (h *heartbeat) addRenewals(r *round, s standing, regular bool) {
	m, f := s.membership, s.membership.fleet
	h.reportSubscription(s, r.sent)
	// Renewing without a subscription would make every writer wait for an acknowledgement that cannot come.
	renews := s.subscribed && f.Member
	settled := s.subscribed && !f.Member || !s.subscribed && s.problem != nil
	if s.subscribed && m.connection != s.connection {
		m.connection, m.confirmedBeat = s.connection, 0 // messages may have been missed in between
	}

	if m.profileDue == 0 || regular && r.sent >= m.profileDue {
		m.profileDue = r.sent + profileBeat
		r.add(beatScript.On(f.roster, f.profileField(), "", ""), func(op *link.Op) {
			if op.Err != nil {
				m.profileDue = r.sent
			}
			if op.Err != nil || settled {
				f.markJoined()
			}
		})
	} else if settled {
		f.markJoined()
	}
	if renews {
		m.beats++
		r.add(beatScript.On(f.roster, m.field, m.confirmedBeat, m.beats).Once(), func(op *link.Op) { h.renewed(m, op, r.sent) })
	}
}

func (h *heartbeat) renewed(m *membership, op *link.Op, sent time.Duration) {
	f := m.fleet
	defer f.markJoined()
	if op.Err != nil {
		return
	}
	if op.Int() == 0 {
		f.Apply(Message{Kind: All})
		m.profileDue = sent // the roster may be a new one
	}
	m.confirmedBeat = m.beats
	h.mu.Lock()
	defer h.mu.Unlock()
	if !m.leaving && m.connection == h.connection {
		f.trustUntil.Store(int64(sent + Trust - trustMargin))
	}
}

// reportSubscription tells an instance that pub/sub is lost, if Redis itself is not, and that it is back.
func (h *heartbeat) reportSubscription(s standing, now time.Duration) {
	m := s.membership
	switch {
	case s.subscribed:
		if m.lossReported {
			m.fleet.PubSubLost(nil)
		}
		m.unsubscribedSince, m.lossReported = 0, false
	case m.fleet.Link.Down(h.node):
		m.unsubscribedSince = now
	default:
		if m.unsubscribedSince == 0 {
			m.unsubscribedSince = now
		}
		lasting := link.Refused(s.problem) || now-m.unsubscribedSince > pubSubLostAfter
		if lasting && s.problem != nil && !m.lossReported {
			m.lossReported = true
			m.fleet.PubSubLost(s.problem)
		}
	}
}
