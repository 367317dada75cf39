package link

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	// maxConns bounds the connections opened for throughput. Twice as many may be open while a node
	// is silent, since the only way to find that it is back can be a new one.
	maxConns = maxSmallLanes + maxLargeLanes
	// An attempt to connect gets company after overlapAfter, but goes on: it may only be slow.
	overlapAfter = 700 * time.Millisecond
	maxOpening   = int(setupLimit/overlapAfter) + 2

	minPause        = 50 * time.Millisecond
	maxPause        = 200 * time.Millisecond
	maxRefusedPause = time.Second
)

// pool is a node's connections. The node's mu guards it.
type pool struct {
	conns   []*Conn // those that have passed the check, oldest first
	idle    []*Conn // those of conns that no lane has
	opening []*Conn // logging in or being checked

	lastAttempt, retryAt, pause time.Duration

	checking sync.Mutex // one check at a time; taken before the node's mu
	server   server
}

// server is the process that a node's connections lead to.
type server struct {
	id, promotion string
	demoted       bool
	since         time.Duration // when the first connection to it was dialled
}

// ServerID returns that of the last connection to pass the check, or "" before the first.
func (n *Node) ServerID() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.server.id
}

// take returns an idle connection, or nil. n.mu is held.
func (n *Node) take() *Conn {
	for len(n.idle) > 0 {
		c := n.idle[len(n.idle)-1]
		n.idle = n.idle[:len(n.idle)-1]
		if n.usable(c) {
			return c
		}
		n.release(c)
	}
	return nil
}

func (n *Node) usable(c *Conn) bool {
	return !c.expired && c.ctx.Err() == nil && c.rechecks == n.client.rechecks.Load()
}

// release takes back a connection that is not idle. n.mu is held.
func (n *Node) release(c *Conn) {
	if n.usable(c) {
		n.idle = append(n.idle, c)
		return
	}
	n.conns = without(n.conns, c)
	if c.expired || c.ctx.Err() != nil {
		c.close(errExpired)
		return
	}
	c.awaited = true
	n.setUp(c, func() error { return n.check(c) })
}

func without(conns []*Conn, c *Conn) []*Conn {
	return slices.DeleteFunc(conns, func(other *Conn) bool { return other == c })
}

// expire closes the connections that match, each as soon as it is idle. n.mu is held.
func (n *Node) expire(match func(*Conn) bool) {
	for _, c := range n.conns {
		c.expired = c.expired || match(c)
	}
	idle := n.idle
	n.idle = nil
	for _, c := range idle {
		n.release(c)
	}
}

// abortAll closes every connection at once. n.mu is held.
func (n *Node) abortAll(cause error) {
	for _, c := range n.conns {
		c.close(cause)
	}
	n.conns, n.idle = nil, nil
}

// connect opens a connection in the background, unless it is too soon. n.mu is held.
func (n *Node) connect() {
	if n.mayConnect() {
		n.open(nil)
	}
}

func (n *Node) mayConnect() bool {
	now := mono.Now()
	tooSoon := now < n.retryAt || len(n.opening) > 0 && now-n.lastAttempt < overlapAfter
	return !tooSoon && len(n.opening) < maxOpening && len(n.conns) < 2*maxConns && n.ended() == nil
}

// Redial opens a connection to wherever the node's address leads now, and returns when it has
// passed the check.
func (n *Node) Redial(ctx context.Context) error {
	if err := n.ended(); err != nil {
		return err
	}
	n.mu.Lock()
	result := n.redial()
	n.mu.Unlock()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// redial opens a connection that takes the place of the oldest. n.mu is held.
func (n *Node) redial() <-chan error {
	if len(n.conns) == 0 {
		return n.open(nil)
	}
	return n.open(n.conns[0])
}

func (n *Node) open(replaces *Conn) <-chan error {
	n.lastAttempt = mono.Now()
	c := newConn(n)
	c.replaces = replaces
	// Later attempts do not count, or a proxy that answers logins without its Redis would seem alive.
	c.awaited = len(n.conns) == 0 && len(n.opening) == 0
	key := n.key
	return n.setUp(c, func() error {
		if err := c.logIn(key); err != nil {
			return err
		}
		return n.check(c)
	})
}

// setUp runs steps, which make c one of the node's connections, in the background. n.mu is held.
func (n *Node) setUp(c *Conn, steps func() error) <-chan error {
	n.opening = append(n.opening, c)
	n.startInspecting()
	result := make(chan error, 1)
	n.client.tasks.Go(func() {
		tasks.Finally(steps, func(err error) { // they run user code
			if err != nil {
				c.close(err)
				n.mu.Lock()
				n.opening = without(n.opening, c)
				n.connectFailed(err)
				n.mu.Unlock()
			}
			result <- err
		})
	})
	return result
}

// check finds out whether c leads to the known server, runs the client's check, and puts c to use.
func (n *Node) check(c *Conn) error {
	n.checking.Lock()
	defer n.checking.Unlock()
	if err := n.compare(c); err != nil {
		return err
	}
	rechecks := n.client.rechecks.Load()
	var err error
	if check := n.client.onConnect.Load(); check != nil {
		err = (*check)(c.ctx, c)
	}
	if cause := context.Cause(c.ctx); cause != nil {
		return cause
	}
	if err != nil {
		return err
	}
	if err := c.identify(); err != nil {
		return err
	}
	c.addNewHooks()
	n.admit(c, rechecks)
	return nil
}

// compare sets c.changed. If the server is another, the connections to the former one are closed.
func (n *Node) compare(c *Conn) error {
	n.mu.Lock()
	known := n.server
	n.mu.Unlock()
	sameProcess := c.Reaches(known.id)
	if cause := context.Cause(c.ctx); cause != nil {
		return cause
	}
	c.changed = !sameProcess || known.demoted || c.PromotedSince(known.promotion)
	if !c.changed {
		return nil
	}
	if c.dialed < known.since {
		return errReplaced // a slow login to the former server
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.abortAll(errReplaced)
	n.server.since = c.dialed
	c.awaited = true
	return nil
}

func (n *Node) admit(c *Conn, rechecks uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if c.changed {
		n.server = server{id: c.serverID, promotion: c.Promotion(), since: c.dialed}
	}
	// Connections that were idle during an outage may have died unnoticed.
	wasDown := n.down()
	n.expire(func(other *Conn) bool { return other == c.replaces || wasDown && other.trip == nil })
	c.replaces = nil
	n.noteLogin(c)
	c.rechecks, c.lastUsed = rechecks, mono.Now()
	n.opening, n.conns = without(n.opening, c), append(n.conns, c)
	n.pause, n.retryAt = 0, 0
	n.recovered()
	n.release(c)
	n.dispatch()
}

// nextPause returns how long to wait after a failure to connect. A refusal is not likely to end soon.
func nextPause(last time.Duration, cause error) time.Duration {
	limit := maxPause
	if isA[redis.Error](cause) || !serversFault(cause) && !errors.Is(cause, errNoLayout) {
		limit = maxRefusedPause
	}
	return min(max(2*last, minPause), limit)
}

// addNewHooks gives the open connections the hooks that the user has added since they were opened.
func (n *Node) addNewHooks() {
	n.mu.Lock()
	conns := slices.Clone(n.conns)
	n.mu.Unlock()
	for _, c := range conns {
		c.addNewHooks()
	}
}
