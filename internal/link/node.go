package link

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/mono"
)

const (
	maxLanes  = 12
	maxQueued = 1 << 18
	maxOps    = 1024 // in one round trip; also keeps a script short
	// A round trip takes no further call beyond tripBytes, and splits a call beyond maxTripBytes, so
	// that large values do not look like a stall.
	tripBytes    = 512 << 10
	maxTripBytes = 8 << 20
	firstGuess   = 16 << 10

	// Near Redis one round trip at a time is cheapest: the calls behind it leave together. Further
	// away, or behind a slow round trip, waiting costs more than another connection.
	farAway = 150 * time.Microsecond
	overdue = 2 * time.Millisecond

	// A crowd is split over a few round trips, so that Redis works on one while this process works
	// on another.
	fullTrip     = 128
	crowdedLanes = 3

	// briefTrip is the longest that a caller's cancellation goes unseen.
	briefTrip = 10 * time.Millisecond
)

// Node is the queue and the breaker for one Redis primary.
type Node struct {
	link   *Link
	raw    *redis.Client // nil for the detour
	client redis.UniversalClient
	brief  *redis.Client // the same, with briefTrip for a timeout
	addr   string
	ctx    context.Context
	retire context.CancelFunc
	wake   chan struct{}

	readCommand string
	oneKey      atomic.Bool  // commands and scripts may name one key only
	replySize   atomic.Int64 // running mean of a read's reply
	health

	mu       sync.Mutex
	queue    []*Op
	lanes    int // round trips under way, or about to be
	workers  int
	waking   bool // a worker is on its way to the queue
	lastSent time.Duration
}

func newNode(l *Link, client *redis.Client) *Node {
	n := &Node{link: l, raw: client, readCommand: "get", wake: make(chan struct{}, maxLanes)}
	n.ctx, n.retire = context.WithCancel(l.ctx)
	if client == nil {
		n.client, n.addr = l.cluster, "cluster redirects"
	} else {
		n.client, n.addr = client.WithTimeout(l.timeout), client.Options().Addr
		n.brief = client.WithTimeout(briefTrip)
	}
	if l.cluster != nil {
		n.oneKey.Store(true)
		if l.cluster.Options().ReadOnly {
			// GETEX counts as a write, so no replica answers it, not even a primary just demoted.
			n.readCommand = "getex"
		}
	}
	n.replySize.Store(firstGuess)
	n.lastTook.Store(int64(briefTrip))
	return n
}

// Client returns the user's client for this node.
func (n *Node) Client() *redis.Client { return n.raw }

// push queues ops. If nothing is ahead of them and the caller can stay, it makes their round trip.
func (n *Node) push(ops []Op, caller stay) {
	n.mu.Lock()
	if err := n.refusal(); err != nil {
		n.mu.Unlock()
		for i := range ops {
			ops[i].finish(err)
		}
		return
	}
	idle := n.lanes == 0
	for i := range ops {
		n.queue = append(n.queue, &ops[i])
	}
	// A brief trip that times out costs its connection, so it is only for a node that answers well within that.
	if caller == stayBrief && (n.lastTook.Load() > int64(briefTrip/4) || n.link.timeout <= briefTrip) {
		caller = stayNot
	}
	if idle && caller != stayNot {
		n.lanes++
		t := trips.Get().(*trip)
		t.brief = caller == stayBrief
		n.sendNext(t)
		trips.Put(t)
		n.lanes--
	}
	n.openLane()
	n.mu.Unlock()
}

// requeue puts ops at the head of the queue.
func (n *Node) requeue(ops []*Op) {
	n.mu.Lock()
	err := n.refusal()
	if err == nil {
		n.queue = slices.Insert(n.queue, 0, ops...)
		n.openLane()
	}
	n.mu.Unlock()
	if err != nil {
		finishAll(ops, err)
	}
}

func finishAll(ops []*Op, err error) {
	for _, op := range ops {
		op.finish(err)
	}
}

func (n *Node) refusal() error {
	if down := n.down.Load(); down != nil {
		return *down
	}
	if n.ctx.Err() != nil {
		return ErrClosed
	}
	if len(n.queue) > maxQueued {
		return errBacklog
	}
	return nil
}

// openLane sends a worker to the queue if that is better than waiting. n.mu is held.
func (n *Node) openLane() {
	if len(n.queue) == 0 || n.waking || n.lanes == maxLanes {
		return
	}
	crowded := n.lanes < crowdedLanes && (len(n.queue) >= fullTrip/2 || len(n.queue)*int(n.replySize.Load()) >= tripBytes)
	if n.lanes > 0 && !crowded && n.fastest.Load() < int64(farAway) && mono.Now()-n.lastSent < overdue {
		return
	}
	n.lanes++
	n.waking = true
	if n.workers < n.lanes {
		n.workers++
		n.link.tasks.Go(n.work)
	}
	n.wake <- struct{}{}
}

// work makes round trips whenever it is woken. Workers stay, because go-redis needs a deep stack that is slow to grow.
func (n *Node) work() {
	t := new(trip)
	for n.awaitWake() {
		n.mu.Lock()
		n.gather()
		n.waking = false
		for len(n.queue) > 0 {
			if n.sendNext(t) > 1 && len(n.queue) == 0 {
				n.yield() // the callers just answered are about to ask again: let them leave together
			}
			if n.waking {
				break // that worker takes the queue
			}
			n.waking = true
			n.gather()
			n.waking = false
		}
		n.lanes--
		n.mu.Unlock()
	}
}

// gather lets a burst of callers reach the queue of a distant node. Otherwise its first few would take
// all lanes, and the rest wait a whole round trip. n.mu is held.
func (n *Node) gather() {
	trip := time.Duration(n.fastest.Load())
	if trip < farAway {
		return
	}
	until := mono.Now() + trip/(2*maxLanes)
	for queued := 0; len(n.queue) > queued && mono.Now() < until; {
		queued = len(n.queue)
		n.yield()
	}
}

func (n *Node) yield() {
	n.mu.Unlock()
	runtime.Gosched()
	n.mu.Lock()
}

func (n *Node) awaitWake() bool {
	select {
	case <-n.wake:
		return true
	case <-n.ctx.Done():
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	select {
	case <-n.wake:
		return true
	default:
		n.workers--
		return false
	}
}

// sendNext makes one round trip with the head of the queue, and returns how many calls it served.
// n.mu is held before and after, but not during.
func (n *Node) sendNext(t *trip) (served int) {
	replySize, budget, count := int(n.replySize.Load()), tripBytes, 0
	share := max(fullTrip, len(n.queue)/crowdedLanes)
	var previous *call
	for _, op := range n.queue {
		if (count >= share || budget < 0) && op.call != previous || count == maxOps || budget < -maxTripBytes {
			break
		}
		if op.isRead() {
			budget -= replySize
		} else {
			budget -= op.payloadSize()
		}
		if op.call != previous {
			previous = op.call
			served++
		}
		count++
	}
	t.ops = append(t.ops[:0], n.queue[:count]...)
	n.queue = slices.Delete(n.queue, 0, count)
	start := mono.Now()
	n.lastSent = start
	n.openLane()

	n.mu.Unlock()
	t.run(n, start)
	n.mu.Lock()
	return served
}
