package link

import (
	"context"
	"maps"
	"math"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const closeWait = time.Second

// clients holds the Client of each go-redis client that has an open link.
var clients = struct {
	sync.Mutex
	byUser map[userClient]*Client
}{byUser: map[userClient]*Client{}}

// Client is what the links on one go-redis client share: its nodes with their connections, queues
// and health, and the Cluster's layout.
type Client struct {
	user    userClient
	only    *Node    // a single server, or the primary behind Sentinel
	cluster *cluster // otherwise
	own     *Link    // for requests that are no one link's
	started time.Duration

	ctx           context.Context
	stop          context.CancelCauseFunc
	tasks         tasks.Group
	healthChanged chan struct{}

	shortest, longest atomic.Int64 // of the links' timeouts

	onConnect atomic.Pointer[func(context.Context, *Conn) error]
	rechecks  atomic.Uint64
	trips     atomic.Uint32 // numbers them
	distant   atomic.Bool

	// Guarded by clients.
	links  map[*Link]struct{}
	shared map[reflect.Type]func() closer
}

type closer interface{ Close() }

// attach adds l to the Client of user, which it starts if there is none.
func attach(user userClient, l *Link) {
	clients.Lock()
	c := clients.byUser[user]
	if c == nil {
		c = newClient(user)
		clients.byUser[user] = c
	}
	l.client, c.links[l] = c, struct{}{}
	c.noteTimeouts()
	clients.Unlock()

	for _, n := range c.nodes() {
		n.addNewHooks()
	}
	tasks.Signal(c.healthChanged) // l has yet to hear of what is down
}

func newClient(user userClient) *Client {
	c := &Client{
		user: user, started: mono.Now(), healthChanged: make(chan struct{}, 1),
		links: map[*Link]struct{}{}, shared: map[reflect.Type]func() closer{},
	}
	c.own = &Link{client: c}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	if user.single != nil {
		c.only = newNode(c, newEndpoint(user.single))
		c.tasks.Go(c.only.watch)
	} else {
		c.cluster = newCluster(c, user.cluster)
		c.tasks.Go(c.cluster.watchLayout)
	}
	c.tasks.Go(c.report)
	return c
}

// noteTimeouts needs clients locked, and at least one link.
func (c *Client) noteTimeouts() {
	shortest, longest := time.Duration(math.MaxInt64), time.Duration(0)
	for l := range c.links {
		shortest, longest = min(shortest, l.timeout), max(longest, l.timeout)
	}
	c.shortest.Store(int64(shortest))
	c.longest.Store(int64(longest))
}

func (c *Client) detach(l *Link) {
	clients.Lock()
	delete(c.links, l)
	if len(c.links) > 0 {
		c.noteTimeouts()
		clients.Unlock()
		return
	}
	delete(clients.byUser, c.user)
	shared := slices.Collect(maps.Values(c.shared))
	clients.Unlock()

	for _, state := range shared {
		state().Close()
	}
	end := time.Now().Add(closeWait)
	for slices.ContainsFunc(c.nodes(), (*Node).hasWork) && time.Now().Before(end) {
		time.Sleep(200 * time.Microsecond)
	}
	c.stop(ErrClosed)
	c.tasks.Wait(max(time.Until(end), closeWait/4))
}

// Shared returns the one T of l's client, and calls open to make it if there is none yet. The link
// that open gets waits as long as the most patient of the others. It is not to be closed, and works
// until T's Close has returned, which is called when the last of the others closes.
func Shared[T closer](l *Link, open func(own *Link) T) T {
	c, kind := l.client, reflect.TypeFor[T]()
	clients.Lock()
	state := c.shared[kind]
	if state == nil {
		state = sync.OnceValue(func() closer { return open(c.own) })
		c.shared[kind] = state
	}
	clients.Unlock()
	return state().(T)
}

// OnConnect sets a check that every connection must pass before an op uses it, also those that are
// open already. Checks of one node run one at a time, and may reach that node only through the
// connection they are given. Ops wait for a check up to their timeout, and fail with its error. The node
// counts as down if that wraps a refusal by Redis.
func (c *Client) OnConnect(check func(context.Context, *Conn) error) {
	c.onConnect.Store(&check)
	c.Recheck()
}

// Recheck makes every connection pass the check again before its next op.
func (c *Client) Recheck() { c.rechecks.Add(1) }

func (c *Client) nodes() []*Node {
	if c.only != nil {
		return []*Node{c.only}
	}
	return c.cluster.allNodes()
}

// clientHealth is the state of a client's nodes at one moment.
type clientHealth struct {
	troubled map[string]health // by address
	layout   error
}

func (c *Client) currentHealth() (state clientHealth) {
	for _, n := range c.nodes() {
		if h := n.currentHealth(); h.down(c.shortestTimeout()) {
			if state.troubled == nil {
				state.troubled = map[string]health{}
			}
			state.troubled[h.addr] = h
		}
	}
	if c.cluster != nil {
		state.layout = c.cluster.layoutProblem()
	}
	return state
}

func (c *Client) shortestTimeout() time.Duration { return time.Duration(c.shortest.Load()) }

// outages returns what is down for a link with the given timeout, by address.
func (state clientHealth) outages(timeout time.Duration) map[string]error {
	if state.troubled == nil && state.layout == nil {
		return nil
	}
	down := map[string]error{}
	for addr, h := range state.troubled {
		if h.down(timeout) {
			down[addr] = h.refusal(timeout)
		}
	}
	// A node that is down is most likely the layout's problem too.
	if len(down) == 0 && state.layout != nil {
		down["cluster"] = state.layout
	}
	return down
}

// report tells the links of each change. Their callbacks run here, in order and under no lock.
func (c *Client) report() {
	for {
		select {
		case <-c.healthChanged:
		case <-c.ctx.Done():
			return
		}
		clients.Lock()
		links := slices.Collect(maps.Keys(c.links))
		clients.Unlock()
		state := c.currentHealth()
		for _, l := range links {
			l.reportChanges(state.outages(l.timeout))
		}
	}
}

func (l *Link) reportChanges(outages map[string]error) {
	if l.closed.Load() {
		return
	}
	for addr := range l.reported {
		if outages[addr] == nil {
			delete(l.reported, addr)
			l.report(addr, nil)
		}
	}
	for addr, cause := range outages {
		if !l.reported[addr] {
			l.reported[addr] = true
			l.report(addr, cause)
		}
	}
}
