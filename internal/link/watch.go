package link

import (
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

// An open connection stays on its server when the address moves to another, or when Sentinel names
// another, and goes on reading there. So a node asks its server whether it is still a primary, and
// dials now and then to see where the address leads.
const (
	watchInterval  = 250 * time.Millisecond
	statusInterval = 500 * time.Millisecond
	// A Cluster redirects reads from a demoted node, so there the question is not urgent.
	clusterStatusInterval = 2 * time.Second
	pausedAfter           = time.Second

	quietInterval  = 10 * time.Second // between dials while a failover would show, and none does
	failoverWindow = time.Minute      // how long after a promotion the address may still move
	// handshakeShare spaces the dials of all instances together, where each costs Redis a TLS handshake.
	handshakeShare = 10 * time.Millisecond

	idleLimit = 30 * time.Second // for a spare connection, and for a Cluster node that holds no key
)

// watcher is what a node knows of its server's place in a failover. The node's mu guards it.
type watcher struct {
	created, ticked, asked, dialed time.Duration
	asking                         bool

	clusterNode bool
	hasInfo     bool
	departures  int
	alertUntil  time.Duration // a replica has left, perhaps to become the primary
	connections int           // that the server had accepted at the last login
	spacing     time.Duration
}

func newWatcher() watcher { return watcher{created: mono.Now(), ticked: mono.Now()} }

// watch looks after the node until it is no longer in use.
func (n *Node) watch() {
	for tasks.Sleep(n.ctx, watchInterval, nil) {
		switch {
		case n.endpoint.closed.Load():
			n.stop(redis.ErrClosed)
		case n.leftCluster():
			n.stop(unserved{errReplaced})
		default:
			n.tick()
		}
	}
	if cluster := n.client.cluster; cluster != nil {
		cluster.nodes.Delete(n.endpoint.user)
	}
	n.mu.Lock()
	n.failQueued()
	n.recovered()
	n.inspector.timer.Stop()
	n.mu.Unlock()
	if n.endpoint.owned {
		_ = n.endpoint.user.Close()
	}
}

func (n *Node) tick() {
	n.mu.Lock()
	defer n.mu.Unlock()
	now, w := mono.Now(), &n.watcher
	n.expireIfPaused(now)
	w.ticked = now
	n.queues = slices.DeleteFunc(n.queues, func(q *queue) bool { return !q.busy() && now-q.lastSent > idleLimit })
	if cluster := n.client.cluster; cluster != nil && n.key != "" && !cluster.holds(n, n.key) {
		n.key = "" // the next op that is routed here, if any, sets another
	}
	lifetime := n.endpoint.options.ConnMaxLifetime
	n.expire(func(c *Conn) bool {
		return c.trip == nil && now-c.lastUsed > idleLimit || lifetime > 0 && now-c.dialed > lifetime
	})

	switch {
	case n.down():
		n.reloadLayout()
	case n.server.id == "" || n.client.cluster != nil && n.key == "": // nothing uses the node
	default:
		due := now + watchInterval/2 // nearer to this tick than to the next
		if due-w.asked >= w.statusInterval() {
			n.askStatus()
		}
		if due-w.dialed >= n.dialInterval(now) && n.mayConnect() {
			n.redial()
		}
	}
}

// expireIfPaused closes the connections if the process has not run for a while, and so has asked
// nothing: the server may have been demoted since. n.mu is held.
func (n *Node) expireIfPaused(now time.Duration) {
	if now-n.watcher.ticked > pausedAfter && !n.watcher.clusterNode {
		n.watcher.ticked = now
		n.expire(func(*Conn) bool { return true })
	}
}

func (n *Node) dialInterval(now time.Duration) time.Duration {
	w := &n.watcher
	interval := quietInterval
	switch {
	case n.client.cluster != nil:
	case now < w.alertUntil:
		interval = watchInterval
	case n.endpoint.sentinel() || !w.hasInfo:
		interval = statusInterval
	}
	return min(max(interval, w.spacing), quietInterval)
}

func (w *watcher) statusInterval() time.Duration {
	if w.clusterNode {
		return clusterStatusInterval
	}
	return statusInterval
}

// noteLogin takes note of a connection that has passed the check. n.mu is held.
func (n *Node) noteLogin(c *Conn) {
	w := &n.watcher
	if c.dialed <= w.dialed {
		return
	}
	w.spacing = 0
	if c.changed {
		w.departures, _ = c.departures()
		w.alertUntil, n.fastest = 0, 0
	} else if c.encrypted {
		w.spacing = time.Duration(c.connections()-w.connections) * handshakeShare
	}
	w.dialed, w.connections, w.clusterNode = c.dialed, c.connections(), c.Info("mode") == "cluster"
	w.noteReplicas(c.status)
}

func (w *watcher) noteReplicas(s status) {
	before := w.departures
	w.departures, w.hasInfo = s.departures()
	if w.departures > before {
		w.alertUntil = mono.Now() + failoverWindow
	}
}

// suspectDemotion follows a refusal, whatever its words: a demoted primary runs a script and then
// refuses its write.
func (n *Node) suspectDemotion() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if mono.Now()-n.watcher.asked >= watchInterval/2 {
		n.askStatus()
		n.reloadLayout()
	}
}

// askStatus asks the server for its role, in the background. n.mu is held.
func (n *Node) askStatus() {
	w := &n.watcher
	if w.asking {
		return
	}
	w.asking, w.asked = true, mono.Now()
	ops := []Op{Command("", "hello", n.endpoint.protocol())} // which needs no right
	if w.hasInfo {
		ops = []Op{Command("", "info", "replication"), Command("", "info", "stats")} // Redis 6 takes one section
	}
	n.client.tasks.Go(func() {
		if err := n.client.own.RunOn(n.ctx, n, ops); err != nil {
			return
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		w.asking = false
		err := FirstError(ops)
		if answered := err == nil || Refused(err); answered && ops[0].Server == n.server.id {
			n.noteStatus(statusOf(ops))
		}
	})
}

func (n *Node) noteStatus(s status) {
	n.watcher.noteReplicas(s)
	promotedAgain := n.watcher.hasInfo && s.PromotedSince(n.server.promotion)
	if !s.replica() && !promotedAgain {
		return
	}
	n.server.demoted, n.server.since = true, mono.Now()
	n.abortAll(errReplaced)
	if n.client.cluster != nil {
		n.reloadLayout()
	} else {
		n.connect()
	}
}

// leftCluster reports a Cluster node to which no key is routed any more, and that is down or idle.
func (n *Node) leftCluster() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.client.cluster != nil && n.key == "" && (n.down() || len(n.queues) == 0 && mono.Now()-n.watcher.created > idleLimit)
}
