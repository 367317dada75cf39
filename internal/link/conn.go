package link

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

// setupLimit is the time allowed for a login, and for each round trip of a check. Callers wait only
// for their own timeout.
const setupLimit = 10 * time.Second

// Conn is one connection. It leads to one server process, and is never dialled again.
type Conn struct {
	node   *Node
	ctx    context.Context
	close  context.CancelCauseFunc // interrupts whatever the connection does, and never blocks
	dialed time.Duration
	socket socket
	client *redis.Client // speaks the protocol on socket
	identity

	hooksMu sync.Mutex
	hooks   int // how many of the user's the client has

	// Guarded by the node's mu.
	trip     *trip // the one under way
	replaces *Conn // to be closed when this one is ready
	lastUsed time.Duration
	rechecks uint64 // the client's, when the connection was last checked
	expired  bool   // to be closed as soon as it is idle
	awaited  bool   // while it is set up, what arrives on it counts as the node's progress
	seen     int64  // bytes received by the last inspection
}

func newConn(n *Node) *Conn {
	c := &Conn{node: n, dialed: mono.Now()}
	c.ctx, c.close = context.WithCancelCause(n.ctx)
	c.socket.onFailure = c.close
	return c
}

// Node returns the node that the connection belongs to.
func (c *Conn) Node() *Node { return c.node }

// Run sends ops on this connection in one round trip. It follows no redirect and repeats nothing.
// It is for the check that Client.OnConnect sets.
func (c *Conn) Run(ops []Op) {
	if len(ops) == 0 {
		return
	}
	t := new(trip)
	for i := range ops {
		ops[i].sendSource = true
		t.ops = append(t.ops, &ops[i])
	}
	t.compose(c.ctx, mergeNone)
	defer c.limitSetup().Stop()
	if err := c.exchange(t.cmds); err != nil {
		failOps(ops, unserved{err})
		return
	}
	for i, op := range t.ops {
		op.Err, op.Server = op.take(t.cmds[t.replies[i].cmd], t.replies[i].index), c.serverID
	}
}

func (c *Conn) limitSetup() *time.Timer {
	return time.AfterFunc(setupLimit, func() { c.close(errSilent) })
}

// dial opens the socket. go-redis logs in before the first command.
func (c *Conn) dial() error {
	e := c.node.endpoint
	c.socket.waiting.Store(true)
	raw, err := e.dial(c.ctx)
	c.socket.waiting.Store(false)
	if err != nil {
		return cmp.Or[error](context.Cause(c.ctx), brokenError{err})
	}
	c.socket.Conn = raw
	_, c.encrypted = raw.(*tls.Conn)

	var taken atomic.Bool
	options := connectionOptions(e.options)
	options.Dialer = func(context.Context, string, string) (net.Conn, error) {
		if taken.Swap(true) {
			return nil, net.ErrClosed
		}
		return &c.socket, nil
	}
	c.client = redis.NewClient(options)
	running := &c.node.client.tasks
	running.Enter()
	context.AfterFunc(c.ctx, func() {
		defer running.Leave()
		_ = raw.Close()
		_ = c.client.Close()
	})
	c.addNewHooks()
	return nil
}

// addNewHooks catches up with the user's client, whose list of hooks only grows.
func (c *Conn) addNewHooks() {
	c.hooksMu.Lock()
	defer c.hooksMu.Unlock()
	for _, hook := range hooksOf(c.node.endpoint.user)[c.hooks:] {
		c.client.AddHook(commandHook{hook})
		c.hooks++
	}
}

// exchange sends cmds and returns an error if Redis did not answer all of them.
func (c *Conn) exchange(cmds []redis.Cmder) error {
	err := tasks.Protect(func() error { return c.send(cmds) }) // the hooks are user code
	if err == nil {
		return nil
	}
	if cause := context.Cause(c.ctx); cause != nil && !errors.Is(cause, errDiscarded) {
		return cause // it says more than the "closed connection" that follows from it
	}
	return err
}

func (c *Conn) send(cmds []redis.Cmder) (err error) {
	if len(cmds) == 1 {
		err = c.client.Process(c.ctx, cmds[0])
	} else {
		pipe := c.client.Pipeline()
		_ = pipe.BatchProcess(c.ctx, cmds...) // only queues
		_, err = pipe.Exec(c.ctx)
	}
	if err == nil || !Refused(err) {
		return err
	}
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil && !Refused(err) {
			return err
		}
	}
	return nil
}

// socket shows whether a connection waits for the network, and how many bytes it has moved.
type socket struct {
	net.Conn
	waiting        atomic.Bool
	sent, received atomic.Int64
	onFailure      func(error)
}

func (s *socket) Read(p []byte) (int, error) {
	s.waiting.Store(true)
	n, err := s.Conn.Read(p)
	s.received.Add(int64(n))
	return n, s.finish(err)
}

func (s *socket) Write(p []byte) (int, error) {
	s.sent.Add(int64(len(p)))
	s.waiting.Store(true)
	n, err := s.Conn.Write(p)
	return n, s.finish(err)
}

func (s *socket) finish(err error) error {
	s.waiting.Store(false)
	if err != nil {
		s.onFailure(brokenError{err})
	}
	return err
}

// Close is called by go-redis, after a reply that it cannot read or that tells of a demotion.
func (s *socket) Close() error {
	s.onFailure(errDiscarded)
	return nil
}

// SetDeadline does nothing: go-redis clears it before each command, and the node keeps the time.
func (*socket) SetDeadline(time.Time) error { return nil }
