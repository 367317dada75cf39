package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/link"
)

var errSilent = errors.New("the subscriber connection has gone silent, or leads to a server that was replaced")

// serve keeps one connection's subscriptions equal to what the listeners want, until it fails.
func (s *subscriber) serve(ctx context.Context) error {
	select {
	case <-s.broken: // that was about an earlier connection
	default:
	}
	conn := s.node.Client().WithTimeout(subscriberTimeout).Subscribe(ctx)
	defer func() { _ = conn.Close() }()
	if err := conn.Subscribe(ctx, s.inbox); err != nil {
		return err
	}
	s.unansweredPings.Store(0)
	s.connected.Store(true)
	defer s.connected.Store(false)

	received, stop := context.WithCancelCause(ctx)
	ended := make(chan struct{})
	s.tasks.Go(func() {
		defer close(ended)
		stop(s.receive(ctx, conn))
	})
	err := s.maintain(received, conn)
	_ = conn.Close() // the only way to wake Receive
	<-ended          // no confirmation from this connection may follow its end
	return err
}

func (s *subscriber) maintain(ctx context.Context, conn *redis.PubSub) error {
	retryRefused := time.NewTicker(maxPause)
	defer retryRefused.Stop()
	asked := map[string]bool{}
	s.askAgainForUnconfirmed(asked)
	for {
		if err := s.reconcile(ctx, conn, asked); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.broken:
			return errSilent
		case <-s.listenersChanged:
		case <-retryRefused.C:
			s.askAgainForUnconfirmed(asked)
		case <-s.resubscribe:
			if err := conn.Subscribe(ctx, s.inbox); err != nil {
				return err
			}
		}
	}
}

func (s *subscriber) askAgainForUnconfirmed(asked map[string]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for channel := range s.listeners {
		if !s.confirmed[channel] {
			delete(asked, channel)
			s.unreconciled[channel] = true
		}
	}
}

func (s *subscriber) reconcile(ctx context.Context, conn *redis.PubSub, asked map[string]bool) error {
	var subscribe, unsubscribe []string
	s.mu.Lock()
	for channel := range s.unreconciled {
		switch wanted := s.listeners[channel] != nil; {
		case wanted && !asked[channel]:
			subscribe, asked[channel] = append(subscribe, channel), true
		case !wanted && asked[channel]:
			unsubscribe = append(unsubscribe, channel)
			delete(asked, channel)
		}
	}
	s.unreconciled = map[string]bool{}
	s.mu.Unlock()

	for _, channel := range subscribe { // one by one: an ACL refuses the whole command
		if err := conn.Subscribe(ctx, channel); err != nil {
			return err
		}
	}
	if unsubscribe == nil {
		return nil
	}
	return conn.Unsubscribe(ctx, unsubscribe...)
}

// receive handles what arrives, until the connection fails or is refused its inbox.
func (s *subscriber) receive(ctx context.Context, conn *redis.PubSub) error {
	for {
		received, err := conn.Receive(ctx)
		if err != nil {
			usable := s.noteFailure(err)
			if !usable {
				return err
			}
			continue
		}
		s.unansweredPings.Store(0)
		switch r := received.(type) {
		case *redis.Message:
			s.dispatch(r.Channel, r.Payload)
		case *redis.Subscription:
			s.noteSubscription(r.Channel, r.Kind == "subscribe")
		}
	}
}

// noteFailure reports whether err is the refusal of one channel on a connection that works for others.
func (s *subscriber) noteFailure(err error) (usable bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.problem = err
	s.noteChange(maps.Keys(s.memberships))
	return link.Refused(err) && s.confirmed[s.inbox]
}

func (s *subscriber) noteSubscription(channel string, subscribed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.confirmed[channel] == subscribed {
		return
	}
	s.confirmed[channel] = subscribed
	if !subscribed {
		delete(s.confirmed, channel)
	}
	if channel == s.inbox {
		s.problem = nil
	}
	s.noteChange(slices.Values(s.listeners[channel])) // the inbox is confirmed before any of them
}
