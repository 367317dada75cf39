// Package link carries requests to Redis: in batches, to primaries only, within a time limit, and
// past a breaker for each node. It dials connections of its own with the settings of the user's
// client, which it never changes, because go-redis's pools replace a connection without a word and
// do not show whether its bytes move.
package link

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

// ErrClosed is the error of ops that come after Close.
var ErrClosed = errors.New("the link to Redis is closed")

// firstContact is how long after a client's first link New may still wait for Redis.
const firstContact = time.Second

// Link is one user's handle on a Client, with its own time limit and its own reports.
type Link struct {
	client  *Client
	timeout time.Duration // zero to follow the longest of the client's other links
	sizes   sizes
	closed  atomic.Bool

	report   func(addr string, down error)
	reported map[string]bool // the addresses last reported as down; only Client.report touches it
}

// New returns a link. It calls report when a node goes down, and with nil when it is back.
func New(rdb redis.UniversalClient, timeout time.Duration, report func(addr string, down error)) (*Link, error) {
	user, err := unwrap(rdb)
	if err != nil {
		return nil, err
	}
	if !hooksReadable() {
		return nil, fmt.Errorf("the hooks of a client cannot be read in go-redis %s: upgrade corral", redis.Version())
	}
	l := &Link{timeout: timeout, report: report, reported: map[string]bool{}}
	attach(user, l)
	if l.picksReplicas() {
		l.Close()
		return nil, errors.New("the Sentinel client connects to replicas, which take no writes: " +
			"turn off its ReadOnly or ReplicaOnly")
	}
	return l, nil
}

// picksReplicas reports a Sentinel client that is set to do so. go-redis shows that nowhere but in
// where it connects.
func (l *Link) picksReplicas() bool {
	n := l.client.only
	if n == nil || !n.endpoint.sentinel() || n.ServerID() != "" {
		return false
	}
	ctx, cancel := context.WithTimeout(l.client.ctx, l.client.started+firstContact-mono.Now())
	defer cancel()
	_ = l.Do(ctx, []Op{Command("", "hello", n.endpoint.protocol())}) // only to wait for a connection
	return errors.Is(n.currentHealth().failure, errReplica)
}

// Client returns the state that l shares with the other links on the same go-redis client.
func (l *Link) Client() *Client { return l.client }

// Timeout returns how long l waits for a node from which nothing arrives.
func (l *Link) Timeout() time.Duration {
	if l.timeout == 0 {
		return time.Duration(l.client.longest.Load())
	}
	return l.timeout
}

// Sharded reports whether keys may live on different nodes.
func (l *Link) Sharded() bool { return l.client.cluster != nil }

// Distant reports whether a round trip takes longer than the work of sending one. On Cluster any node may decide that.
func (l *Link) Distant() bool { return l.client.distant.Load() }

// Route returns the node that holds key.
func (l *Link) Route(ctx context.Context, key string) (*Node, error) {
	if only := l.client.only; only != nil {
		return only, nil
	}
	return l.client.cluster.route(ctx, key, l.Timeout())
}

// Do runs ops, in no particular order (see InOrder), and leaves a reply or an error in each. If it returns an
// error, which is then ctx's, the ops may still run and the caller must not touch them again.
func (l *Link) Do(ctx context.Context, ops []Op) error { return l.RunOn(ctx, nil, ops) }

// RunOn is Do on the given node, wherever the keys live. A nil node leaves it to the keys.
func (l *Link) RunOn(ctx context.Context, node *Node, ops []Op) error {
	if len(ops) == 0 {
		return nil
	}
	c := newCall(ops)
	l.submit(ctx, node, ops, inlineFor(ctx, ops))
	if done := tasks.Await(ctx, c.done); !done {
		return ctx.Err()
	}
	calls.Put(c)
	return nil
}

// Pending is ops that are on their way.
type Pending struct{ call *call }

// Start queues ops, which must not be touched again before Wait has returned.
func (l *Link) Start(ops []Op) Pending {
	if len(ops) == 0 {
		return Pending{}
	}
	c := newCall(ops)
	c.left.Add(1) // for Then or Wait, whichever comes first
	l.submit(context.Background(), nil, ops, inline{})
	return Pending{c}
}

// Then calls fn once Wait would return at once, which saves a goroutine that waits. fn may run under
// the link's locks, so it must neither block nor use the link.
func (p Pending) Then(fn func()) {
	if p.call == nil {
		fn()
		return
	}
	p.call.then = fn
	p.call.countDown()
}

// Wait returns when each op has a reply or an error. Call it once.
func (p Pending) Wait() {
	c := p.call
	if c == nil {
		return
	}
	if c.then == nil {
		c.countDown()
	}
	<-c.done
	c.then = nil
	calls.Put(c)
}

// inline says whether a caller may make a round trip itself, which saves two goroutine switches.
type inline struct {
	allowed bool
	// cancelled is seen only at the next inspection, and then costs the connection.
	cancelled <-chan struct{}
}

func inlineFor(ctx context.Context, ops []Op) inline {
	cancelled := ctx.Done()
	if cancelled == nil {
		return inline{allowed: true}
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < 2*inspectInterval {
		return inline{}
	}
	for i := range ops {
		if ops[i].once {
			return inline{}
		}
	}
	return inline{true, cancelled}
}

// Run is Do for callers that wait for the link's own time limit.
func (l *Link) Run(ops []Op) { _ = l.Do(context.Background(), ops) }

// One runs a single op and returns it with its reply.
func (l *Link) One(op Op) *Op {
	ops := []Op{op}
	l.Run(ops)
	return &ops[0]
}

// Send queues ops whose replies nobody needs.
func (l *Link) Send(ops ...Op) { l.SendOn(nil, ops...) }

// SendOn is Send to the given node.
func (l *Link) SendOn(node *Node, ops ...Op) {
	if len(ops) > 0 {
		l.submit(l.client.ctx, node, ops, inline{})
	}
}

func (l *Link) submit(ctx context.Context, node *Node, ops []Op, caller inline) {
	for i := range ops {
		op := &ops[i]
		op.link, op.batched = l, len(ops) > loneOps
		op.size = l.sizes.expected(op)
	}
	switch {
	case l.closed.Load():
		failOps(ops, ErrClosed)
	case node != nil:
		node.push(l, ops, "", caller)
	case l.client.only != nil:
		l.client.only.push(l, ops, ops[0].Key, caller)
	default:
		l.submitByKey(ctx, ops, caller)
	}
}

// submitByKey passes each run of ops for one node to that node.
func (l *Link) submitByKey(ctx context.Context, ops []Op, caller inline) {
	var current *Node
	start := 0
	for i := range ops {
		node, err := l.Route(ctx, ops[i].Key)
		if node != current {
			if current != nil {
				caller = inline{}
				current.push(l, ops[start:i], ops[start].Key, caller)
			}
			current, start = node, i
		}
		if err != nil {
			ops[i].finish(err)
		}
	}
	if current != nil {
		current.push(l, ops[start:], ops[start].Key, caller)
	}
}

// Down reports whether node cannot be reached, or has been silent for longer than l waits.
func (l *Link) Down(node *Node) bool { return node.currentHealth().down(l.Timeout()) }

// NodesDown returns the number of nodes that are down for l.
func (l *Link) NodesDown() int {
	return len(l.client.currentHealth().outages(l.Timeout()))
}

// Close ends l. The last link of a client sends what is queued, and closes the connections. The
// user's client stays open.
func (l *Link) Close() {
	if !l.closed.Swap(true) {
		l.client.detach(l)
	}
}
