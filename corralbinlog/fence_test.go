package corralbinlog_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral/corralbinlog"
)

func TestStartAndVisibility(t *testing.T) {
	shareServers(t, rulesThatDoNotFit, errorsSayHowToMend, startsWhileTheDatabaseIsDown, followsOverTLS,
		stalledCommits, visibleUnderLoad, withTheOtherGTIDMode)
}

// withTheOtherGTIDMode repeats the cases without GTIDs if the server has them by default, and with them if not.
func withTheOtherGTIDMode(w *world) {
	if w.server.MariaDB {
		w.Skip("MariaDB has one mode")
	}
	modes := []string{"OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"}
	if w.variable("gtid_mode") == "ON" {
		modes = []string{"ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF"}
	}
	w.exec("SET GLOBAL enforce_gtid_consistency = ON")
	for _, mode := range modes {
		w.exec("SET GLOBAL gtid_mode = " + mode)
	}
	stalledCommits(w)
	visibleUnderLoad(newWorld(w.TB, w.server))
}

func stalledCommits(w *world) {
	users := w.users()
	rule := corralbinlog.Keys("users", users, "id")
	f := w.follow(rule)
	const update = "UPDATE users SET email = '%s' WHERE id = 1"
	old := "ann"
	stall := func(email string, meanwhile func(), statements ...string) {
		w.Helper()
		conn := w.session(statements[:len(statements)-1]...)
		w.settle(f)
		release := w.server.StallCommits(w)
		var running sync.WaitGroup
		defer running.Wait()
		defer release()
		running.Go(func() { w.execOn(conn, statements[len(statements)-1]) })
		eventually(w, "the commit to stall", func() bool { return w.rows("SHOW STATUS LIKE 'Rpl_semi_sync_%_wait_sessions'")[0][1] == "1" })
		running.Go(meanwhile)
		// An invalidation that came too early would let one of these cache the old row for good.
		for range 40 {
			w.reads(users, 1, old)
			time.Sleep(10 * time.Millisecond)
		}
		release()
		running.Wait()
		w.settle(f)
		w.reads(users, 1, email)
		old = email
	}
	nothing := func() {}
	stall("plain", nothing, fmt.Sprintf(update, "plain"))
	stall("rotated", func() { w.exec("FLUSH LOCAL BINARY LOGS") }, fmt.Sprintf(update, "rotated"))
	stall("xa", nothing, "XA START 'x'", fmt.Sprintf(update, "xa"), "XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'")

	// The first Clear of a new follower must wait too, though the commit is before its first position.
	f.Close()
	f = w.follow(corralbinlog.Clear("others", newSpy[int]("others")))
	stall("joined", func() { f = w.join(rule, rule) }, fmt.Sprintf(update, "joined"))
}

// visibleUnderLoad reads each row at the moment that it is invalidated.
func visibleUnderLoad(w *world) {
	const writers, each = 4, 100
	ids := newSpy[int]("ids")
	f := w.follow(corralbinlog.Keys("others", ids, "id"))
	checked := 0
	ids.answerWith(func(id string) error {
		checked++
		if err := w.db.QueryRow("SELECT id FROM others WHERE id = " + id).Scan(new(int)); err != nil {
			w.Errorf("row %s was invalidated too early: %v", id, err)
		}
		return nil
	})
	var running sync.WaitGroup
	for writer := range writers {
		conn := w.session()
		running.Go(func() {
			for i := range each {
				w.execOn(conn, fmt.Sprintf("INSERT INTO others VALUES (%d, 0)", writer*each+i))
			}
		})
	}
	running.Wait()
	w.settle(f)
	if checked < writers*each {
		w.Errorf("%d rows were invalidated", checked)
	}
}
