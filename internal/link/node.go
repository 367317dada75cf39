package link

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const maxQueued = 1 << 18

// Node is one Redis primary: its queues, its connections and its breaker.
type Node struct {
	client   *Client
	endpoint *endpoint
	ctx      context.Context
	stop     context.CancelCauseFunc
	wake     chan lane // to the workers

	// Until then, on the mono clock, each command names one key, as a sharded service demands.
	oneKeyUntil   atomic.Int64
	mergesScripts atomic.Bool // the last script of several keys was accepted

	mu     sync.Mutex
	queues []*queue
	key    string // one that has been routed here
	pool
	health    health
	inspector inspector
	watcher   watcher

	workers, working  int
	fastest, lastTook time.Duration // of round trips
	breaks            int           // new connections in a row that have broken
	lastBreak         time.Duration
}

func newNode(client *Client, e *endpoint) *Node {
	n := &Node{
		client: client, endpoint: e, wake: make(chan lane, 4*maxConns),
		health: health{addr: e.addr}, watcher: newWatcher(), lastTook: inspectInterval,
	}
	n.ctx, n.stop = context.WithCancelCause(client.ctx)
	n.inspector.timer = time.AfterFunc(time.Hour, n.inspect)
	n.inspector.timer.Stop()
	return n
}

// Client returns the user's client for this node.
func (n *Node) Client() *redis.Client { return n.endpoint.user }

// push queues ops, which were routed by key unless that is "". If the caller has the queue to itself
// and may, it makes their round trip.
func (n *Node) push(l *Link, ops []Op, key string, caller inline) {
	size := 0
	for i := range ops {
		size += int(ops[i].size)
	}
	timeout := l.Timeout()

	n.mu.Lock()
	defer n.mu.Unlock()
	if n.key == "" {
		n.key = strings.Clone(key)
	}
	q := n.queueFor(timeout, size >= largeCall)
	err := n.refusal(timeout)
	if len(q.ops) > maxQueued {
		err = errBacklog
	}
	if err != nil {
		failOps(ops, err)
		return
	}
	// Giving up costs the connection, so a caller who may do so needs a node that answers well before that is seen.
	mayInline := caller.allowed && (caller.cancelled == nil || n.lastTook <= inspectInterval/4)
	alone := !q.busy() && !q.shared
	for i := range ops {
		q.ops = append(q.ops, &ops[i])
	}
	q.bytes += size
	n.startInspecting()
	if mayInline && alone && !q.large {
		n.sendInline(q, caller.cancelled)
	}
	n.dispatch()
}

func (n *Node) sendInline(q *queue, cancelled <-chan struct{}) {
	c := n.take()
	if c == nil {
		return
	}
	q.lanes++
	t := trips.Get().(*trip)
	t.cancelled = cancelled
	n.sendNext(lane{q, c}, t)
	trips.Put(t)
	q.lanes--
	n.release(c)
}

// requeue puts ops, which have been queued before, at the head of a queue like from. n.mu is held.
func (n *Node) requeue(ops []*Op, from *queue) {
	if err := n.refusal(from.timeout); err != nil {
		finishAll(ops, err)
		return
	}
	q := n.queueFor(from.timeout, from.large)
	q.ops = slices.Insert(q.ops, 0, ops...)
	for _, op := range ops {
		q.bytes += int(op.size)
	}
	n.startInspecting()
}

// refusal returns why the node takes no op with this timeout, or nil. n.mu is held.
func (n *Node) refusal(timeout time.Duration) error {
	if err := n.ended(); err != nil {
		return err
	}
	return n.health.refusal(timeout)
}

// ended returns why the node is no longer in use, or nil.
func (n *Node) ended() error {
	if n.ctx.Err() != nil {
		return context.Cause(n.ctx)
	}
	if n.endpoint.closed.Load() {
		return redis.ErrClosed
	}
	return nil
}

// busy reports whether ops are queued or under way. n.mu is held.
func (n *Node) busy() bool { return slices.ContainsFunc(n.queues, (*queue).busy) }

func (n *Node) hasWork() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.busy()
}

func (n *Node) reloadLayout() {
	if cluster := n.client.cluster; cluster != nil && n.ctx.Err() == nil {
		cluster.reload()
	}
}
