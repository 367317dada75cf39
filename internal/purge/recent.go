package purge

import (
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
	upsets uint64
	key    string // one that lives on the node
	at     time.Duration
}

func (r *recent) record(jobs []job) {
	now := mono.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, j := range jobs {
		if j.at == 0 {
			j.at = now
		}
		j.left = store.AllCopies
		r.jobs = append(r.jobs, j)
	}
	r.jobs = r.jobs[max(0, len(r.jobs)-maxRecent):]
}

// watch notes that a delete went to key's node.
func (r *recent) watch(l *link.Link, key string) {
	node, err := l.Route(context.Background(), key)
	if err != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.nodes[node]
	if w == nil {
		if w = (&watch{upsets: node.Upsets()}); r.nodes == nil {
			r.nodes = map[*link.Node]*watch{}
		}
		r.nodes[node] = w
	}
	w.key, w.at = key, mono.Now()
}

// takeIfUpset hands over the recent jobs if a node they went to has had trouble since.
func (r *recent) takeIfUpset(l *link.Link) (lost []job) {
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
	upset := false
	for node, w := range r.nodes {
		upsets := node.Upsets()
		upset, w.upsets = upset || upsets != w.upsets, upsets
		if now-w.at > recentWindow {
			delete(r.nodes, node)
		} else if l.Sharded() {
			// An idle instance would not notice otherwise. The roster's node has the heartbeats.
			l.Send(link.Command(w.key, "pttl", w.key))
		}
	}
	if !upset {
		return nil
	}
	lost, r.jobs, r.lastRepeat = slices.DeleteFunc(r.jobs, old), nil, now
	return lost
}
