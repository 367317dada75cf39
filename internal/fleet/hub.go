package fleet

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/tasks"
)

const (
	hubTimeout = time.Second
	leaveWait  = 200 * time.Millisecond
)

// hubs holds the one subscriber connection for each of the users' clients.
var hubs = struct {
	sync.Mutex
	byClient map[*redis.Client]*hub
}{byClient: map[*redis.Client]*hub{}}

// hub is a subscriber connection to one node, shared by every fleet whose messages pass through it.
type hub struct {
	id      uint64
	client  *redis.Client
	inbox   string
	acks    *link.Link
	users   int // guarded by hubs
	stop    context.CancelFunc
	tasks   tasks.Group
	changed chan struct{}
	losses  atomic.Uint64 // connections lost

	mu        sync.Mutex
	listeners map[string][]*Fleet // by channel; the slices are never changed in place
	confirmed map[string]bool     // on the present connection
	problem   error               // why the last attempt to subscribe failed
	awaited   map[uint64]*acknowledgements
	seq       uint64
}

func inboxOf(hubID uint64) string { return "corral:inbox:" + strconv.FormatUint(hubID, 16) }

// attach subscribes f to its channels on the client's hub.
func attach(client *redis.Client, f *Fleet) (*hub, error) {
	hubs.Lock()
	defer hubs.Unlock()
	h := hubs.byClient[client]
	if h == nil {
		acks, err := link.New(client, hubTimeout, func(string, error) {})
		if err != nil {
			return nil, fmt.Errorf("subscribing: %w", err)
		}
		h = &hub{
			id: rand.Uint64(), client: client, acks: acks, changed: make(chan struct{}, 1),
			listeners: map[string][]*Fleet{}, confirmed: map[string]bool{}, awaited: map[uint64]*acknowledgements{},
		}
		h.inbox = inboxOf(h.id)
		var ctx context.Context
		ctx, h.stop = context.WithCancel(context.Background())
		h.tasks.Go(func() { h.keepConnected(ctx) })
		hubs.byClient[client] = h
	}
	h.users++
	h.mu.Lock()
	for _, channel := range f.channels {
		h.listeners[channel] = append(slices.Clip(h.listeners[channel]), f)
	}
	h.mu.Unlock()
	tasks.Signal(h.changed)
	return h, nil
}

// detach undoes attach. Messages already published are acknowledged first, so no writer waits.
func (h *hub) detach(f *Fleet) {
	h.mu.Lock()
	for _, channel := range f.channels {
		rest := slices.DeleteFunc(slices.Clone(h.listeners[channel]), func(other *Fleet) bool { return other == f })
		if h.listeners[channel] = rest; len(rest) == 0 {
			delete(h.listeners, channel)
		}
	}
	h.mu.Unlock()
	tasks.Signal(h.changed)
	for end := time.Now().Add(leaveWait); h.leaving(f.changes) && time.Now().Before(end); {
		time.Sleep(200 * time.Microsecond)
	}

	hubs.Lock()
	h.users--
	last := h.users == 0
	if last {
		delete(hubs.byClient, h.client)
	}
	hubs.Unlock()
	if last {
		h.stop()
		h.tasks.Wait(hubTimeout)
		h.acks.Close()
	}
}

func (h *hub) leaving(channel string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.confirmed[channel] && h.listeners[channel] == nil
}

// subscribed reports whether messages arrive on the inbox and on all of channels.
func (h *hub) subscribed(channels ...string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.confirmed[h.inbox] && !slices.ContainsFunc(channels, func(channel string) bool { return !h.confirmed[channel] })
}

func (h *hub) lastProblem() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.problem
}

// everyone calls fn for each fleet on the hub, perhaps more than once.
func (h *hub) everyone(fn func(*Fleet)) {
	h.mu.Lock()
	var all []*Fleet
	for _, listeners := range h.listeners {
		all = append(all, listeners...)
	}
	h.mu.Unlock()
	for _, f := range all {
		fn(f)
	}
}

func (h *hub) dispatch(channel, payload string) {
	m, ok := decode(payload)
	h.mu.Lock()
	listeners, awaited := h.listeners[channel], h.awaited[m.seq]
	h.mu.Unlock()
	if channel == h.inbox {
		if m.Kind == ack && awaited != nil {
			awaited.add(m.hub)
		}
		return
	}
	for _, f := range listeners {
		switch {
		case ok:
			f.Apply(m)
		case channel == f.changes:
			f.Apply(Message{Kind: All}) // it may be an invalidation from a later version
		}
	}
	if m.seq != 0 {
		reply, inbox := Message{Kind: ack, hub: h.id, seq: m.seq}, inboxOf(m.hub)
		h.acks.Send(link.Command(inbox, "publish", inbox, reply.encode()))
	}
}

// acknowledgements collects the hubs that have applied one message.
type acknowledgements struct {
	mu      sync.Mutex
	from    map[uint64]bool
	arrived chan struct{}
}

func (a *acknowledgements) add(hubID uint64) {
	a.mu.Lock()
	a.from[hubID] = true
	a.mu.Unlock()
	tasks.Signal(a.arrived)
}

// expect addresses m so that its acknowledgements come back here, until forget is called.
func (h *hub) expect(m *Message) *acknowledgements {
	a := &acknowledgements{from: map[uint64]bool{}, arrived: make(chan struct{}, 1)}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.seq++
	m.hub, m.seq = h.id, h.seq
	h.awaited[m.seq] = a
	return a
}

func (h *hub) forget(m *Message) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.awaited, m.seq)
}
