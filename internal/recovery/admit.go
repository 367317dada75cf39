package recovery

import (
	"strconv"

	"github.com/corral/corral/internal/link"
)

// admit deletes what the caches have on the node from before its last void, unless another client has.
// Each cache is dealt with by a client that runs it, so one that was stopped at the time is when it starts.
func (w *watch) admit(conn *link.Conn, key string) error {
	caches, voided := w.unadmitted()
	if caches == nil {
		return nil
	}
	reads := make([]link.Op, len(caches))
	for i, c := range caches {
		reads[i] = link.Command(key, "hget", key, "cache:"+c.Space.Name)
	}
	if err := runHere(conn, reads); err != nil {
		return err
	}
	var deletes, notes []link.Op
	var emptied []*Cache
	for i, c := range caches {
		if reads[i].Text != voided {
			deletes = append(deletes, c.Void()...)
			notes = append(notes, admitScript.On(key, "cache:"+c.Space.Name, voided))
			emptied = append(emptied, c)
		}
	}
	for _, ops := range [][]link.Op{deletes, notes} {
		if err := runHere(conn, ops); err != nil {
			return err
		}
	}

	// Only now: until the deletes, a read could have put an old row in a local tier.
	for _, c := range caches {
		c.Notify(Revised)
	}
	for _, c := range emptied {
		c.Notify(Voided)
	}
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	for _, c := range caches {
		if w.tracker.caches[c] {
			w.admitted[c] = true
		}
	}
	return nil
}

// restoreNotes tells a record that has replaced a lost or moved one which caches need no deletes.
func (w *watch) restoreNotes(conn *link.Conn, key string) {
	var notes []link.Op
	w.tracker.mu.Lock()
	for c := range w.admitted {
		notes = append(notes, admitScript.On(key, "cache:"+c.Space.Name, w.voided))
	}
	w.tracker.mu.Unlock()
	_ = runHere(conn, notes) // without a note, another client deletes once more
}

func (w *watch) unadmitted() (caches []*Cache, voided string) {
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	if w.voided == 0 {
		return nil, ""
	}
	for c := range w.tracker.caches {
		if !w.admitted[c] {
			caches = append(caches, c)
		}
	}
	return caches, strconv.FormatInt(w.voided, 10)
}

// runHere runs those of ops whose keys the node holds.
func runHere(conn *link.Conn, ops []link.Op) error {
	if len(ops) == 0 {
		return nil
	}
	conn.Run(ops)
	for i := range ops {
		if err := ops[i].Err; err != nil && !heldElsewhere(err) {
			return err
		}
	}
	return nil
}
