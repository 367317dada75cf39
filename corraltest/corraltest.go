// Package corraltest provides an embedded Redis for unit tests and local runs.
//
//	rdb := corraltest.New(t)
//	users, err := corral.New(rdb, "user", repo.UserByID)
//
// The server is miniredis. It runs scripts and pub/sub, and here its keys expire in real time. It is
// much slower than Redis, so do not time anything against it.
package corraltest

import (
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// expiryTick is the resolution of TTLs. Every tick visits every key that has one.
const expiryTick = 5 * time.Millisecond

// Redis is a client together with the embedded server it talks to. It is a [redis.UniversalClient].
type Redis struct {
	*redis.Client

	server   *miniredis.Miniredis
	listener net.Listener
	closing  chan struct{}
	workers  sync.WaitGroup
	once     sync.Once

	mu     sync.Mutex
	outage bool
	conns  map[net.Conn]struct{}
}

// TB is the part of testing.TB that [New] uses.
type TB interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// New starts an empty Redis that is closed when the test ends.
func New(tb TB) *Redis {
	tb.Helper()
	r, err := Start()
	if err != nil {
		tb.Fatalf("%v", err)
	}
	tb.Cleanup(func() { r.Close() })
	return r
}

// Start starts an empty Redis on a free loopback port. The caller must Close it.
func Start() (*Redis, error) {
	// The listener is ours, not miniredis's, so that the port stays taken through an outage.
	// Dial is the way to start miniredis without one.
	server := miniredis.NewMiniRedis()
	pipe, err := server.Dial()
	if err != nil {
		return nil, fmt.Errorf("corraltest: %w", err)
	}
	pipe.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		server.Close()
		return nil, fmt.Errorf("corraltest: %w", err)
	}
	r := &Redis{
		Client:   redis.NewClient(&redis.Options{Addr: listener.Addr().String()}),
		server:   server,
		listener: listener,
		closing:  make(chan struct{}),
		conns:    map[net.Conn]struct{}{},
	}
	r.workers.Go(r.accept)
	r.workers.Go(r.expire)
	return r, nil
}

// Addr returns the server's host:port, for further clients. An outage does not change it.
func (r *Redis) Addr() string { return r.listener.Addr().String() }

// SetOutage starts or ends an outage. During one, every connection is cut, subscribers' included, and
// new ones are closed at once. The data is kept, and goes on expiring.
func (r *Redis) SetOutage(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outage = down
	if down {
		for conn := range r.conns {
			conn.Close()
		}
	}
}

// Close closes the client and stops the server. Further calls do nothing.
func (r *Redis) Close() (err error) {
	r.once.Do(func() {
		err = r.Client.Close()
		close(r.closing)
		r.listener.Close()
		r.workers.Wait()
		r.server.Close()
	})
	return err
}

func (r *Redis) accept() {
	for {
		conn, err := r.listener.Accept()
		if err != nil {
			return
		}
		r.mu.Lock()
		if r.outage {
			conn.Close()
		} else {
			r.conns[conn] = struct{}{}
			r.server.Server().ServeConn(servedConn{conn, r})
		}
		r.mu.Unlock()
	}
}

// expire moves miniredis's clock, which otherwise stands still.
func (r *Redis) expire() {
	timer := time.NewTimer(expiryTick)
	defer timer.Stop()
	for last := time.Now(); ; {
		select {
		case <-r.closing:
			return
		case <-timer.C:
		}
		now := time.Now()
		r.server.FastForward(now.Sub(last))
		last = now
		// A pass holds the server's lock: with many keys, leave most of the time to commands.
		timer.Reset(max(expiryTick, 4*time.Since(now)))
	}
}

// servedConn leaves the set of open connections when the server is done with it.
type servedConn struct {
	net.Conn
	owner *Redis
}

func (c servedConn) Close() error {
	c.owner.mu.Lock()
	delete(c.owner.conns, c.Conn)
	c.owner.mu.Unlock()
	return c.Conn.Close()
}
