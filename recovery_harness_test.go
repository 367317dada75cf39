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

// The rows that lose touches. Those below 1000 exist from the start.
const (
	updatedRow = 1
	taggedRow  = 2
	nullRow    = 5000 // cached as a null, then inserted
	newRow     = 5001 // inserted without ever being read
)

// deployment is a world whose Redis can come back older.
type deployment struct {
	*world
	// freeze fixes the data that will come back, and rollBack brings it back.
	freeze, rollBack func()
}

// rights are the rules of an ACL user, and nil stands for the default user.
type rights []string

var (
	withoutPubSub = rights{"~*", "+@all", "resetchannels"}
	// withoutInfo is the ACL that the first release documented.
	withoutInfo = rights(strings.Fields("~corral:* resetchannels &corral:* +get +mget +set +del +exists +pttl +pexpire " +
		"+persist +getrange +setrange +append +strlen +incrby +hget +hgetall +hset +hdel +eval +evalsha +publish " +
		"+subscribe +unsubscribe +cluster|slots +cluster|shards +command +asking +readonly +getex"))
)

// login creates the user on the servers, and returns its name and password.
func (r rights) login(t *testing.T, servers ...*testenv.RedisServer) (user, password string) {
	if r == nil {
		return "", ""
	}
	command := []any{"acl", "setuser", "app", "on", "nopass"}
	for _, rule := range r {
		command = append(command, rule)
	}
	for _, server := range servers {
		if err := server.Client(t).Do(ctx, command...).Err(); err != nil {
			t.Fatal(err)
		}
	}
	return "app", "any"
}

func newDeployment(t *testing.T, connect func(*testing.T) redis.UniversalClient) *deployment {
	w := newWorld(t, connect)
	w.base = append(w.base, corral.WithRedisTimeout(2*time.Second), corral.WithTags[row](tagOfOneRow), corral.WithBatch(w.db.many))
	return &deployment{world: w}
}

func tagOfOneRow(id int) []string {
	if id == taggedRow {
		return []string{"tag"}
	}
	return nil
}

// restarting is one server that restarts from a snapshot.
func restarting(t *testing.T, r rights) *deployment {
	var args []string
	options := redis.Options{}
	if r != nil {
		args = append([]string{"--user", "app", "on", "nopass"}, r...) // ACL SETUSER would not survive
		options.Username, options.Password = "app", "any"
	}
	server := testenv.Redis(t, args...)
	options.Addr = server.Addr
	d := newDeployment(t, func(t *testing.T) redis.UniversalClient { return dial(t, new(options)) })
	d.freeze, d.rollBack = server.Save, server.Restart
	return d
}

// movingAddress is a primary and a replica behind one address, as at a hosted service.
func movingAddress(t *testing.T, r rights) *deployment {
	primary := testenv.Redis(t)
	replica, address := primary.Replica(t), testenv.Proxy(t, primary.Addr)
	user, password := r.login(t, primary, replica)
	d := newDeployment(t, func(t *testing.T) redis.UniversalClient {
		return dial(t, &redis.Options{Addr: address.Addr, Username: user, Password: password})
	})
	d.freeze = func() { replica.FallBehind(primary) }
	d.rollBack = func() {
		replica.Promote()
		address.MoveTo(replica.Addr)
		primary.Kill()
	}
	return d
}

func onSentinel(t *testing.T, r rights) (*deployment, *testenv.RedisSentinel) {
	s := testenv.Sentinel(t)
	user, password := r.login(t, s.Primary(), s.Replica())
	return newDeployment(t, func(t *testing.T) redis.UniversalClient {
		client := redis.NewFailoverClient(&redis.FailoverOptions{
			MasterName: s.MasterName, SentinelAddrs: s.Addrs, Username: user, Password: password,
		})
		t.Cleanup(func() { _ = client.Close() })
		return client
	}), s
}

func sentinelFailover(t *testing.T, r rights) *deployment {
	d, s := onSentinel(t, r)
	d.freeze, d.rollBack = func() { s.Replica().FallBehind(s.Primary()) }, s.Failover
	return d
}

// plannedFailover has the writes go to the old primary after the replica has been promoted.
func plannedFailover(t *testing.T, r rights) *deployment {
	d, s := onSentinel(t, r)
	d.freeze, d.rollBack = s.BeginFailover, s.AwaitSwitch
	return d
}

func onCluster(t *testing.T, r rights, replicas int) (*deployment, *testenv.RedisCluster) {
	c := testenv.Cluster(t, replicas)
	user, password := r.login(t, c.Nodes...)
	return newDeployment(t, func(t *testing.T) redis.UniversalClient {
		return c.Client(t, func(o *redis.ClusterOptions) { o.Username, o.Password = user, password })
	}), c
}

// clusterFailover replaces the primary of the shard that holds updatedRow.
func clusterFailover(t *testing.T, r rights) *deployment {
	d, c := onCluster(t, r, 1)
	key := d.key(updatedRow)
	if slices.Equal(r, onlyShop) {
		key = fmt.Sprintf("shop:corral:%s:%d", d.name, updatedRow)
	}
	primary := c.PrimaryOf(key)
	replica := c.ReplicaOf(primary)
	d.freeze, d.rollBack = func() { replica.FallBehind(primary) }, func() { c.TakeOver(replica) }
	return d
}

// warm caches the rows that lose touches.
func (d *deployment) warm(l *loader) {
	d.Helper()
	d.settlesOn(corral.FromRedis, l, updatedRow, 1)
	d.settlesOn(corral.FromRedis, l, taggedRow, 1)
	d.settlesOn(corral.FromRedis, l, nullRow, 0)
}

// lose makes writes of each kind, whose invalidations a rollBack will lose.
func (d *deployment) lose(writer *loader) {
	d.Helper()
	d.db.write(updatedRow, taggedRow, nullRow, newRow)
	d.deliver(func() error { return writer.Invalidate(ctx, updatedRow, nullRow, newRow) })
	d.deliver(func() error { return writer.InvalidateTags(ctx, "tag") })
}

// deliver repeats an invalidation until it returns nil, which is where the promise starts.
func (d *deployment) deliver(invalidate func() error) {
	d.Helper()
	d.eventually("an invalidation return nil", func() bool { return invalidate() == nil })
}

var afterLose = map[int]int{updatedRow: 2, taggedRow: 2, nullRow: 1, newRow: 1}

func (d *deployment) seesAllWrites(readers ...*loader) {
	d.Helper()
	for _, l := range readers {
		for id, version := range afterLose {
			d.sees(l, id, version)
		}
	}
}

// oldRowsEndWithinASecond reads until a while after the readers' caches work again. An old row shows that
// its reader has reached the new primary, so the last must come within a second of the first.
func (d *deployment) oldRowsEndWithinASecond(readers ...*loader) {
	d.Helper()
	firstOld := map[*loader]time.Time{}
	var rightSince time.Time
	d.eventually("right answers from the cache", func() bool {
		for _, l := range readers {
			for id, want := range afterLose {
				began := time.Now()
				got, info := d.version(l, id)
				if got != want && firstOld[l].IsZero() {
					firstOld[l] = time.Now()
				}
				if late := began.Sub(firstOld[l]); got != want && late > time.Second {
					d.Fatalf("row %d is at version %d in %v, %v after the first old row\n%s", id, got, info.Source, late, d.logs.String())
				}
				if got != want || info.Source == corral.FromLoad {
					rightSince = time.Now()
				}
			}
		}
		if rightSince.IsZero() {
			rightSince = time.Now()
		}
		return d.noticedNewServer() && time.Since(rightSince) > 300*time.Millisecond
	})
}

func (d *deployment) noticedNewServer() bool { return d.cacheWasKept() || d.cacheWasVoided() }

func (d *deployment) cacheWasKept() bool {
	return strings.Contains(d.logs.String(), "the cache was kept")
}

func (d *deployment) cacheWasVoided() bool {
	return strings.Contains(d.logs.String(), "may have lost invalidations")
}

// snapshotStored waits until Redis holds a Bloom filter.
func (w *world) snapshotStored() {
	w.Helper()
	w.eventually("the snapshot", func() bool { return w.admin.StrLen(ctx, "corral:{"+w.name+"}:bloom").Val() > 100 })
}

// mortal starts an instance, and returns a function that makes it go silent as a crash would.
func (w *world) mortal(options ...option) (l *loader, crash func()) {
	rdb := w.connect()
	return w.instanceOn(rdb, options...), func() { w.ok(rdb.Close()) }
}
