package fleet

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/corral/corral/internal/tasks"
)

const unsubscribeWait = 200 * time.Millisecond

// membership is one instance on one subscriber.
type membership struct {
	fleet      *Fleet
	subscriber *subscriber
	field      string        // its line in the roster, if it is a member
	left       chan struct{} // closed when the heartbeat is done with it

	leaving bool // guarded by the subscriber's mu

	// The rest belongs to the heartbeat.
	beats, confirmedBeat uint64
	connection           uint64 // the one on which it last beat while subscribed
	profileDue           time.Duration
	unsubscribedSince    time.Duration
	lossReported         bool
	leftCleanly          bool
}

// add subscribes f to its channels, and has the heartbeat take it on.
func (s *subscriber) add(f *Fleet) *membership {
	m := &membership{
		fleet: f, subscriber: s, left: make(chan struct{}),
		field: "member:" + strconv.FormatUint(s.id, 16) + ":" + strconv.FormatUint(rand.Uint64(), 16),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.memberships[m] = true
	for _, channel := range f.channels {
		s.listeners[channel] = append(slices.Clip(s.listeners[channel]), m)
		s.unreconciled[channel] = true
	}
	tasks.Signal(s.listenersChanged)
	s.changed[m] = true
	tasks.Signal(s.beatNow)
	return m
}

// leave ends the instance's trust. The heartbeat removes its line, so that no renewal can come after that.
func (m *membership) leave() {
	s := m.subscriber
	s.mu.Lock()
	defer s.mu.Unlock()
	m.leaving = true
	m.fleet.trustUntil.Store(0)
	s.changed[m] = true
	tasks.Signal(s.beatNow)
}

// remove undoes add.
func (s *subscriber) remove(m *membership) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.memberships, m)
	delete(s.changed, m)
	for _, channel := range m.fleet.channels {
		s.listeners[channel] = slices.DeleteFunc(slices.Clone(s.listeners[channel]), func(other *membership) bool { return other == m })
		if len(s.listeners[channel]) == 0 {
			delete(s.listeners, channel)
			s.unreconciled[channel] = true
		}
	}
	tasks.Signal(s.listenersChanged)
	close(m.left)
}

// awaitLeaving returns once the messages that were published for a member have been acknowledged.
func (m *membership) awaitLeaving(ctx context.Context) {
	if !m.fleet.Member {
		return
	}
	select {
	case <-m.left:
	case <-ctx.Done():
		return
	}
	ctx, cancel := context.WithTimeout(ctx, unsubscribeWait)
	defer cancel()
	for m.leftCleanly && m.subscriber.unsubscribing(m.fleet.changes) {
		if !tasks.Sleep(ctx, 200*time.Microsecond, nil) {
			return
		}
	}
}

func (s *subscriber) unsubscribing(channel string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.confirmed[channel] && s.listeners[channel] == nil
}

func (s *subscriber) unused() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.memberships) == 0 && (len(s.confirmed) <= 1 || s.link.Down(s.node)) // only the inbox is left
}
