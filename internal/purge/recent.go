package purge

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

const (
	recentWindow = 30 * time.Second
	maxRecent    = MaxPending / 2
	// Trouble comes in bursts, and each repeat costs the repeated keys a load.
	repeatSpacing = 500 * time.Millisecond
)

// recent holds the invalidations that a replica may not have had when it became the primary.
type recent struct {
	mu         sync.Mutex
	jobs       []job
	nodes      map[*link.Node]*watch
	lastRepeat time.Duration
}

type watch struct {
	restarts uint64
	key      string // one that lives on the node
	at       time.Duration
}

// record notes that a delete of key, for j, has been confirmed. That must not wait for the
// announcement: the node may fail meanwhile, and its trouble be dealt with before j is listed.
func (r *recent) record(l *link.Link, key string, j *job) {
	node, err := l.Route(context.Background(), key)
	now := mono.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if j.left == 0 {
		r.jobs = append(r.jobs[max(0, len(r.jobs)+1-maxRecent):], job{target: j.target, left: store.AllCopies, at: cmp.Or(j.at, now)})
	}
	if err != nil {
		return
	}
	w := r.nodes[node]
	if w == nil {
		if w = (&watch{restarts: node.Restarts()}); r.nodes == nil {
			r.nodes = map[*link.Node]*watch{}
		}
		r.nodes[node] = w
	}
	w.key, w.at = key, now
}

// takeIfRestarted hands over the recent jobs if a node they went to has had trouble since.
func (r *recent) takeIfRestarted(s *store.Store) (lost []job) {
	now := mono.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	old := func(j job) bool { return now-j.at > recentWindow }
	for len(r.jobs) > 0 && old(r.jobs[0]) {
		r.jobs = r.jobs[1:]
	}
	if now-r.lastRepeat < repeatSpacing {
		return nil
	}
	restarted := false
	for node, w := range r.nodes {
		restarts := node.Restarts()
		restarted, w.restarts = restarted || restarts != w.restarts, restarts
		// An idle instance would not notice otherwise. A single Redis has the heartbeats.
		replaced := s.Link.Sharded() && !s.CheckPrimary(node, w.key)
		if restarted = restarted || replaced; replaced || now-w.at > recentWindow {
			delete(r.nodes, node)
		}
	}
	if !restarted {
		return nil
	}
	lost, r.jobs, r.lastRepeat = slices.DeleteFunc(r.jobs, old), nil, now
	return lost
}
