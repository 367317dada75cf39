// Package link carries requests to Redis: in batches, to primaries only, within a time limit, and
// past a breaker for each node. It works on a client with any options and changes none of them.
package link

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/tasks"
)

var (
	// ErrClosed is the error of ops that come after Close.
	ErrClosed = errors.New("the link to Redis is closed")

	errNoTopology = errors.New("the layout of the Redis Cluster is not known")
	errBacklog    = errors.New("too many requests are queued for Redis")
)

const closeWait = time.Second

// Link is one user's way to a Redis deployment.
type Link struct {
	timeout time.Duration
	report  func(addr string, down error)
	ctx     context.Context
	stop    context.CancelFunc
	tasks   tasks.Group

	only *Node // a single server, or the primary behind Sentinel

	cluster  *redis.ClusterClient
	nodes    *xsync.Map[*redis.Client, *Node]
	detour   *Node // takes redirected ops through the cluster client, which follows slots that move
	mapped   atomic.Bool
	unmapped atomic.Pointer[error] // why the last attempt to learn the layout failed
	mapping  context.Context       // ends when the layout is known, or has taken too long
}

// New returns a link. It calls report when a node's breaker opens, and with nil when it closes.
func New(rdb redis.UniversalClient, timeout time.Duration, report func(addr string, down error)) (*Link, error) {
	client, cluster, err := unwrap(rdb)
	if err != nil {
		return nil, err
	}
	l := &Link{timeout: timeout, report: report, cluster: cluster, nodes: xsync.NewMap[*redis.Client, *Node]()}
	l.ctx, l.stop = context.WithCancel(context.Background())
	if cluster == nil {
		l.only = l.nodeOf(client)
		return l, nil
	}
	l.detour = newNode(l, nil)
	var mapped context.CancelFunc
	l.mapping, mapped = context.WithTimeout(l.ctx, 2*timeout)
	l.tasks.Go(func() {
		defer mapped()
		l.learnLayout()
	})
	return l, nil
}

// learnLayout makes the cluster client's first look-up, the only one that goes to the network.
func (l *Link) learnLayout() {
	const addr = "cluster"
	for {
		_, err := l.cluster.MasterForKey(l.ctx, "corral")
		if err == nil {
			if l.mapped.Store(true); l.unmapped.Swap(nil) != nil {
				l.report(addr, nil)
			}
			return
		}
		err = fmt.Errorf("%w: %w", errNoTopology, err)
		if l.ctx.Err() == nil && l.unmapped.Swap(&err) == nil {
			l.report(addr, err)
		}
		if !tasks.Sleep(l.ctx, probeInterval, nil) {
			return
		}
	}
}

// Timeout returns the time allowed for one round trip.
func (l *Link) Timeout() time.Duration { return l.timeout }

// Sharded reports whether keys may live on different nodes.
func (l *Link) Sharded() bool { return l.cluster != nil }

// Route returns the node that holds key.
func (l *Link) Route(ctx context.Context, key string) (*Node, error) {
	if l.only != nil {
		return l.only, nil
	}
	if !l.mapped.Load() {
		select {
		case <-l.mapping.Done():
		case <-ctx.Done():
		}
		if cause := l.unmapped.Load(); cause != nil {
			return nil, *cause
		} else if !l.mapped.Load() {
			return nil, errNoTopology
		}
	}
	client, err := l.cluster.MasterForKey(l.ctx, key)
	if err != nil {
		return nil, err
	}
	return l.nodeOf(client), nil
}

func (l *Link) nodeOf(client *redis.Client) *Node {
	if n, ok := l.nodes.Load(client); ok {
		return n
	}
	n, _ := l.nodes.LoadOrCompute(client, func() (*Node, bool) { return newNode(l, client), false })
	return n
}

// Do runs ops, in no particular order, and leaves a reply or an error in each. If it returns an
// error, which is then ctx's, the ops may still run and the caller must not touch them again.
func (l *Link) Do(ctx context.Context, ops []Op) error {
	if len(ops) == 0 {
		return nil
	}
	c := calls.Get().(*call)
	c.left.Store(int32(len(ops)))
	for i := range ops {
		ops[i].call = c
	}
	if cancelled := ctx.Done(); cancelled == nil {
		l.submit(ctx, ops, stayLong)
		<-c.done
	} else {
		l.submit(ctx, ops, stayFor(ctx, ops))
		select {
		case <-c.done:
		case <-cancelled:
			return ctx.Err()
		}
	}
	calls.Put(c)
	return nil
}

// stay is how long a caller may spend making a round trip itself, which saves two goroutine switches.
// go-redis does not see a cancellation in mid-call.
type stay uint8

const (
	stayNot   stay = iota
	stayBrief      // up to briefTrip, after which a worker sends the ops again
	stayLong       // up to the link's timeout
)

func stayFor(ctx context.Context, ops []Op) stay {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < 2*briefTrip {
		return stayNot
	}
	for i := range ops {
		if ops[i].once {
			return stayNot
		}
	}
	return stayBrief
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
func (l *Link) Send(ops ...Op) { l.submit(l.ctx, ops, stayNot) }

// submit passes each run of ops for one node to that node.
func (l *Link) submit(ctx context.Context, ops []Op, caller stay) {
	if l.only != nil {
		l.only.push(ops, caller)
		return
	}
	var current *Node
	start := 0
	for i := range ops {
		node, err := l.Route(ctx, ops[i].Key)
		if node != current {
			if current != nil {
				current.push(ops[start:i], stayNot)
				caller = stayNot
			}
			current, start = node, i
		}
		if err != nil {
			ops[i].finish(err)
		}
	}
	if current != nil {
		current.push(ops[start:], caller)
	}
}

// NodesDown returns the number of nodes whose breaker is open.
func (l *Link) NodesDown() (down int) {
	if l.unmapped.Load() != nil {
		return 1
	}
	l.nodes.Range(func(_ *redis.Client, n *Node) bool {
		if n.Down() {
			down++
		}
		return true
	})
	return down
}

// Close sends what is queued and stops. The client stays open.
func (l *Link) Close() {
	l.stop()
	l.tasks.Wait(closeWait)
}
