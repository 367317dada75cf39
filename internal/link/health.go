package link

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	// inspectInterval is how often a node that has work is inspected, at the least.
	inspectInterval = 10 * time.Millisecond
	// A round trip gets one more timeout for every slowestRate bytes that it moves.
	slowestRate = 16 << 10
	// baseTimeouts is how many timeouts a round trip may last in all, whatever it waits for.
	baseTimeouts = 4
	// maxBreaks is how many new connections in a row may break before the node counts as down.
	maxBreaks = 3
)

// health is a node's breaker. It is open for a link once the node has kept that link waiting for its
// timeout, so each link pays one timeout at most, and none pays for another's impatience.
type health struct {
	addr    string
	silence time.Duration // how long the node has been waited for without a byte arriving
	setup   time.Duration // how long this process has kept the node without a connection
	failure error         // why the node has no connection
}

// down reports whether the server is to blame for the breaker being open.
func (h health) down(timeout time.Duration) bool {
	return h.silence >= timeout || h.failure != nil && serversFault(h.failure)
}

// refusal returns why the breaker is open, or nil.
func (h *health) refusal(timeout time.Duration) error {
	switch {
	case h.failure != nil:
		return h.explain(h.failure)
	case h.silence >= timeout:
		return h.explain(errSilent)
	case h.setup >= timeout:
		return h.explain(errNotReady)
	}
	return nil
}

func (h *health) explain(cause error) error {
	if serversFault(cause) {
		return unserved{fmt.Errorf("no answer from Redis at %s: %w", h.addr, cause)}
	}
	return unserved{fmt.Errorf("a request to Redis at %s was given up: %w", h.addr, cause)}
}

func (n *Node) currentHealth() health {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.health
}

// down reports whether the node is down for any link. n.mu is held.
func (n *Node) down() bool { return n.health.down(n.client.shortestTimeout()) }

// recovered closes the breaker. n.mu is held.
func (n *Node) recovered() {
	if n.down() {
		tasks.Signal(n.client.healthChanged)
	}
	n.health = health{addr: n.health.addr}
}

// connectFailed opens the breaker, unless other connections are left. n.mu is held.
func (n *Node) connectFailed(cause error) {
	if errors.Is(cause, errReplaced) || errors.Is(cause, errSilent) { // silence is for inspections to judge
		return
	}
	n.pause = nextPause(n.pause, cause)
	n.retryAt = mono.Now() + n.pause
	n.reloadLayout() // a replica may have taken over
	if len(n.conns) == 0 {
		n.health = health{addr: n.health.addr, failure: cause}
		n.failQueued()
		n.startInspecting()
		tasks.Signal(n.client.healthChanged)
	}
}

// broke takes note of a connection that the network or the server has closed. n.mu is held.
func (n *Node) broke(c *Conn, cause error) {
	n.expire(func(other *Conn) bool { return other.trip == nil }) // each would fail in its turn
	if c.dialed < n.lastBreak {
		return
	}
	n.lastBreak = mono.Now()
	n.breaks++
	if n.breaks >= maxBreaks {
		n.abortAll(cause)
		n.connectFailed(cause)
	}
}

// inspector is the state of a node's inspections. The node's mu guards it.
type inspector struct {
	timer     *time.Timer
	running   bool
	inspected time.Duration
}

// startInspecting needs n.mu held.
func (n *Node) startInspecting() {
	if !n.inspector.running {
		n.inspector.running, n.inspector.inspected = true, mono.Now()
		n.inspector.timer.Reset(n.inspectionInterval())
	}
}

func (n *Node) inspectionInterval() time.Duration {
	return min(max(n.client.shortestTimeout()/16, time.Millisecond), inspectInterval)
}

// inspect enforces every time limit, so that a round trip needs no timer. Time counts only as far as
// inspections witness it: a process that is paused or short of CPU must not blame Redis.
func (n *Node) inspect() {
	runtime.Gosched() // a goroutine whose reply has come goes first
	n.mu.Lock()
	defer n.mu.Unlock()
	now := mono.Now()
	step := min(now-n.inspector.inspected, 2*n.inspectionInterval())
	n.inspector.running = false

	n.measure(step, now)
	for _, c := range n.conns {
		if c.trip != nil {
			n.judge(c, c.trip)
		}
	}
	n.failQueued()
	if n.down() {
		tasks.Signal(n.client.healthChanged)
	}
	troubled := n.health.refusal(n.client.shortestTimeout()) != nil
	if troubled {
		n.connect()
	}
	n.dispatch()
	if (troubled || len(n.opening) > 0 || n.busy()) && n.ended() == nil {
		n.startInspecting()
	}
}

// measure adds step to the waits of the node and of its round trips, or ends them.
func (n *Node) measure(step, now time.Duration) {
	wasDown := n.down()
	var moved, waiting bool
	for _, c := range n.conns {
		arrived, blocked := c.progress()
		moved, waiting = moved || arrived, waiting || blocked
		if t := c.trip; t != nil {
			t.measure(min(step, now-c.lastUsed), c.seen-t.receivedBefore, blocked)
		}
	}
	if moved {
		n.recovered()
		return
	}
	if len(n.conns) == 0 {
		for _, c := range n.opening {
			arrived, blocked := c.progress()
			moved, waiting = moved || arrived && c.awaited, waiting || blocked
		}
		if !waiting {
			n.health.setup += step
		}
	}
	switch {
	case wasDown && n.health.silence > 0:
		n.health.silence += step
	case moved || !n.busy() && len(n.opening) == 0:
		n.health.silence = 0
	case waiting:
		n.health.silence += step
	}
}

// progress reports whether bytes have arrived since it was last called, and whether c waits for more.
func (c *Conn) progress() (arrived, waiting bool) {
	seen := c.seen
	c.seen = c.socket.received.Load()
	return c.seen != seen, c.socket.waiting.Load()
}

func (t *trip) measure(step time.Duration, received int64, waiting bool) {
	t.age += step
	if received > t.received {
		t.received, t.silence = received, 0
	} else if waiting {
		t.silence += step
	}
}

// judge ends a round trip that is not worth waiting for.
func (n *Node) judge(c *Conn, t *trip) {
	timeout := t.queue.timeout
	sent := c.socket.sent.Load() - t.sentBefore
	// Buffers on the way hide how far a large request has come. It gets time for its size, as long
	// as the node answers something else.
	uploading := sent >= slowestRate
	switch {
	case isClosed(t.cancelled):
		c.close(errAbandoned)
	case n.health.silence >= timeout:
		c.close(errSilent)
	case int64(t.silence/timeout) > sent/slowestRate:
		if n.health.silence >= timeout/2 { // otherwise others get through, and this one was unlucky
			n.health.silence = timeout
		}
		c.close(errSilent)
	case int64(t.age/timeout) >= baseTimeouts+(sent+t.received)/slowestRate:
		c.close(errTooSlow)
	case uploading && n.health.silence >= timeout/4:
		n.askStatus()
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// failQueued fails the ops for which the breaker is open. n.mu is held.
func (n *Node) failQueued() {
	for _, q := range n.queues {
		if len(q.ops) == 0 {
			continue
		}
		if err := n.refusal(q.timeout); err != nil {
			finishAll(q.ops, err)
			q.ops, q.bytes = slices.Delete(q.ops, 0, len(q.ops)), 0
		}
	}
}
