package fleet

import (
	"sync"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/tasks"
)

// dispatch applies a message, and then acknowledges it.
func (s *subscriber) dispatch(channel, payload string) {
	m, ok := decode(payload)
	s.mu.Lock()
	listeners, awaited := s.listeners[channel], s.awaited[m.seq]
	s.mu.Unlock()
	if channel == s.inbox {
		if m.Kind == ack && awaited != nil {
			awaited.add(m.sender)
		}
		return
	}
	reply := Message{Kind: ack, sender: s.id, seq: m.seq}
	if m.forOtherDatabase(s.database()) {
		// The writer may be counting listeners. Should it have this subscriber in its roster after all,
		// it must not take the answer for that of a member.
		listeners, reply.sender = nil, ^s.id
	}
	for _, listener := range listeners {
		switch f := listener.fleet; {
		case ok:
			f.Apply(m)
		case channel == f.changes:
			f.Apply(Message{Kind: All}) // it may be an invalidation from a later version
		}
	}
	switch {
	case m.sender == s.id && awaited != nil:
		awaited.add(s.id)
	case m.sender != s.id && m.seq != 0:
		inbox := s.inboxOf(m.sender)
		s.link.SendOn(s.node, link.Command(inbox, "publish", inbox, reply.encode()))
	}
}

func (s *subscriber) database() int { return s.node.Client().Options().DB }

// acknowledgements collects the subscribers that have applied one message.
type acknowledgements struct {
	mu      sync.Mutex
	from    map[uint64]bool
	arrived chan struct{}
}

func (a *acknowledgements) add(subscriberID uint64) {
	a.mu.Lock()
	a.from[subscriberID] = true
	a.mu.Unlock()
	tasks.Signal(a.arrived)
}

// expect addresses m so that its acknowledgements come back here, until forget is called.
func (s *subscriber) expect(m *Message, a *acknowledgements) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.messages++
	m.sender, m.seq = s.id, sequenceNumber(s.database(), s.messages)
	s.awaited[m.seq] = a
}

func (s *subscriber) forget(m *Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.awaited, m.seq)
}
