package corral_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// fromAOF restarts a server whose append-only file has lost its end.
func fromAOF(t *testing.T) *deployment {
	dir := t.TempDir()
	server := testenv.Redis(t, "--appendonly", "yes", "--appendfsync", "always", "--dir", dir)
	d := newDeployment(t, at(server.Addr))
	var file string
	var size int64
	d.freeze = func() {
		file = filepath.Join(dir, "appendonly.aof") // before Redis 7
		if parts, _ := filepath.Glob(filepath.Join(dir, "*", "*.incr.aof")); parts != nil {
			file = parts[0]
		}
		info, err := os.Stat(file)
		d.ok(err)
		size = info.Size()
	}
	d.rollBack = func() {
		server.Kill()
		d.ok(os.Truncate(file, size))
		server.Restart()
	}
	return d
}

var restarts = map[string]func(*testing.T) *deployment{
	"without INFO": func(t *testing.T) *deployment { return restarting(t, withoutInfo) },
	"AOF":          fromAOF,
	"snapshot of a primary with a replica": func(t *testing.T) *deployment {
		server := testenv.Redis(t)
		server.Replica(t)
		d := newDeployment(t, at(server.Addr))
		d.freeze, d.rollBack = server.Save, server.Restart
		return d
	},
	"Cluster": func(t *testing.T) *deployment {
		d, c := onCluster(t, nil, 0)
		each := func(do func(*testenv.RedisServer)) func() {
			return func() {
				for _, node := range c.Nodes {
					do(node)
				}
			}
		}
		d.freeze, d.rollBack = each((*testenv.RedisServer).Save), each((*testenv.RedisServer).Restart)
		return d
	},
}

func TestRestartGivesNoOldRowToRunningInstances(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"without INFO", "snapshot of a primary with a replica"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := restarts[name](t)
			writer, plain, tiered := d.instance(), d.instance(), d.instance(corral.WithLocal(10), d.bloom())
			d.warm(plain)
			d.snapshotStored()
			d.freeze()
			d.lose(writer)
			d.ok(writer.Close())
			d.rollBack()
			d.eventually("caching, with right answers all the way", func() bool {
				d.seesAllWrites(plain, tiered)
				return d.sees(plain, updatedRow, 2).Source == corral.FromRedis && tiered.Stats().BloomReady
			})
			d.seesAllWrites(plain, tiered)
		})
	}
}

func TestRestartGivesNoOldRowToNewInstances(t *testing.T) {
	t.Parallel()
	for name, deploy := range restarts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := deploy(t)
			writer, builder := d.instance(), d.instance(d.bloom())
			d.warm(writer)
			d.snapshotStored()
			d.freeze()
			d.lose(writer)
			d.ok(writer.Close())
			d.ok(builder.Close())
			d.rollBack()

			// Another Loader sees the restart first, on the client that one of the readers will use.
			rdb := d.connect()
			other := open(t, rdb, "other", d.db.one)
			d.settlesOn(corral.FromRedis, other, 9, 1)
			plain := d.instanceOn(rdb)
			d.seesAllWrites(plain)
			filtered := d.instance(d.bloom())
			d.seesAllWrites(filtered)
			d.filterReady(filtered)
			d.seesAllWrites(plain, filtered)
		})
	}
}

func TestRestartDoesNotUndoAClear(t *testing.T) {
	t.Parallel()
	d := restarting(t, withoutPubSub)
	writer := d.instance()
	d.warm(writer)
	d.freeze()
	d.db.write(updatedRow)
	d.ok(writer.Clear(ctx))
	d.ok(writer.Close())
	d.rollBack()
	d.sees(d.instance(), updatedRow, 2)
}

func TestRestartDoesNotReviveARevokedLoad(t *testing.T) {
	t.Parallel()
	d := restarting(t, nil)
	slow, writer := d.instance(corral.WithMutex(patience)), d.instance()
	g := d.db.hold(t, 1)
	reply := start(ctx, slow, updatedRow)
	g.await(t)
	d.freeze()
	d.lose(writer)
	d.ok(writer.Close())
	d.rollBack()
	d.settlesOn(corral.FromRedis, slow, 9, 1)
	g.open()
	d.gives(reply, 1)
	d.seesAllWrites(slow, d.instance())
}

func TestEntriesAreLoadedOnceAfterARestart(t *testing.T) {
	t.Parallel()
	d := restarting(t, nil)
	first := d.instance()
	d.findsAll(first, span(1, 50))
	d.ok(first.Close())
	d.freeze()
	d.rollBack()
	for range 3 {
		l := d.instance()
		d.findsAll(l, span(1, 50))
		d.ok(l.Close())
	}
	equal(d.world, "loads", d.db.loadsOf(span(1, 50)...), 100)
}

func TestRestartOfOneShardSparesTheOthers(t *testing.T) {
	t.Parallel()
	d, c := onCluster(t, nil, 0)
	l, ids := d.instance(), span(1, 60)
	d.findsAll(l, ids)
	restarted := c.PrimaryOf(d.key(updatedRow))
	restarted.Save()
	restarted.Restart()
	for _, id := range ids {
		d.settlesOn(corral.FromRedis, l, id, 1)
		equal(d.world, "loaded again", d.db.loadsOf(id) > 1, c.PrimaryOf(d.key(id)) == restarted)
	}
}

// Such an entry is stamped from a generation on the node that it came from, which does not restart.
func TestRestartGivesNoOldRowFromASlotThatHadMoved(t *testing.T) {
	t.Parallel()
	d, c := onCluster(t, nil, 0)
	writer, target := d.instance(), c.Nodes[0]
	if target == c.PrimaryOf(d.key(updatedRow)) {
		target = c.Nodes[1]
	}
	d.warm(writer)
	c.MoveSlot(c.SlotOf(d.key(updatedRow)), target)
	d.settlesOn(corral.FromRedis, writer, updatedRow, 1)
	target.Save()
	d.lose(writer)
	d.ok(writer.Close())
	target.Restart()
	l := d.instance()
	d.settlesOn(corral.FromRedis, l, updatedRow, 2)
}

// serverRecord is where a single Redis records which process its data is current on.
const serverRecord = "corral:{#0}:server"

func TestSnapshotWithoutARecordIsNotBelieved(t *testing.T) {
	t.Parallel()
	d := restarting(t, nil)
	first := d.instance()
	d.warm(first)
	d.ok(first.Close())
	equal(d.world, "records deleted", d.admin.Del(ctx, serverRecord).Val(), 1) // as if evicted, or before an upgrade
	d.freeze()
	writer := d.instance()
	equal(d.world, "source without a record", d.sees(writer, updatedRow, 1).Source, corral.FromRedis)
	d.lose(writer)
	d.ok(writer.Close())
	d.rollBack()
	d.seesAllWrites(d.instance())
}

func TestLostOrDamagedRecordCostsNoLoad(t *testing.T) {
	t.Parallel()
	d := restarting(t, nil)
	first := d.instance()
	d.warm(first)
	d.ok(first.Close()) // it would void once more if the record were gone when it found the restart
	d.freeze()
	d.rollBack() // the record then holds a void, which a new one must carry on
	a, b := d.instance(), d.instance()
	d.findsAll(a, span(10, 29))
	for version, damage := range []func() redis.Cmder{
		func() redis.Cmder { return d.admin.Del(ctx, serverRecord) },
		func() redis.Cmder { return d.admin.Set(ctx, serverRecord, "no hash", 0) },
		func() redis.Cmder { return d.admin.HSet(ctx, serverRecord, "term", "no number") },
	} {
		d.ok(damage().Err())
		d.eventually("a new record", func() bool { term, _ := d.admin.HGet(ctx, serverRecord, "term").Int64(); return term > 0 })
		d.db.write(9)
		d.ok(a.Invalidate(ctx, 9))
		d.sees(b, 9, version+2)
		d.findsAll(b, span(10, 29))
	}
	equal(d.world, "loads", d.db.loadsOf(span(10, 29)...), 20)
	equal(d.world, "the record expires", d.admin.PTTL(ctx, serverRecord).Val() > 0, true)
}

func TestRestartOfAFullRedis(t *testing.T) {
	t.Parallel()
	d := restarting(t, nil)
	writer := d.instance()
	d.warm(writer)
	d.freeze()
	d.lose(writer)
	d.ok(writer.Close())
	d.rollBack()
	d.eventually("a full Redis", func() bool { return d.admin.ConfigSet(ctx, "maxmemory", "1").Err() == nil })
	l := d.instance()
	d.seesAllWrites(l)
	d.ok(l.Invalidate(ctx, updatedRow))
	d.ok(d.admin.ConfigSet(ctx, "maxmemory", "0").Err())
	d.settlesOn(corral.FromRedis, l, taggedRow, 2)
}

func TestClientsWithAndWithoutInfoShareACache(t *testing.T) {
	w, server := realWorld(t)
	user, password := withoutInfo.login(t, server)
	limited := func() *loader {
		return w.instanceOn(dial(t, &redis.Options{Addr: server.Addr, Username: user, Password: password}))
	}
	full := w.instance()
	w.settlesOn(corral.FromRedis, limited(), 1, 1)
	w.findsAll(full, span(10, 29))
	for _, open := range []func() *loader{limited, func() *loader { return w.instance() }, limited} {
		l := open()
		w.findsAll(l, span(10, 29))
		w.ok(l.Close())
	}
	equal(w, "loads", w.db.loadsOf(span(10, 29)...), 20)
}

// Behind a proxy, or when a backup is restored in place, the server can go back and still seem the same.
func TestDataThatGoesBackOnTheSameServer(t *testing.T) {
	t.Parallel()
	d := restarting(t, nil)
	writer, reader := d.instance(), d.instance(corral.WithLocal(10))
	d.warm(writer)
	const backUp, restore = `
		for _, key in ipairs(redis.call('KEYS', 'corral:*')) do redis.call('COPY', key, 'backup:' .. key) end return 0`, `
		for _, key in ipairs(redis.call('KEYS', 'backup:*')) do redis.call('RENAME', key, string.sub(key, 8)) end return 0`
	d.ok(d.admin.Eval(ctx, backUp, nil).Err())
	d.lose(writer)
	d.ok(writer.Close())
	d.awaitHeartbeats(2)
	d.ok(d.admin.Eval(ctx, restore, nil).Err())
	d.oldRowsEndWithinASecond(reader)
}

// awaitHeartbeats waits until the server's record has been renewed that often.
func (w *world) awaitHeartbeats(n int) {
	w.Helper()
	for range n {
		before := w.admin.HGet(ctx, serverRecord, "clock").Val()
		w.eventually("a heartbeat", func() bool { return w.admin.HGet(ctx, serverRecord, "clock").Val() != before })
	}
}

func TestRestartDoesNotHideAMemberThatIsCutOff(t *testing.T) {
	t.Parallel()
	for name, snapshot := range map[string]bool{"empty": false, "from a snapshot before it joined": true} {
		t.Run(name, func(t *testing.T) {
			w, server := realWorld(t)
			d, writer := &deployment{world: w}, w.instance()
			if snapshot {
				w.rosterMatures()
				server.Save()
			}
			reader, proxy := w.proxied(server, corral.WithLocal(10))
			w.settlesOn(corral.FromLocal, reader, 1, 1)
			proxy.Blackhole()
			server.Restart()
			w.db.write(1)
			d.deliver(func() error { return writer.Invalidate(ctx, 1) })
			w.sees(reader, 1, 2)
		})
	}
}
