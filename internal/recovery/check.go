package recovery

import (
	"errors"
	"strconv"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

// maxEnters bounds the attempts to start a term while other clients do the same.
const maxEnters = 5

var errContested = errors.New("its record keeps changing")

// check reads the record if anything may have changed, and leaves the node fit for the caches to read.
func (w *watch) check(conn *link.Conn, index int) error {
	w.checking.Lock()
	defer w.checking.Unlock()
	w.tracker.mu.Lock()
	v := visit{conn: conn, known: w.state, sharded: w.tracker.link.Sharded()}
	w.stale, w.checkFailed = false, false
	w.tracker.mu.Unlock()

	v.sameProcess = v.reachesKnownProcess()
	if v.known.stale || conn.Changed() || !v.sameProcess || index != v.known.index {
		r, err := v.settle(w.tracker.recordKey(index))
		if err != nil {
			w.tracker.mu.Lock()
			w.stale = true
			w.tracker.mu.Unlock()
			return err
		}
		if e := w.follow(&v, index, &r); e != 0 {
			w.tracker.notify(e)
		}
		if r.term != v.known.term {
			w.restoreNotes(conn, w.tracker.recordKey(index))
		}
	}
	server := conn.ServerID()
	w.tracker.mu.Lock()
	w.tracker.byServer[server] = w
	w.tracker.mu.Unlock()
	return w.admit(conn, w.tracker.recordKey(index))
}

// visit compares a connection, its node's record, and what the client knew before.
type visit struct {
	conn    *link.Conn
	known   state
	sharded bool
	// At most one of these is true. Neither is on a first visit, or for a known server under a new link.Node.
	sameProcess, replaced bool
}

// reachesKnownProcess reports that the node is the process that it was, and has been a primary throughout.
func (v *visit) reachesKnownProcess() bool {
	conn, known := v.conn, &v.known
	switch {
	case known.term == 0 || conn.Node() != known.node || known.wentBack:
		return false
	case !conn.Changed():
		return true
	}
	// The link compares with the last connection that passed all its checks, which may be an older one.
	canTell := conn.Info("master_replid2") != "" || known.checkFailed
	return canTell && conn.Reaches(known.server) && !conn.PromotedSince(known.promotion)
}

// settle returns the record once it accounts for the server that the connection reaches.
func (v *visit) settle(key string) (record, error) {
	v.replaced = v.known.term != 0 && !v.sameProcess && (v.conn.Node() == v.known.node || v.known.wentBack || !v.conn.Reaches(v.known.server))
	var r record
	do := justRead
	for range maxEnters {
		var err error
		term := max(time.Now().UnixMicro(), r.term+1, v.known.term+1)
		r, err = enter(v.conn, key, do, r.term, term, v.known.voided)
		if err != nil {
			return r, err
		}
		do = v.decide(&r)
		if do == justRead {
			return r, nil
		}
	}
	return r, errContested
}

// decide returns how a new term must begin, or justRead if the record's is good.
func (v *visit) decide(r *record) action {
	known := &v.known
	switch {
	case r.term == 0:
		return v.withoutRecord()
	case !v.conn.Reaches(r.fields["server"]):
		return v.takeOver(r)
	case r.overdue():
		return voidData
	case r.voided < known.voided, r.term < known.term, v.replaced && r.term == known.term:
		return voidData // the record itself is older than one that this client has seen
	case known.term == 0, r.term == known.term, r.beganWithVoid():
		return justRead
	case known.recovering, v.missedTerm(r):
		return voidData // this client cannot say what was lost in between
	}
	return justRead
}

// withoutRecord decides for a node that is new to this build, or has been flushed, or has evicted the record.
func (v *visit) withoutRecord() action {
	if v.replaced || !v.sameProcess && loadedLately(v.conn) {
		return voidData
	}
	return adoptData
}

// takeOver decides for a record that names another process.
func (v *visit) takeOver(r *record) action {
	switch {
	case r.recovering():
		return voidData
	case v.sameProcess, v.sharded && !v.replaced && startedEmpty(v.conn):
		return adoptData // the record came with a slot, or names this process in a way that cannot be checked
	case promoted(v.conn):
		return tryRecover
	}
	return voidData
}

// missedTerm reports that r took its data from a term other than the one that the client knows.
func (v *visit) missedTerm(r *record) bool {
	return v.known.term != 0 && r.term != v.known.term && r.from != v.known.term && (v.replaced || r.from != 0)
}

// follow makes r the record that the client knows, and returns what its caches must hear, if anything.
func (w *watch) follow(v *visit, index int, r *record) (e Event) {
	t, server := w.tracker, v.conn.ServerID()
	t.mu.Lock()
	defer t.mu.Unlock()
	w.takeKey(index)
	w.node, w.server, w.promotion = v.conn.Node(), server, v.conn.Promotion()
	t.lastVoid.Store(max(t.lastVoid.Load(), r.voided))

	if w.recovering && !r.recovering() && r.term == w.term {
		e = Recovered
	}
	if v.replaced || v.missedTerm(r) {
		e = Replaced
		w.owed = &report{due: mono.Now() + repeatFor, since: w.lostSince(r), join: w.join, joins: w.joins}
	} else if w.owed != nil && r.beganWithVoid() {
		w.owed = &report{due: mono.Now() + repeatFor, since: w.lostSince(r)}
	}
	if r.term != w.term {
		if !v.sameProcess || r.voided != w.voided {
			clear(w.admitted)
		}
		w.term, w.voided, w.revision = r.term, r.voided, r.number("revision")
		w.join, w.joins, w.witnessed, w.wentBack = 0, 0, false, false
		if r.beganWithVoid() {
			w.restartedBy = mono.Now() - max(r.age(), leastUptime(v.conn))
		}
	}
	w.recovering = r.recovering()
	if w.recovering {
		w.setDeadline(r.time("deadline") + 2*time.Millisecond)
	}
	tasks.Signal(w.wake)
	return e
}

// lostSince returns the time from which r's server may lack this client's invalidations, to its harm.
func (w *watch) lostSince(r *record) time.Duration {
	if r.beganWithVoid() {
		return r.time("began")
	}
	if mark, listed := r.fields["wait:"+w.tracker.id]; listed {
		ms, _ := strconv.ParseInt(mark, 10, 64)
		return time.Duration(ms) * time.Millisecond
	}
	if w.join != 0 && w.join <= r.number("inherited") && w.owed == nil {
		return w.lastBeat // the server has the removal of its line, which came after that
	}
	return 0
}
