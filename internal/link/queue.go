package link

import (
	"runtime"
	"slices"
	"time"

	"github.com/corral/corral/internal/mono"
)

const (
	maxSmallLanes = 12
	maxLargeLanes = 4
	maxOps        = 1024 // in one round trip; also keeps a script short
	// A round trip takes no further call beyond tripBytes, and splits a call at twice that.
	tripBytes = 512 << 10

	// Near Redis one round trip at a time is cheapest: the calls behind it leave together. Further
	// away, or behind a slow round trip, waiting costs more than another connection.
	farAway = 150 * time.Microsecond
	overdue = 2 * time.Millisecond

	// A crowd is split over a few round trips, so that Redis works on one while this process works
	// on another. The next one leaves when it would carry as much as those under way, within these limits.
	smallestTrip = 8
	fullTrip     = 256
	crowdedLanes = 3

	// gatherTime is how long a round trip may let other goroutines run first, so that their calls join it.
	gatherTime = 100 * time.Microsecond
)

// queue holds ops that may share a round trip. A round trip has one timeout, and small calls must not
// wait for large ones, so a node has two queues for each timeout. The node's mu guards them.
type queue struct {
	timeout time.Duration
	large   bool

	ops      []*Op
	bytes    int  // that they are expected to move
	lanes    int  // round trips under way, or about to be
	underWay int  // ops in those round trips
	waking   bool // a worker is on its way to the queue
	shared   bool // the last round trip served several calls
	lastSent time.Duration
}

// lane is a connection that serves a queue.
type lane struct {
	queue *queue
	conn  *Conn
}

func (q *queue) busy() bool { return q.lanes > 0 || len(q.ops) > 0 }

// unserved reports whether ops wait and no round trip is under way.
func (q *queue) unserved() bool { return q.lanes == 0 && len(q.ops) > 0 }

func (n *Node) queueFor(timeout time.Duration, large bool) *queue {
	for _, q := range n.queues {
		if q.timeout == timeout && q.large == large {
			return q
		}
	}
	q := &queue{timeout: timeout, large: large}
	n.queues = append(n.queues, q)
	return q
}

// wantsLane reports whether another round trip is better than waiting for those under way.
func (n *Node) wantsLane(q *queue) bool {
	switch {
	case len(q.ops) == 0 || q.waking:
		return false
	case q.large:
		return q.lanes < maxLargeLanes
	case q.lanes == maxSmallLanes:
		return false
	}
	enough := min(max(q.underWay, smallestTrip), fullTrip/2)
	crowded := q.lanes < crowdedLanes && (len(q.ops) >= enough || q.bytes >= tripBytes)
	return q.lanes == 0 || crowded || n.fastest >= farAway || mono.Now()-q.lastSent >= overdue
}

// dispatch sends a worker to the queues that want one, the longest unserved first. A queue never
// waits for a new connection in particular: it takes whichever comes free. n.mu is held.
func (n *Node) dispatch() {
	for {
		var next *queue
		for _, q := range n.queues {
			if n.wantsLane(q) && (next == nil || q.lanes < next.lanes || q.lanes == next.lanes && q.lastSent < next.lastSent) {
				next = q
			}
		}
		if next == nil {
			return
		}
		c := n.take()
		// Large calls see to a spare connection, for the small ones that come meanwhile.
		if (c == nil || next.large && len(n.idle) == 0) && len(n.conns) < maxConns {
			n.connect()
		}
		if c == nil {
			return
		}
		next.lanes++
		next.waking = true
		n.working++
		if n.workers < n.working {
			n.workers++
			n.client.tasks.Go(n.work)
		}
		n.wake <- lane{next, c}
	}
}

// work serves the lanes that it is given. Workers stay, because go-redis needs a deep stack that is slow to grow.
func (n *Node) work() {
	t := new(trip)
	for {
		l, ok := n.awaitLane()
		if !ok {
			return
		}
		n.mu.Lock()
		n.serve(l, t)
		l.queue.lanes--
		n.working--
		n.release(l.conn)
		n.dispatch()
		n.mu.Unlock()
	}
}

func (n *Node) awaitLane() (lane, bool) {
	select {
	case l := <-n.wake:
		return l, true
	case <-n.ctx.Done():
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	select {
	case l := <-n.wake:
		return l, true
	default:
		n.workers--
		return lane{}, false
	}
}

// serve makes round trips until the queue is empty, or the connection is better given back. n.mu is held.
func (n *Node) serve(l lane, t *trip) {
	q := l.queue
	for {
		n.gather(q)
		q.waking = false
		if len(q.ops) == 0 || !n.usable(l.conn) {
			return
		}
		n.sendNext(l, t)
		if q.waking || slices.ContainsFunc(n.queues, (*queue).unserved) {
			return
		}
		q.waking = true
	}
}

// gather lets the goroutines that are ready run first, for as long as their calls keep coming. A round trip costs
// as much CPU as dozens of ops, and on a distant node a burst's first few callers would take all lanes. n.mu is held.
func (n *Node) gather(q *queue) {
	if !q.shared && n.fastest < farAway {
		return
	}
	until := mono.Now() + gatherTime
	for queued := -1; len(q.ops) > queued && len(q.ops) < fullTrip && mono.Now() < until; {
		queued = len(q.ops)
		n.mu.Unlock()
		runtime.Gosched()
		n.mu.Lock()
	}
}

// sendNext makes one round trip with the head of the queue. n.mu is held before and after, but not during.
func (n *Node) sendNext(l lane, t *trip) {
	start := mono.Now()
	n.expireIfPaused(start)
	if l.conn.expired {
		return
	}
	l.queue.moveTo(t)
	l.queue.lastSent = start
	t.begin(l, start)
	n.dispatch()

	n.mu.Unlock()
	err := t.exchange(l.conn, start)
	n.mu.Lock()
	l.conn.trip = nil
	l.queue.underWay -= len(t.ops)
	if err != nil {
		n.failed(l.conn, t, err)
	} else {
		n.answered(mono.Now() - start)
		n.mu.Unlock()
		t.deliver(l.conn)
		n.mu.Lock()
	}
	t.end()
}

// moveTo gives t as many ops as suit one round trip.
func (q *queue) moveTo(t *trip) {
	count, bytes, calls, share := 0, 0, 0, max(fullTrip, len(q.ops)/crowdedLanes)
	var previous *call
	for _, op := range q.ops {
		full := count >= share || bytes >= tripBytes
		if full && op.call != previous || count == maxOps || bytes >= 2*tripBytes {
			break
		}
		if op.call != previous {
			previous = op.call
			calls++
		}
		count, bytes = count+1, bytes+int(op.size)
	}
	t.ops = append(t.ops[:0], q.ops[:count]...)
	q.ops, q.bytes = slices.Delete(q.ops, 0, count), q.bytes-bytes
	q.underWay, q.shared = q.underWay+count, calls > 1
}

// answered needs n.mu held.
func (n *Node) answered(took time.Duration) {
	n.lastTook, n.breaks = took, 0
	if n.fastest == 0 || took < n.fastest {
		n.fastest = took
		n.client.distant.Store(took >= farAway)
	}
}
