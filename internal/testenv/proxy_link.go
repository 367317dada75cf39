package testenv

import (
	"bytes"
	"net"
	"regexp"
	"sync"
	"time"
)

// link is one proxied connection.
type link struct {
	proxy          *FaultProxy
	client, server *net.TCPConn
	closed         chan struct{}

	// Guarded by the proxy's mu.
	subscriber, lostReplies bool
}

// chunk is bytes in transit. One without data is the end of the stream.
type chunk struct {
	data []byte
	due  time.Time
}

// run relays until both directions have ended.
func (l *link) run() {
	var relays sync.WaitGroup
	for src, dst := range map[*net.TCPConn]*net.TCPConn{l.client: l.server, l.server: l.client} {
		transit := make(chan chunk, 1024)
		relays.Go(func() { l.receive(src, transit) })
		relays.Go(func() { l.deliver(dst, transit) })
	}
	relays.Wait()
}

// close may be called repeatedly. The caller holds the proxy's mu.
func (l *link) close() {
	if l.open() {
		delete(l.proxy.links, l)
		close(l.closed)
		l.client.Close()
		l.server.Close()
	}
}

func (l *link) open() bool {
	_, ok := l.proxy.links[l]
	return ok
}

func (l *link) receive(src *net.TCPConn, transit chan<- chunk) {
	defer close(transit)
	var watch subscribeWatch
	buf := make([]byte, 32<<10)
	for {
		n, err := src.Read(buf)
		subscribed := src == l.client && watch.sees(buf[:n])

		l.proxy.mu.Lock()
		l.subscriber = l.subscriber || subscribed
		if l.subscriber && l.proxy.faults.cutSubscribers {
			l.close()
			l.proxy.changed.Broadcast()
		}
		due := time.Now().Add(l.proxy.faults.delay)
		l.proxy.mu.Unlock()

		transit <- chunk{bytes.Clone(buf[:n]), due}
		if err != nil {
			return
		}
	}
}

// deliver carries on after a failed write: requests in transit the other way must still arrive.
func (l *link) deliver(dst *net.TCPConn, transit <-chan chunk) {
	for c := range transit {
		reply := dst == l.client
		l.sleepUntil(c.due)
		l.sleepUntil(l.reserve(reply, len(c.data)))
		switch pass := l.admit(reply); {
		case len(c.data) == 0:
			_ = dst.CloseWrite()
		case pass:
			_, _ = dst.Write(c.data)
		}
	}
}

func (l *link) sleepUntil(due time.Time) {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-l.closed:
		}
	}
}

// wire is one direction of a network of limited bandwidth.
type wire struct {
	bitsPerSecond int // zero for no limit
	busyUntil     time.Time
}

// reserve books the wire for size bytes, and returns when they will have crossed it.
func (l *link) reserve(reply bool, size int) time.Time {
	// Sleeps overshoot. Without making up for that, a fast wire would be far slower than was asked.
	const catchUp = 5 * time.Millisecond
	l.proxy.mu.Lock()
	defer l.proxy.mu.Unlock()
	w := &l.proxy.faults.requests
	if reply {
		w = &l.proxy.faults.replies
	}
	if w.bitsPerSecond == 0 || !l.open() {
		return time.Time{}
	}
	if earliest := time.Now().Add(-catchUp); w.busyUntil.Before(earliest) {
		w.busyUntil = earliest
	}
	w.busyUntil = w.busyUntil.Add(time.Duration(8*size) * time.Second / time.Duration(w.bitsPerSecond))
	return w.busyUntil
}

// admit waits while the link is held, then reports whether the next chunk gets through.
func (l *link) admit(reply bool) bool {
	p := l.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	for l.open() && (p.faults.hold || p.faults.holdSubscribers && l.subscriber) {
		p.changed.Wait()
	}
	if reply && p.faults.dropReplies {
		l.lostReplies = true
		return false
	}
	return l.open()
}

var subscribeCommand = regexp.MustCompile(`(?i)\*\d+\r\n\$\d+\r\n[ps]?subscribe\r\n`)

// subscribeWatch finds a SUBSCRIBE command in a client's stream, also when two reads split it.
type subscribeWatch struct{ window []byte }

func (w *subscribeWatch) sees(data []byte) bool {
	const overlap = 32
	w.window = append(append(w.window[:0], w.window[max(0, len(w.window)-overlap):]...), data...)
	// The regular expression alone would slow the proxy down.
	likely := bytes.Contains(w.window, []byte("subscribe")) || bytes.Contains(w.window, []byte("SUBSCRIBE"))
	return likely && subscribeCommand.Match(w.window)
}
