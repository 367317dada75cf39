package corral_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

func TestDeadShardLeavesTheOthersCaching(t *testing.T) {
	t.Parallel()
	cluster := testenv.Cluster(t, 0)
	w := newWorld(t, func(t *testing.T) redis.UniversalClient { return cluster.Client(t) })
	l := w.instance(corral.WithRedisTimeout(time.Second), corral.WithTags[row](byParity))
	ids, home := span(1, 90), map[int]*testenv.RedisServer{}
	w.findsAll(l, ids)
	for _, id := range ids {
		home[id] = cluster.PrimaryOf(w.key(id))
	}
	braced := map[*testenv.RedisServer]bool{}
	for id := range 30 {
		braced[cluster.PrimaryOf(fmt.Sprintf("corral:%s:{}:{tenant}%d", w.name, id))] = true
	}
	equal(w, "nodes that hold keys with one hash tag", len(braced), 3)

	dead := cluster.PrimaryOf("corral:{" + w.name + "#0}:generation")
	dead.Freeze()
	defer dead.Thaw()
	w.db.write(ids...)
	w.is(l.Clear(ctx), corral.ErrPending)
	for _, id := range ids {
		if w.sees(l, id, 2); home[id] != dead {
			w.settlesOn(corral.FromRedis, l, id, 2)
		}
	}
	equal(w, "nodes down", l.Stats().RedisNodesDown, 1)

	dead.Thaw()
	for _, id := range ids {
		w.settlesOn(corral.FromRedis, l, id, 2)
	}
}

func TestMovedEntriesStayCached(t *testing.T) {
	t.Parallel()
	cluster := testenv.Cluster(t, 0)
	w := newWorld(t, func(t *testing.T) redis.UniversalClient { return cluster.Client(t) })
	l := w.instance()
	w.findsAll(l, span(1, 30))
	for _, key := range []string{w.key(1), "corral:{" + w.name + "#0}:generation"} {
		for _, node := range cluster.Nodes {
			if node != cluster.PrimaryOf(key) {
				cluster.MoveSlot(cluster.SlotOf(key), node)
				break
			}
		}
	}
	for _, reader := range []*loader{l, w.instance()} {
		w.findsAll(reader, span(1, 30))
		equal(w, "loads", w.db.loadsOf(span(1, 30)...), 30)
	}
	w.db.write(1)
	w.ok(l.Clear(ctx))
	w.sees(w.instance(), 1, 2)
}

func TestPlannedClusterFailoverLosesNoDelete(t *testing.T) {
	t.Parallel()
	cluster := testenv.Cluster(t, 1)
	w := newWorld(t, func(t *testing.T) redis.UniversalClient { return cluster.Client(t) })
	// The row is on a shard that carries no heartbeats, and the writers never read.
	id, home := 1, cluster.PrimaryOf("corral:{"+w.name+"}:roster")
	for cluster.PrimaryOf(w.key(id)) == home {
		id++
	}
	primary := cluster.PrimaryOf(w.key(id))
	replica := cluster.Nodes[3+slices.Index(cluster.Nodes, primary)].Client(t)
	replicaReads := func(o *redis.ClusterOptions) { o.ReadOnly = true }
	reader, before, after := w.instance(), w.instanceOn(cluster.Client(t, replicaReads)), w.instanceOn(cluster.Client(t, replicaReads))
	w.sees(reader, id, 1)
	w.eventually("the entry on the replica", func() bool { return slices.Contains(replica.Keys(ctx, "*").Val(), w.key(id)) })
	w.ok(replica.ConfigSet(ctx, "masterauth", "keeps it from coming back").Err())
	w.ok(primary.Client(t).ClientKillByFilter(ctx, "type", "replica").Err())

	w.db.write(id)
	w.ok(before.Invalidate(ctx, id))
	w.ok(replica.Do(ctx, "cluster", "failover", "force").Err())
	w.eventually("the demotion", func() bool { return strings.Contains(primary.Client(t).Info(ctx, "replication").Val(), "role:slave") })
	w.eventuallySees(reader, id, 2)

	w.db.write(id)
	w.ok(before.Close())
	if err := after.Invalidate(ctx, id); err != nil { // it still takes the old primary for one
		w.is(err, corral.ErrPending)
	}
	w.eventuallySees(reader, id, 3)
}

func TestClusterThatCannotBeReachedSaysWhy(t *testing.T) {
	w, server := realWorld(t)
	notACluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{server.Addr}})
	t.Cleanup(func() { _ = notACluster.Close() })
	l := w.instanceOn(notACluster, usualTimeout)
	w.sees(l, 1, 1)
	w.eventually("the report", func() bool { return l.Stats().RedisDowns == 1 })
	equal(w, "nodes down", l.Stats().RedisNodesDown, 1)
	w.mentions(l.Invalidate(ctx, 1), "cluster support disabled")
}

// shardOf returns the ids, among the first 60, whose entries live on node.
func (w *world) shardOf(cluster *testenv.RedisCluster, node *testenv.RedisServer) (there, elsewhere []int) {
	for _, id := range span(1, 60) {
		if cluster.PrimaryOf(w.key(id)) == node {
			there = append(there, id)
		} else {
			elsewhere = append(elsewhere, id)
		}
	}
	return there, elsewhere
}

func TestNewWhileAShardIsDownUsesTheOthers(t *testing.T) {
	t.Parallel()
	cluster := testenv.Cluster(t, 0)
	w := newWorld(t, func(t *testing.T) redis.UniversalClient { return cluster.Client(t) })
	dead := cluster.PrimaryOf("corral")
	there, elsewhere := w.shardOf(cluster, dead)
	dead.Kill()
	for _, node := range cluster.Nodes {
		admin := node.Client(t)
		w.eventually("the failure known", func() bool {
			return node == dead || strings.Contains(admin.ClusterNodes(ctx).Val(), "master,fail ")
		})
	}

	l := w.instance(corral.WithRedisTimeout(time.Second))
	for _, id := range elsewhere {
		w.settlesOn(corral.FromRedis, l, id, 1)
	}
	w.eventually("the shard counted as down", func() bool { w.sees(l, there[0], 1); return l.Stats().RedisNodesDown == 1 })

	dead.Restart()
	w.settlesOn(corral.FromRedis, l, there[0], 1)
	w.eventually("no node down", func() bool { return l.Stats().RedisNodesDown == 0 })
}

func TestReplacedPrimaryIsForgotten(t *testing.T) {
	t.Parallel()
	cluster := testenv.Cluster(t, 1)
	w := newWorld(t, func(t *testing.T) redis.UniversalClient { return cluster.Client(t) })
	dead := cluster.Nodes[0]
	there, _ := w.shardOf(cluster, dead)
	l := w.instance(corral.WithRedisTimeout(time.Second))
	w.settlesOn(corral.FromRedis, l, there[0], 1)

	dead.Kill()
	w.eventually("the outage", func() bool { w.sees(l, there[0], 1); return l.Stats().RedisDowns > 0 })
	w.settlesOn(corral.FromRedis, l, there[0], 1)
	w.eventually("no node down", func() bool {
		s := l.Stats()
		return s.RedisNodesDown == 0 && s.RedisUps == s.RedisDowns
	})
}

func TestSlotThatIsOnItsWayIsReadAndWritten(t *testing.T) {
	t.Parallel()
	cluster := testenv.Cluster(t, 0)
	w := newWorld(t, func(t *testing.T) redis.UniversalClient { return cluster.Client(t) })
	from := cluster.PrimaryOf(w.key(1))
	to := cluster.Nodes[(slices.Index(cluster.Nodes, from)+1)%len(cluster.Nodes)]
	source, target, slot := from.Client(t), to.Client(t), cluster.SlotOf(w.key(1))
	w.ok(target.Do(ctx, "cluster", "setslot", slot, "importing", source.ClusterMyID(ctx).Val()).Err())
	w.ok(source.Do(ctx, "cluster", "setslot", slot, "migrating", target.ClusterMyID(ctx).Val()).Err())

	l := w.instance()
	for version := 1; version <= 2; version++ {
		w.settlesOn(corral.FromRedis, l, 1, version)
		equal(w, "keys of the slot on the target", target.ClusterCountKeysInSlot(ctx, slot).Val() > 0, true)
		w.db.write(1)
		w.ok(l.Invalidate(ctx, 1))
	}
	equal(w, "loads", w.db.loadsOf(1), 2)
}
