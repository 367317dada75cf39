package fleet

import (
	"context"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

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

	mu           sync.Mutex
	memberships  map[*membership]bool
	changed      map[*membership]bool     // those of memberships that need not wait for the next regular beat
	unreconciled map[string]bool          // channels that may need a SUBSCRIBE or an UNSUBSCRIBE
	listeners    map[string][]*membership // by channel; the slices are never changed in place
	connection   uint64                   // counts them
	confirmed    map[string]bool          // on the present connection
	problem      error                    // why the last attempt to subscribe failed
	awaited      map[uint64]*acknowledgements
	messages     uint64 // that have asked for acknowledgements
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
		changed: map[*membership]bool{}, unreconciled: map[string]bool{},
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
	s.noteChange(maps.Keys(s.memberships))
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
