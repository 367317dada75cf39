package testenv

import (
	"net"
	"sync"
	"testing"
	"time"
)

// FaultProxy is a TCP proxy that misbehaves on request. Faults add up, and last until Restore.
type FaultProxy struct {
	// Addr is the host:port to connect to in place of the server's.
	Addr string

	tb      testing.TB
	workers sync.WaitGroup

	mu       sync.Mutex
	changed  *sync.Cond   // signals new faults and closed links
	listener net.Listener // nil while cut
	target   string
	links    map[*link]struct{}
	accepted int
	faults   faults
	stopped  bool
}

type faults struct {
	hold, holdSubscribers bool
	cutSubscribers        bool
	dropReplies           bool
	delay                 time.Duration
	requests, replies     wire
}

// Proxy starts a proxy to addr, with no faults.
func Proxy(tb testing.TB, addr string) *FaultProxy {
	tb.Helper()
	p := &FaultProxy{Addr: net.JoinHostPort(host, FreePort(tb)), tb: tb, target: addr, links: map[*link]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	tb.Cleanup(func() {
		p.change(func() { p.stopped = true })
		p.Cut()
		p.workers.Wait()
	})
	p.Restore()
	return p
}

// Cut closes every connection and refuses new ones.
func (p *FaultProxy) Cut() {
	p.change(func() {
		if p.listener != nil {
			p.listener.Close()
			p.listener = nil
		}
		p.closeLinks(func(*link) bool { return true })
	})
}

// CutSubscribers closes every connection that has sent SUBSCRIBE, and any that sends it later.
func (p *FaultProxy) CutSubscribers() {
	p.change(func() {
		p.faults.cutSubscribers = true
		p.closeLinks(func(l *link) bool { return l.subscriber })
	})
}

// Blackhole accepts connections and holds all bytes, both ways. Restore delivers them, even those of a
// client that has given up.
func (p *FaultProxy) Blackhole() { p.change(func() { p.faults.hold = true }) }

// BlackholeSubscribers is Blackhole for the connections that have sent SUBSCRIBE, or send it later.
func (p *FaultProxy) BlackholeSubscribers() { p.change(func() { p.faults.holdSubscribers = true }) }

// DropReplies delivers requests and loses replies. Restore closes the connections that lost any.
// A new go-redis connection waits for the reply to its greeting, so only open ones get a command through.
func (p *FaultProxy) DropReplies() { p.change(func() { p.faults.dropReplies = true }) }

// Delay adds d to the travel time in each direction, without limiting throughput.
func (p *FaultProxy) Delay(d time.Duration) { p.change(func() { p.faults.delay = d }) }

// Bandwidth limits each direction to bitsPerSecond, which the connections share in turns.
func (p *FaultProxy) Bandwidth(bitsPerSecond int) {
	p.change(func() {
		p.faults.requests = wire{bitsPerSecond: bitsPerSecond}
		p.faults.replies = wire{bitsPerSecond: bitsPerSecond}
	})
}

// MoveTo sends new connections to addr and leaves the open ones where they are, as a change in DNS
// or in a load balancer does. Restore does not undo it.
func (p *FaultProxy) MoveTo(addr string) { p.change(func() { p.target = addr }) }

// Accepted returns how many connections clients have made so far.
func (p *FaultProxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// Restore ends every fault.
func (p *FaultProxy) Restore() {
	p.change(func() {
		p.faults = faults{}
		p.closeLinks(func(l *link) bool { return l.lostReplies })
		if p.listener != nil || p.stopped {
			return
		}
		// A process being forked can keep the closed listener alive for a moment.
		report(p.tb, await("the proxy's port", func() error {
			listener, err := net.Listen("tcp", p.Addr)
			if err == nil {
				p.listener = listener
				p.workers.Go(func() { p.accept(listener) })
			}
			return err
		}))
	})
}

func (p *FaultProxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

// closeLinks closes the links that match. The caller holds mu.
func (p *FaultProxy) closeLinks(match func(*link) bool) {
	for l := range p.links {
		if match(l) {
			l.close()
		}
	}
}

func (p *FaultProxy) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		p.workers.Go(func() { p.serve(listener, client) })
	}
}

func (p *FaultProxy) serve(listener net.Listener, client net.Conn) {
	p.mu.Lock()
	p.accepted++
	target := p.target
	p.mu.Unlock()
	server, err := net.DialTimeout("tcp", target, patience)
	if err != nil {
		client.Close()
		return
	}
	l := &link{proxy: p, client: client.(*net.TCPConn), server: server.(*net.TCPConn), closed: make(chan struct{})}
	p.change(func() {
		p.links[l] = struct{}{}
		if p.listener != listener { // cut while we were dialing
			l.close()
		}
	})
	l.run()
	p.change(l.close)
}
