package fleet

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	subscriberTimeout = time.Second
	// The pause before a new connection doubles while connections fail or are refused, whatever the reason.
	firstPause   = 100 * time.Millisecond
	refusedPause = time.Second
	maxPause     = 10 * time.Second
	// A connection that lasts this long has worked.
	steadyAfter = time.Second
)

var errSilent = errors.New("the subscriber connection has gone silent, or leads to a server that was replaced")

// subscriber is a pub/sub connection to one node, shared by every instance whose messages pass through it.
type subscriber struct {
	id     uint64
	prefix string
	inbox  string
	link   *link.Link
	node   *link.Node
	tasks  *tasks.Group
	stop   context.CancelFunc

	beatNow, listenersChanged, resubscribe, broken chan struct{}
	connected                                      atomic.Bool
	unansweredPings                                atomic.Int32

	mu          sync.Mutex
	memberships map[*membership]bool
	listeners   map[string][]*membership // by channel; the slices are never changed in place
	connection  uint64                   // counts them
	confirmed   map[string]bool          // on the present connection
	problem     error                    // why the last attempt to subscribe failed
	awaited     map[uint64]*acknowledgements
	messages    uint64 // that have asked for acknowledgements
}

func (s *subscriber) inboxOf(id uint64) string {
	return s.prefix + "corral:inbox:" + strconv.FormatUint(id, 16)
}

func startSubscriber(c *client, at home) *subscriber {
	signal := func() chan struct{} { return make(chan struct{}, 1) }
	s := &subscriber{
		id: rand.Uint64(), link: c.link, node: at.node, prefix: at.prefix, tasks: &c.tasks, connection: 1,
		beatNow: signal(), listenersChanged: signal(), resubscribe: signal(), broken: signal(),
		memberships: map[*membership]bool{}, listeners: map[string][]*membership{},
		confirmed: map[string]bool{}, awaited: map[uint64]*acknowledgements{},
	}
	s.inbox = s.inboxOf(s.id)
	var ctx context.Context
	ctx, s.stop = context.WithCancel(c.ctx)
	s.tasks.Go(func() { s.keepConnected(ctx) })
	s.tasks.Go(func() { (&heartbeat{subscriber: s}).run(ctx) })
	return s
}

// keepConnected runs one connection after another. go-redis would reconnect by itself, but silently.
func (s *subscriber) keepConnected(ctx context.Context) {
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		began := mono.Now()
		err := s.serve(ctx)
		worked := s.endConnection(err)
		if worked && mono.Now()-began > steadyAfter {
			pause = firstPause
		}
		if link.Refused(err) {
			pause = max(pause, refusedPause)
		}
		if !tasks.Sleep(ctx, pause, nil) {
			return
		}
		for s.link.Down(s.node) {
			pause = firstPause / 2
			if !tasks.Sleep(ctx, pause, nil) {
				return
			}
		}
	}
}

// endConnection ends all trust that rests on the present connection, and reports whether it had worked.
func (s *subscriber) endConnection(cause error) (worked bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	worked = s.confirmed[s.inbox]
	clear(s.confirmed)
	s.problem = cause
	s.distrust()
	tasks.Signal(s.beatNow)
	return worked
}

// reconnect gives up the present connection.
func (s *subscriber) reconnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.confirmed, s.inbox)
	s.distrust()
	tasks.Signal(s.broken)
}

// distrust is called with s.mu held.
func (s *subscriber) distrust() {
	s.connection++
	for m := range s.memberships {
		if !m.leaving {
			m.fleet.trustUntil.Store(0)
		}
	}
}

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
			s.forgetUnconfirmed(asked)
		case <-s.resubscribe:
			if err := conn.Subscribe(ctx, s.inbox); err != nil {
				return err
			}
		}
	}
}

func (s *subscriber) forgetUnconfirmed(asked map[string]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for channel := range asked {
		if !s.confirmed[channel] && s.listeners[channel] != nil {
			delete(asked, channel)
		}
	}
}

func (s *subscriber) reconcile(ctx context.Context, conn *redis.PubSub, asked map[string]bool) error {
	var subscribe, unsubscribe []string
	s.mu.Lock()
	for channel := range s.listeners {
		if !asked[channel] {
			subscribe, asked[channel] = append(subscribe, channel), true
		}
	}
	for channel := range asked {
		if s.listeners[channel] == nil {
			unsubscribe = append(unsubscribe, channel)
			delete(asked, channel)
		}
	}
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
	tasks.Signal(s.beatNow)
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
	tasks.Signal(s.beatNow)
}
