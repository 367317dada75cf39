package binlog

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// A fault runs while rows are written, and returns when the servers work again.
type fault struct {
	name string
	run  func(*fleet)
}

var faults = []fault{
	{"leader killed", (*fleet).killLeader},
	{"Redis restarted from a snapshot", (*fleet).restoreRedis},
	{"logs rotated", (*fleet).rotate},
	{"logs purged", (*fleet).purge},
	{"column added", (*fleet).addColumn},
	{"commits stalled", (*fleet).stall},
	{"database restarted", (*fleet).restartDatabase},
}

// aWhile lets some rows be written.
func aWhile() { time.Sleep(300 * time.Millisecond) }

func (f *fleet) killLeader() {
	i := f.awaitLeader()
	f.retire(f.children[i])
	f.children[i].kill()
	killed := time.Now()
	f.children = slices.Delete(f.children, i, i+1)
	aWhile()
	f.stopWriting()
	f.awaitLeader()
	f.took("takeover", time.Since(killed), 5*time.Second)
}

func (f *fleet) restoreRedis() {
	f.redis.Save()
	aWhile()
	f.stopWriting()
	aWhile()
	f.redis.Restart()
}

func (f *fleet) rotate() {
	for range 3 {
		f.exec("FLUSH BINARY LOGS")
		aWhile()
	}
}

// purge removes the file of the follower's position while no instance can read the binlog.
func (f *fleet) purge() {
	f.followerProxy.Cut()
	aWhile()
	f.exec("FLUSH BINARY LOGS")
	f.eventually("the purge", func() error {
		f.exec("PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY") // a file that is still in use stays
		files, err := f.db.Query("SHOW BINARY LOGS")
		must(f.t, err)
		defer files.Close()
		files.Next() // past the oldest
		if files.Next() {
			return errors.New("an old file is left")
		}
		return nil
	})
	f.followerProxy.Restore()
}

func (f *fleet) addColumn() {
	f.columns++
	f.exec(fmt.Sprintf("ALTER TABLE items ADD extra%d INT DEFAULT 7 FIRST", f.columns))
	aWhile()
}

func (f *fleet) stall() {
	release := f.primary.StallCommits(f.t)
	time.Sleep(time.Second)
	release()
}

// restartDatabase is by turns a crash and a clean restart.
func (f *fleet) restartDatabase() {
	f.restarts++
	if f.restarts%2 == 0 {
		f.primary.Shutdown(f.t)
	}
	f.primary.Restart()
	aWhile()
}

// failOver promotes a replica that lacks the last commits, whose rows are in the cache.
func (f *fleet) failOver() {
	for _, statement := range []string{"STOP REPLICA", "RESET REPLICA ALL"} { // or a restart makes it a replica again
		_, err := f.replica.DB(f.t).Exec(statement)
		must(f.t, err)
	}
	aWhile()
	f.primary.Kill()
	f.primary = f.replica
	f.appProxy.MoveTo(f.primary.Addr)
	f.followerProxy.MoveTo(f.primary.Addr)
	aWhile()
}
