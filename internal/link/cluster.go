package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

var errNoLayout = errors.New("the layout of the Redis Cluster is not known")

// cluster finds the nodes of a Redis Cluster. go-redis keeps the layout.
type cluster struct {
	client *Client
	user   *redis.ClusterClient
	nodes  *xsync.Map[*redis.Client, *Node]

	redirectMu sync.Mutex // one node is made for the address that a burst of redirects names

	known      atomic.Bool
	firstTry   chan struct{} // closed when the first attempt to learn the layout has ended
	problem    atomic.Pointer[error]
	unroutable chan string // a key whose shard has no working primary
}

func newCluster(client *Client, user *redis.ClusterClient) *cluster {
	return &cluster{
		client: client, user: user, nodes: xsync.NewMap[*redis.Client, *Node](),
		firstTry: make(chan struct{}), unroutable: make(chan string, 1),
	}
}

// watchLayout learns the layout, and then reloads it while a shard that is asked for has no primary.
func (c *cluster) watchLayout() {
	ctx := c.client.ctx
	key, pause := "corral", time.Duration(0)
	for first := true; ctx.Err() == nil; first = false {
		err := c.lookUp(key)
		c.problem.Store(&err)
		tasks.Signal(c.client.healthChanged)
		if first {
			close(c.firstTry)
		}
		if err != nil {
			pause = nextPause(pause, err)
			tasks.Sleep(ctx, pause, nil)
			continue
		}
		select {
		case key = <-c.unroutable:
		case <-ctx.Done():
		}
	}
}

// lookUp returns what is wrong with the way to key. Only until the layout is known does it wait for Redis.
func (c *cluster) lookUp(key string) error {
	_, err := c.user.MasterForKey(c.client.ctx, key)
	switch {
	case err == nil:
	case c.known.Load():
		c.reload()
		return unserved{err}
	case !errors.Is(err, redis.ErrClusterTopologyUnhealthy): // that tells nothing of the other shards
		return unserved{fmt.Errorf("%w: %w", errNoLayout, err)}
	}
	c.known.Store(true)
	return nil
}

func (c *cluster) layoutProblem() error {
	if problem := c.problem.Load(); problem != nil {
		return *problem
	}
	return nil
}

// reload makes go-redis fetch the layout in the background, at most five times a second.
func (c *cluster) reload() { c.user.ReloadState(c.client.ctx) }

func (c *cluster) route(ctx context.Context, key string, timeout time.Duration) (*Node, error) {
	if !c.known.Load() {
		tasks.Sleep(ctx, c.client.started+2*timeout-mono.Now(), c.firstTry)
		if !c.known.Load() {
			return nil, cmp.Or(c.layoutProblem(), errNoLayout)
		}
	}
	primary, err := c.user.MasterForKey(c.client.ctx, key)
	if err != nil {
		select {
		case c.unroutable <- strings.Clone(key):
		default:
		}
		return nil, err
	}
	if n, ok := c.nodes.Load(primary); ok {
		return n, nil
	}
	return c.add(newEndpoint(primary), key), nil
}

// add returns the node for e. key is one that the layout gives to it, or "".
func (c *cluster) add(e *endpoint, key string) *Node {
	n, existed := c.nodes.LoadOrCompute(e.user, func() (*Node, bool) {
		n := newNode(c.client, e)
		n.key = strings.Clone(key)
		return n, false
	})
	if !existed {
		c.client.tasks.Go(n.watch)
	}
	return n
}

// holds reports whether the layout gives key to n, or to no working primary.
func (c *cluster) holds(n *Node, key string) bool {
	primary, err := c.user.MasterForKey(c.client.ctx, key)
	return err != nil || primary == n.endpoint.user
}

// nodeAt returns the node to which from has redirected an op. The layout may not have it yet.
func (c *cluster) nodeAt(addr string, from *Node) *Node {
	if host, port, err := net.SplitHostPort(addr); err == nil && host == "" { // Redis means "this host"
		host, _, _ = net.SplitHostPort(from.endpoint.addr)
		addr = net.JoinHostPort(host, port)
	}
	c.redirectMu.Lock()
	defer c.redirectMu.Unlock()
	for _, n := range c.allNodes() {
		if n.endpoint.addr == addr || n.endpoint.user.NodeAddress() == addr {
			return n
		}
	}
	return c.add(from.endpoint.sibling(addr, c.user.Options()), "")
}

func (c *cluster) allNodes() (nodes []*Node) {
	c.nodes.Range(func(_ *redis.Client, n *Node) bool {
		nodes = append(nodes, n)
		return true
	})
	return nodes
}
