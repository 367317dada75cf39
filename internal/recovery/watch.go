package recovery

import (
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

// watch follows one record, from one server process to the next.
type watch struct {
	tracker *Tracker
	wake    chan struct{}
	// checking is held while a connection is checked. A Cluster node can have two link.Nodes for a while.
	checking sync.Mutex

	// The rest is guarded by the tracker's mu.
	state
	admitted  map[*Cache]bool // those that have nothing left from before the last void
	deadline  *time.Timer
	beatEnded chan struct{} // closed and replaced after each beat
}

// state is what a client knows of a record.
type state struct {
	key         string // empty while another node has taken its slot
	index       int
	node        *link.Node
	server      string
	promotion   string // the server's, when the record was last read
	checkFailed bool   // the link will report the last change of server once more
	stale       bool   // the record must be read again
	// wentBack says that the record has lost a write though the server seems the same, as behind a proxy.
	wentBack bool

	term, voided int64
	recovering   bool
	revision     int64
	restartedBy  time.Duration // see Tracker.RestartedBy

	join, joins int64 // the number of this client's join, and of the latest that it has heard of
	witnessed   bool
	lastBeat    time.Duration // when the last one that worked was sent
	beatErr     error

	owed *report
}

// report is what a client has to do, and tell the record, after a change of server.
type report struct {
	due         time.Duration // when to stop trying to repeat
	since       time.Duration // it must repeat the invalidations that ended after this
	join, joins int64         // as they were on the old server
}

func (w *watch) snapshot() state {
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	return w.state
}

// watchFor returns the watch that conn's node, server process or record belongs to, in that order.
func (t *Tracker) watchFor(conn *link.Conn, index int) *watch {
	t.mu.Lock()
	watches := slices.Clone(t.watches)
	t.mu.Unlock()
	for _, matches := range []func(state) bool{
		func(s state) bool { return s.node == conn.Node() },
		func(s state) bool { return s.server != "" && conn.Reaches(s.server) },
	} {
		for _, w := range watches {
			if matches(w.snapshot()) {
				return w
			}
		}
	}

	key := t.recordKey(index)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.watches {
		// Otherwise the key has come with its slot, from a node that is still there.
		if w.key == key && (w.term == 0 || promoted(conn) || !startedEmpty(conn) || t.link.Down(w.node)) {
			return w
		}
	}
	w := &watch{
		tracker: t, wake: make(chan struct{}, 1), beatEnded: make(chan struct{}), admitted: map[*Cache]bool{},
		state: state{key: key, index: index, node: conn.Node(), stale: true, lastBeat: mono.Now()},
	}
	t.watches = append(t.watches, w)
	t.heartbeats.Go(func() { w.run(t.ctx) })
	return w
}

// markStale has the record read again before any connection carries anything. The tracker's mu is held.
func (w *watch) markStale() {
	w.stale = true
	w.tracker.link.Client().Recheck()
}

// takeKey gives w a record. After a slot has moved, the node that had it must find another. The
// tracker's mu is held.
func (w *watch) takeKey(index int) {
	key := w.tracker.recordKey(index)
	for _, other := range w.tracker.watches {
		if other != w && other.key == key {
			other.dropKey()
		}
	}
	w.key, w.index = key, index
}

// dropKey stops the heartbeat until the node has been checked again. The tracker's mu is held.
func (w *watch) dropKey() {
	w.key, w.witnessed, w.recovering = "", false, false
	w.markStale()
}

// setDeadline stops reads of a node that is still recovering at that time, even if no heartbeat gets
// through. The tracker's mu is held.
func (w *watch) setDeadline(at time.Duration) {
	w.stopDeadline()
	w.deadline = time.AfterFunc(at-mono.Now(), func() {
		w.tracker.mu.Lock()
		overdue := w.recovering
		if overdue {
			w.markStale()
			tasks.Signal(w.wake)
		}
		w.tracker.mu.Unlock()
		if overdue {
			w.tracker.notify(Revised)
		}
	})
}

func (w *watch) stopDeadline() {
	if w.deadline != nil {
		w.deadline.Stop()
	}
}
