package corral_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// beforeQuietRedial runs wait, and fails if it took so long that the dial every 10 s may have done the work.
func (w *world) beforeQuietRedial(wait func()) {
	w.Helper()
	began := time.Now()
	wait()
	w.Logf("it took %v", time.Since(began))
	w.atMost("seconds", int(time.Since(began).Seconds()), 6)
}

func (w *world) follow(replica, primary *testenv.RedisServer) {
	w.Helper()
	host, port, err := net.SplitHostPort(primary.Addr)
	w.ok(err)
	w.ok(replica.Client(w.T).Do(ctx, "replicaof", host, port).Err())
}

func TestOpenConnectionsFollowAnAddressThatMoves(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ replicated, brieflyReplicated, demoted, noInfo bool }{
		"old primary demoted":               {demoted: true},
		"old primary demoted, without INFO": {demoted: true, noInfo: true},
		"old primary left as it is":         {replicated: true},
		"old primary left by a new replica": {brieflyReplicated: true},
		"old primary left, without INFO":    {noInfo: true},
	} {
		t.Run(name, func(t *testing.T) {
			w, old := realWorld(t, "--repl-diskless-sync-delay", "0")
			next := testenv.Redis(t)
			for _, server := range []*testenv.RedisServer{old, next} {
				w.ok(server.Client(t).Do(ctx, "acl", "setuser", "app", "on", "nopass", "~*", "&*", "+@all",
					map[bool]string{true: "-info", false: "+info"}[c.noInfo]).Err())
			}
			replicate := func() {
				w.follow(next, old)
				w.eventually("the replica", func() bool { return strings.Contains(w.admin.Info(ctx, "replication").Val(), "connected_slaves:1") })
			}
			if c.replicated {
				replicate()
			}
			proxy := testenv.Proxy(t, old.Addr)
			connect := func() *loader {
				return w.instanceOn(dial(t, &redis.Options{Addr: proxy.Addr, Username: "app", Password: "any"}))
			}
			reader, writer := connect(), connect()
			w.settlesOn(corral.FromRedis, reader, 1, 1)
			w.settlesOn(corral.FromRedis, writer, 2, 1)
			if c.brieflyReplicated {
				replicate()
			}

			w.ok(next.Client(t).Do(ctx, "replicaof", "no", "one").Err())
			proxy.MoveTo(next.Addr)
			if c.demoted { // to follow a server that it cannot reach, so that it keeps its data
				w.ok(w.admin.Do(ctx, "replicaof", "127.0.0.1", testenv.FreePort(t)).Err())
			}
			w.admin = next.Client(t)
			w.db.write(1)
			w.ok(connect().Invalidate(ctx, 1))
			w.beforeQuietRedial(func() {
				w.eventuallySees(reader, 1, 2) // it has only hit since the move
				w.eventually("a write on the new primary", func() bool {
					w.sees(reader, 1, 2)
					return w.exists(1) && writer.Invalidate(ctx, 1) == nil && !w.exists(1)
				})
			})
		})
	}
}

func TestPlannedSentinelFailoverIsFollowedWhileTheOldPrimaryRuns(t *testing.T) {
	t.Parallel()
	sentinel := testenv.Sentinel(t)
	w := newWorld(t, func(t *testing.T) redis.UniversalClient { return sentinel.Client(t) })
	reader := w.instance()
	w.settlesOn(corral.FromRedis, reader, 1, 1)
	old, next := sentinel.Primary(), sentinel.Replica()
	w.ok(old.Client(t).Do(ctx, "acl", "setuser", "default", "-slaveof", "-replicaof").Err()) // it is never demoted

	monitor := redis.NewSentinelClient(&redis.Options{Addr: sentinel.Addrs[0]})
	defer monitor.Close()
	w.eventually("a failover", func() bool { return monitor.Failover(ctx, sentinel.MasterName).Err() == nil })
	w.eventually("the switch", func() bool {
		return strings.Join(monitor.GetMasterAddrByName(ctx, sentinel.MasterName).Val(), ":") == next.Addr
	})
	w.db.write(1)
	w.ok(w.instance().Invalidate(ctx, 1))
	w.beforeQuietRedial(func() { w.eventuallySees(reader, 1, 2) })
}

func TestNewRefusesASentinelClientForReplicas(t *testing.T) {
	t.Parallel()
	sentinel := testenv.Sentinel(t)
	w := newWorld(t, func(t *testing.T) redis.UniversalClient { return sentinel.Client(t) })
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{MasterName: sentinel.MasterName, Addrs: sentinel.Addrs, ReadOnly: true})
	defer rdb.Close()
	var err error
	w.eventually("a refusal", func() bool { // New does not wait long for a connection
		var l *loader
		l, err = corral.New(rdb, w.name, w.db.one, w.base...)
		if err == nil {
			w.ok(l.Close())
		}
		return err != nil
	})
	w.mentions(err, "ReadOnly")
}

func TestReplicaIsNeverRead(t *testing.T) {
	w, server := realWorld(t)
	w.settlesOn(corral.FromRedis, w.instance(), 1, 1)
	w.ok(w.admin.Do(ctx, "replicaof", "127.0.0.1", testenv.FreePort(t)).Err())
	w.db.write(1)
	l := w.instance()
	w.sees(l, 1, 2)
	w.mentions(l.Invalidate(ctx, 1), "is a replica")
	equal(w, "nodes down", l.Stats().RedisNodesDown, 1)

	w.ok(server.Client(t).Do(ctx, "replicaof", "no", "one").Err())
	w.settlesOn(corral.FromRedis, l, 1, 2)
}
