package link

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

// An open connection stays on its server when the address moves to another, or when Sentinel names
// another, and goes on reading there. So a node asks its server whether it is still a primary, and
// dials now and then to see where the address leads.
const (
	watchInterval  = 500 * time.Millisecond
	quietInterval  = 10 * time.Second // between dials while nothing points to a failover
	failoverWindow = time.Minute      // how long after a promotion the address may still move
	// A Cluster redirects reads from a demoted node, so there the question is not urgent.
	clusterStatusInterval = 2 * time.Second
	// handshakeShare spaces the dials of all instances together, where each costs Redis a TLS handshake.
	handshakeShare = 10 * time.Millisecond

	idleLimit = 30 * time.Second // for a spare connection, and for a Cluster node that holds no key
)

// watcher is what a node knows of its server's place in a failover. The node's mu guards it.
type watcher struct {
	ticked, asked, dialed time.Duration
	asking                bool

	clusterNode bool
	hasInfo     bool
	replicas    int
	alertUntil  time.Duration // a replica has left, perhaps to become the primary
	connections int           // that the server had accepted at the last login
	spacing     time.Duration
}

func newWatcher() watcher { return watcher{ticked: mono.Now()} }

// watch looks after the node until it is no longer in use.
func (n *Node) watch() {
	for tasks.Sleep(n.ctx, watchInterval, nil) {
		if n.endpoint.closed.Load() {
			n.stop(n.ended())
		} else if n.leftCluster() {
			n.stop(unserved{errReplaced})
		} else {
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
	n.noticePause(now)
	w.ticked = now
	n.queues = slices.DeleteFunc(n.queues, func(q *queue) bool { return !q.busy() && now-q.lastSent > idleLimit })
	lifetime := n.endpoint.options.ConnMaxLifetime
	n.expire(func(c *Conn) bool {
		return c.trip == nil && now-c.lastUsed > idleLimit || lifetime > 0 && now-c.dialed > lifetime
	})

	switch {
	case n.down():
		n.reloadLayout()
	case n.server.id == "" || n.client.cluster != nil && n.key == "": // nothing uses the node
	default:
		if !w.clusterNode || now-w.asked >= clusterStatusInterval {
			n.askStatus()
		}
		if now-w.dialed >= n.dialInterval(now)-watchInterval/2 && n.mayConnect() {
			n.redial()
		}
	}
}

// noticePause closes the connections if the process has not run for a while, and so has asked
// nothing: the server may have been demoted since. n.mu is held.
func (n *Node) noticePause(now time.Duration) (paused bool) {
	if now-n.watcher.ticked <= 2*watchInterval || n.watcher.clusterNode {
		return false
	}
	n.watcher.ticked = now
	n.expireAll()
	return true
}

func (n *Node) dialInterval(now time.Duration) time.Duration {
	w := &n.watcher
	if n.client.cluster == nil && (n.endpoint.sentinel() || !w.hasInfo || now < w.alertUntil) {
		return min(max(watchInterval, w.spacing), quietInterval)
	}
	return quietInterval
}

// noteLogin takes note of a connection that has passed the check. n.mu is held.
func (n *Node) noteLogin(c *Conn) {
	w := &n.watcher
	if c.dialed <= w.dialed {
		return
	}
	w.spacing = 0
	if c.changed {
		w.replicas, n.fastest = 0, 0
	} else if c.encrypted {
		w.spacing = time.Duration(c.connections()-w.connections) * handshakeShare
	}
	w.dialed, w.connections, w.clusterNode = c.dialed, c.connections(), c.Info("mode") == "cluster"
	w.noteReplicas(c.status)
}

func (w *watcher) noteReplicas(s status) {
	before := w.replicas
	w.replicas, w.hasInfo = s.replicas()
	if w.replicas < before {
		w.alertUntil = mono.Now() + failoverWindow
	}
}

// suspectDemotion follows a refusal, whatever its words: a demoted primary runs a script and then
// refuses its write.
func (n *Node) suspectDemotion() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if mono.Now()-n.watcher.asked >= watchInterval/4 {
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
		ops[0] = Command("", "info", "replication")
	}
	n.client.tasks.Go(func() {
		if err := n.client.own.RunOn(n.ctx, n, ops); err != nil {
			return
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		w.asking = false
		answered := ops[0].Err == nil || Refused(ops[0].Err)
		if answered && ops[0].Server == n.server.id {
			s := status{}
			s.add(&ops[0])
			n.noteStatus(s)
		}
	})
}

func (n *Node) noteStatus(s status) {
	n.watcher.noteReplicas(s)
	promotedAgain := n.watcher.hasInfo && s.promotion() != n.server.promotion
	if !s.replica() && !promotedAgain {
		return
	}
	n.server.demoted, n.server.since = true, mono.Now()
	n.NoteRestart()
	n.abortAll(errReplaced)
	if n.client.cluster != nil {
		n.reloadLayout()
	} else {
		n.connect()
	}
}

// leftCluster reports a Cluster node to which no key is routed any more, and that is down or idle.
func (n *Node) leftCluster() bool {
	cluster := n.client.cluster
	if cluster == nil {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.key == "" {
		return n.down() || len(n.queues) == 0
	}
	if !cluster.holds(n, n.key) {
		n.key = "" // the next op that is routed here, if any, sets another
	}
	return false
}
