package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/tasks"
)

const closeWait = time.Second

// client is what the instances on one go-redis client share: a subscriber, with its heartbeat, on each
// node that holds the roster of any. Each prefix has its own, because a user may have no rights outside it.
type client struct {
	link  *link.Link
	ctx   context.Context
	stop  context.CancelFunc
	tasks tasks.Group

	mu          sync.Mutex
	fleets      map[*Fleet]bool
	subscribers map[home]*subscriber
}

// home is where a subscriber listens.
type home struct {
	node   *link.Node
	prefix string
}

func clientOf(l *link.Link) *client {
	return link.Shared(l, func(own *link.Link) *client {
		c := &client{link: own, fleets: map[*Fleet]bool{}, subscribers: map[home]*subscriber{}}
		c.ctx, c.stop = context.WithCancel(context.Background())
		c.tasks.Go(c.maintain)
		return c
	})
}

// Close ends the subscribers.
func (c *client) Close() {
	c.stop()
	c.tasks.Wait(closeWait)
}

func (c *client) add(ctx context.Context, f *Fleet) error {
	c.mu.Lock()
	c.fleets[f] = true
	c.mu.Unlock()
	return c.place(ctx, f)
}

// remove returns the membership that f is leaving, if it has one.
func (c *client) remove(f *Fleet) *membership {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.fleets, f)
	m := f.membership.Load()
	if m != nil {
		m.leave()
	}
	return m
}

// place puts f on the subscriber of the node that holds its roster, unless it is there.
func (c *client) place(ctx context.Context, f *Fleet) error {
	node, err := c.link.Route(ctx, f.roster)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	old, at := f.membership.Load(), home{node, f.Space.Prefix}
	if !c.fleets[f] || old != nil && old.subscriber.node == node {
		return nil
	}
	if old != nil {
		old.leave()
	}
	if c.subscribers[at] == nil {
		c.subscribers[at] = startSubscriber(c, at)
	}
	f.membership.Store(c.subscribers[at].add(f))
	return nil
}

// maintain moves instances after a Cluster's failovers and slot migrations, and ends unused subscribers.
func (c *client) maintain() {
	for tasks.Sleep(c.ctx, 2*retryBeat, nil) {
		var fleets []*Fleet
		c.mu.Lock()
		if c.link.Sharded() {
			fleets = slices.Collect(maps.Keys(c.fleets))
		}
		for at, s := range c.subscribers {
			if s.unused() {
				s.stop()
				delete(c.subscribers, at)
			}
		}
		c.mu.Unlock()
		for _, f := range fleets {
			_ = c.place(c.ctx, f) // tried again in the next round
		}
	}
}
