package corralbinlog_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/corralbinlog"
	"github.com/corral/corral/internal/testenv"
)

func TestRecovery(t *testing.T) {
	shareServers(t, handOver, leaderCutOff, leaderWithoutDatabase, closedTarget, pendingIsNotDelivery, newRuleInADeploy,
		positionRolledBack, positionLost, fullRedis, prefixAndCluster, replayAcrossAnAlter, purgedLog, longBacklog, resetLog,
		demotedForAWhile, databaseRestarts, failover)
}

const visit = "UPDATE users SET visits = visits + 1 WHERE id = "

func (w *world) positionKey() string {
	w.Helper()
	var keys []string
	eventually(w, "a stored position", func() bool {
		keys = w.rdb.Keys(ctx, "*:position").Val()
		return len(keys) == 1
	})
	return keys[0]
}

// awaitStored waits until Redis has the position that f has now.
func (w *world) awaitStored(f *corralbinlog.Follower) (key, value string) {
	w.Helper()
	key = w.positionKey()
	eventually(w, "the position to be stored", func() bool {
		value = w.rdb.Get(ctx, key).Val()
		return strings.Contains(value, fmt.Sprintf(`"Offset":%d,`, f.Stats().Offset))
	})
	return key, value
}

// leaderAndStandby starts the leader on first's connections, and the other on w's.
func (w *world) leaderAndStandby(first *world) (leader *corralbinlog.Follower, standby watched) {
	ids := newSpy[int]("ids")
	leader = first.join(corralbinlog.Keys("users", newSpy[int]("ids"), "id"))
	w.settle(leader)
	w.awaitStored(leader)
	standby = watched{w, w.join(corralbinlog.Keys("users", ids, "id")), []taker{ids}}
	w.settle(standby.follower)
	if standby.follower.Stats().Leader || !leader.Stats().Leader {
		w.Fatalf("leader %+v, standby %+v", leader.Stats(), standby.follower.Stats())
	}
	return leader, standby
}

func handOver(w *world) {
	leader, standby := w.leaderAndStandby(w)
	standby.expect("", visit+"1")
	must(w, leader.Close())
	must(w, leader.Close())
	standby.expect("2", visit+"2")
}

func leaderCutOff(w *world) {
	proxy, first := testenv.Proxy(w, w.redis.Addr), *w
	first.rdb = redis.NewClient(&redis.Options{Addr: proxy.Addr})
	defer first.rdb.Close()
	leader, standby := w.leaderAndStandby(&first)
	proxy.Blackhole()
	eventually(w, "the standby to take over", func() bool { return standby.follower.Stats().Leader && !leader.Stats().Leader })
	standby.expect("1", visit+"1")
}

func leaderWithoutDatabase(w *world) {
	proxy, first := testenv.Proxy(w, w.server.Addr), *w
	first.dsn = w.dsnAt(proxy.Addr)
	_, standby := w.leaderAndStandby(&first)
	proxy.Cut()
	standby.expect("1", visit+"1")
}

func closedTarget(w *world) {
	closed, open := w.users(), w.users()
	first := w.follow(corralbinlog.Keys("users", closed, "id"))
	second := w.join(corralbinlog.Keys("users", open, "id"))
	w.reads(open, 1, "ann")
	must(w, closed.Close())
	w.exec("UPDATE users SET email = 'amy' WHERE id = 1")
	w.settle(second)
	w.reads(open, 1, "amy")
	eventually(w, "ErrClosed", func() bool { return errors.Is(first.Stats().Err, corral.ErrClosed) })
}

func pendingIsNotDelivery(w *world) {
	ids := newSpy[int]("ids")
	rule := corralbinlog.Keys("users", ids, "id")
	v := w.watch([]taker{ids}, rule)
	pending := func(key string) error {
		if key == "1" {
			return corral.ErrPending
		}
		return nil
	}
	ids.answerWith(pending)
	w.exec(visit + "1")
	eventually(w, "the lag to grow", func() bool { return v.follower.Stats().Lag > time.Second })
	w.exec(visit + "2")
	eventually(w, "a later key", func() bool { return ids.has("2") })
	ids.answerWith(nil)
	v.expect("1 2")

	// What was pending when an instance ended is delivered by the next.
	ids.answerWith(pending)
	w.exec(visit+"1", visit+"2")
	eventually(w, "a later key", func() bool { return ids.has("2") })
	v.follower.Close()
	ids.answerWith(nil)
	v.follower = w.join(rule)
	v.expect("1 2")
}

func newRuleInADeploy(w *world) {
	ids, emails := newSpy[int]("ids"), newSpy[string]("emails")
	w.follow(corralbinlog.Keys("users", ids, "id"))
	v := watched{w, w.join(corralbinlog.Keys("users", ids, "id"), corralbinlog.Keys("users", emails, "email")), []taker{emails}}
	v.expect("CLEAR")
	v.expect("ann", visit+"1")
}

func positionRolledBack(w *world) {
	v := w.watchUsers()
	key, old := w.awaitStored(v.follower)
	v.expect("1|ann", visit+"1")
	w.awaitStored(v.follower)
	must(w, w.rdb.Set(ctx, key, old, 0).Err())
	eventually(w, "a replay", func() bool { return v.spies[0].(*spy[int]).has("1") })
	v.expect("1|ann")
}

func positionLost(w *world) {
	v := w.watchUsers()
	for _, lose := range []func(key string){
		func(string) { w.redis.Restart() },
		func(key string) { w.rdb.Set(ctx, key, "damaged", 0) },
	} {
		key, _ := w.awaitStored(v.follower)
		lose(key)
		eventually(w, "a Clear", func() bool { return v.spies[0].(*spy[int]).has("CLEAR") })
		v.expect("CLEAR|CLEAR")
	}
}

func fullRedis(w *world) {
	users := w.users()
	w.reads(users, 1, "ann")
	must(w, w.rdb.ConfigSet(ctx, "maxmemory", "1").Err())
	w.exec("UPDATE users SET email = 'amy' WHERE id = 1")
	w.follow(corralbinlog.Keys("users", users, "id"))
	w.reads(users, 1, "amy")
}

func prefixAndCluster(w *world) {
	w.rdb = testenv.Cluster(w, 0).Client(w, func(o *redis.ClusterOptions) { o.ReadOnly = true })
	users := w.users(corral.WithPrefix("shop:"))
	f, err := corralbinlog.Start(w.rdb, w.dsn, "main", corralbinlog.Keys("users", users, "id"))
	must(w, err)
	defer f.Close()
	w.settle(f)
	w.reads(users, 1, "ann")
	w.exec("UPDATE users SET email = 'amy' WHERE id = 1")
	w.settle(f)
	w.reads(users, 1, "amy")
	node, err := w.rdb.(*redis.ClusterClient).MasterForKey(ctx, "{main}")
	must(w, err)
	eventually(w, "the lease and the position", func() bool { return len(node.Keys(ctx, "shop:corral:{main}:binlog:*").Val()) == 2 })
}

// whileAway stops the follower, runs change, and starts it again.
func (w *world) whileAway(change func()) watched {
	ids := newSpy[int]("ids")
	rule := corralbinlog.Keys("users", ids, "id")
	v := w.watch([]taker{ids}, rule)
	v.follower.Close()
	change()
	v.follower = w.join(rule)
	w.settle(v.follower)
	return v
}

func (v watched) expectCleared(cause string) {
	v.Helper()
	v.expect("CLEAR")
	if clears := v.follower.Stats().Clears; clears[cause] == 0 {
		v.Errorf("no Clear for %q: %v", cause, clears)
	}
	v.expect("2", visit+"2")
}

func replayAcrossAnAlter(w *world) {
	w.whileAway(func() { w.exec(visit+"1", "FLUSH BINARY LOGS", visit+"2") }).expect("1 2")
	w = newWorld(w.TB, w.server)
	// Read by today's columns, the old event does not fit.
	w.whileAway(func() { w.exec(visit+"1", "ALTER TABLE users MODIFY team INT FIRST") }).expectCleared("schema_change")
}

func purgedLog(w *world) {
	w.whileAway(func() {
		w.exec(visit+"1", "FLUSH BINARY LOGS")
		eventually(w, "the purge", func() bool {
			file, _ := w.endOfLog()
			_, _ = w.db.Exec("PURGE BINARY LOGS TO '" + file + "'") // a file that is still in use stays
			return len(w.rows("SHOW BINARY LOGS")) == 1
		})
	}).expectCleared("lost_position")
}

func longBacklog(w *world) {
	w.whileAway(func() {
		w.exec("CREATE TABLE blobs (b LONGBLOB) ENGINE = MyISAM", "INSERT INTO blobs SELECT REPEAT('x', 7000000) FROM "+numbers(1))
	}).expectCleared("backlog")
}

// resetLog leaves a file with the same name as the position's, and a transaction that ends at its offset.
func resetLog(w *world) {
	reset := func() {
		if _, err := w.db.Exec("RESET MASTER"); err != nil {
			w.exec("RESET BINARY LOGS AND GTIDS")
		}
	}
	reset()
	v := w.whileAway(func() {
		time.Sleep(time.Second) // a file's time has whole seconds
		reset()
		w.exec("INSERT INTO marks VALUES (-1)")
	})
	v.expectCleared("lost_position")

	reset()
	eventually(w, "a Clear", func() bool {
		w.exec(visit + "2")
		return v.spies[0].(*spy[int]).has("CLEAR")
	})
}

func demotedForAWhile(w *world) {
	if w.variable("log_slave_updates") == "1" {
		w.Skip("as a replica, this server would log every change")
	}
	v := w.watchUsers()
	w.exec("SET GLOBAL read_only = ON")
	defer w.exec("SET GLOBAL read_only = OFF")
	w.refused("does not log what it replicates", corralbinlog.Clear("users", w.marks))
	eventually(w, "an error", func() bool { return v.follower.Stats().Err != nil })
	v.expect("CLEAR|CLEAR", "SET GLOBAL read_only = OFF")
}

func databaseRestarts(w *world) {
	v := w.watchUsers()
	w.server.Shutdown(w)
	w.server.Restart()
	v.expect("1|ann", visit+"1")

	w.server.Restart()
	v.expectClear("crash", "CLEAR|CLEAR")
	v.follower.Close()
	if kills := w.rows("SHOW GLOBAL STATUS LIKE 'Com_kill'")[0][1]; kills != "0" {
		w.Errorf("KILL was sent %s times", kills)
	}
}

// failover moves the address and leaves the old primary running, with the follower's connections open.
func failover(w *world) {
	proxy := testenv.Proxy(w, w.server.Addr)
	w.dsn = w.dsnAt(proxy.Addr)
	v := w.watchUsers()

	w.server = testenv.DefaultMySQL(w)
	w.create()
	proxy.MoveTo(w.server.Addr)
	v.expectClear("failover", "CLEAR|CLEAR")
	v.expect("1|ann", visit+"1")
}
