package corralbinlog_test

import (
	"database/sql"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/corralbinlog"
)

func TestStartAndVisibility(t *testing.T) {
	shareServers(t, rulesThatDoNotFit, errorsSayHowToMend, startsWhileTheDatabaseIsDown, followsOverTLS,
		stalledCommits, stallAfterARotatedCommit, visibleUnderLoad, withTheOtherGTIDMode)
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

// stall runs a statement whose commit stalls, and checks that user 1 has the old email until it is let go.
func (w *world) stall(users *corral.Loader[int, string], old string, conn *sql.Conn, statement string, meanwhile func()) {
	w.Helper()
	release := w.server.StallCommits(w)
	var running sync.WaitGroup
	defer running.Wait()
	defer release()
	running.Go(func() { w.execOn(conn, statement) })
	eventually(w, "the commit to stall", func() bool { return w.rows("SHOW STATUS LIKE 'Rpl_semi_sync_%_wait_sessions'")[0][1] == "1" })
	running.Go(meanwhile)
	// An invalidation that came too early would let one of these cache the old row for good.
	for range 40 {
		w.reads(users, 1, old)
		time.Sleep(10 * time.Millisecond)
	}
}

func setEmail(email string) string { return "UPDATE users SET email = '" + email + "' WHERE id = 1" }

func stalledCommits(w *world) {
	users := w.users()
	rule := corralbinlog.Keys("users", users, "id")
	f := w.follow(rule)
	old := "ann"
	stall := func(email string, meanwhile func(), statements ...string) {
		w.Helper()
		last := len(statements) - 1
		conn := w.session(statements[:last]...)
		w.settle(f)
		w.stall(users, old, conn, statements[last], meanwhile)
		w.settle(f)
		w.reads(users, 1, email)
		old = email
	}
	nothing := func() {}
	stall("plain", nothing, setEmail("plain"))
	stall("rotated", func() { w.exec("FLUSH LOCAL BINARY LOGS") }, setEmail("rotated"))
	stall("xa", nothing, "XA START 'x'", setEmail("xa"), "XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'")

	// The first Clear of a new follower must wait too, though the commit is before its first position.
	f.Close()
	f = w.follow(corralbinlog.Clear("others", newSpy[int]("others")))
	stall("joined", func() { f = w.join(rule, rule) }, setEmail("joined"))
}

// stallAfterARotatedCommit leaves MariaDB's snapshot position with the new file's name and the old
// file's offset. That is just where the next commit ends, since both are first in their files.
func stallAfterARotatedCommit(w *world) {
	if !w.server.MariaDB {
		w.Skip("only MariaDB has a snapshot position")
	}
	users := w.users()
	f := w.follow(corralbinlog.Keys("users", users, "id"))
	rotate := func() {
		w.exec("FLUSH LOCAL BINARY LOGS")
		file, _ := w.endOfLog()
		eventually(w, "the checkpoint event", func() bool {
			events := w.rows("SHOW BINLOG EVENTS IN '" + file + "'")
			return events[len(events)-1][5] == file
		})
	}
	rotate()
	w.stall(users, "ann", w.session(), setEmail("amy"), rotate)
	eventually(w, "the new email", func() bool {
		email, _ := users.Get(ctx, 1)
		return email == "amy"
	})
	w.stall(users, "amy", w.session(), setEmail("ada"), func() {})
	w.settle(f)
	w.reads(users, 1, "ada")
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
