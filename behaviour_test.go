package corral_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/corraltest"
	"github.com/corral/corral/internal/testenv"
)

// behaviours hold on every topology and with any options.
var behaviours = map[string]func(*world){
	"reads through":                 readsThrough,
	"one load for the fleet":        oneLoadForTheFleet,
	"old row is not written back":   oldRowIsNotWrittenBack,
	"invalidation in mid-load":      invalidationInMidLoad,
	"a later caller after a write":  laterCallerRejectsAnEarlierRead,
	"other instances see the write": otherInstancesSeeTheWrite,
	"null does not hide an insert":  nullDoesNotHideAnInsert,
	"a cancelled caller is alone":   cancelledCallerFailsAlone,
	"values are private":            valuesArePrivate,
	"batches of any size":           batchesOfAnySize,
	"overlapping batches":           overlappingBatches,
	"dependents follow":             dependentsFollowTheirRows,
	"odd keys":                      oddKeys,
	"warm and refresh":              warmAndRefresh,
	"the mutex is never left":       mutexIsNeverLeftBehind,
}

var optionSets = map[string]func(*world) []option{
	"defaults": func(*world) []option { return nil },
	"everything": func(w *world) []option {
		return []option{
			corral.WithLocal(10_000), corral.WithBatch(w.db.many), corral.WithTags[row](byParity),
			corral.WithLogicalExpiry(time.Hour), corral.WithBloom[row](10_000, w.db.ids),
		}
	},
}

func runBehaviours(t *testing.T, connect func(*testing.T) redis.UniversalClient) {
	for set, options := range optionSets {
		for name, behaviour := range behaviours {
			t.Run(set+"/"+name, func(t *testing.T) {
				w := newWorld(t, connect)
				w.base = append(w.base, options(w)...)
				behaviour(w)
			})
		}
	}
}

func TestOnOneRedis(t *testing.T) {
	t.Parallel()
	runBehaviours(t, at(testenv.Redis(t).Addr))
}

func TestOnEmbeddedRedis(t *testing.T) {
	t.Parallel()
	runBehaviours(t, at(corraltest.New(t).Addr()))
}

func TestOnRESP2(t *testing.T) {
	t.Parallel()
	addr := testenv.Redis(t).Addr
	runBehaviours(t, func(t *testing.T) redis.UniversalClient {
		return dial(t, &redis.Options{Addr: addr, Protocol: 2, DB: 3, PoolSize: 2})
	})
}

func TestOnSentinel(t *testing.T) {
	t.Parallel()
	sentinel := testenv.Sentinel(t)
	connect := func(t *testing.T) redis.UniversalClient { return sentinel.Client(t) }
	t.Run("before a failover", func(t *testing.T) { runBehaviours(t, connect) })
	t.Run("through a failover", func(t *testing.T) { deleteSurvivesFailover(newWorld(t, connect), sentinel) })
	t.Run("after a failover", func(t *testing.T) { runBehaviours(t, connect) })
}

func TestOnCluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.Cluster(t, 1)
	connect := func(t *testing.T) redis.UniversalClient { return cluster.Client(t) }
	t.Run("at rest", func(t *testing.T) { runBehaviours(t, connect) })
	t.Run("with replica reads", func(t *testing.T) {
		runBehaviours(t, func(t *testing.T) redis.UniversalClient {
			return cluster.Client(t, func(o *redis.ClusterOptions) { o.ReadOnly = true })
		})
	})
	t.Run("while slots move", func(t *testing.T) {
		for name, behaviour := range behaviours {
			t.Run(name, func(t *testing.T) {
				w := newWorld(t, connect)
				w.base = append(w.base, corral.WithLocal(1000))
				w.slotsMove = true
				defer keepMovingSlots(w, cluster)()
				behaviour(w)
			})
		}
	})
}

// keepMovingSlots migrates the slots that a behaviour uses most, until stop is called.
func keepMovingSlots(w *world, cluster *testenv.RedisCluster) (stop func()) {
	var slots []int
	for _, key := range []string{w.key(1), "corral:{" + w.name + "}:", w.key(2), "corral:{" + w.name + "#0}:"} {
		slots = append(slots, cluster.SlotOf(key))
	}
	stopped := make(chan struct{})
	var mover sync.WaitGroup
	mover.Go(func() {
		for i := 0; ; i++ {
			cluster.MoveSlot(slots[i%len(slots)], cluster.Nodes[rand.N(3)])
			select {
			case <-stopped:
				return
			default:
			}
		}
	})
	return func() {
		close(stopped)
		mover.Wait()
	}
}

// deleteSurvivesFailover loses a delete, by keeping it from the replica that then takes over.
func deleteSurvivesFailover(w *world, sentinel *testenv.RedisSentinel) {
	writer, reader := w.instance(usualTimeout), w.instance(usualTimeout, corral.WithLocal(100))
	w.settlesOn(corral.FromLocal, reader, 1, 1)
	primary, replica := sentinel.Primary().Client(w), sentinel.Replica().Client(w)
	w.eventually("the entry on the replica", func() bool { return replica.Exists(ctx, w.key(1)).Val() == 1 })
	w.ok(replica.ConfigSet(ctx, "masterauth", "keeps it from coming back").Err())
	w.ok(primary.ClientKillByFilter(ctx, "type", "replica").Err())

	w.db.write(1)
	w.ok(writer.Invalidate(ctx, 1))
	equal(w, "entries left on the replica", replica.Exists(ctx, w.key(1)).Val(), 1)
	sentinel.Failover()

	w.eventually("the new row, cached", func() bool {
		version, info := w.version(reader, 1)
		return version == 2 && info.Source == corral.FromLocal && reader.Stats().LocalTrusted
	})
	w.sees(w.instance(), 1, 2)
}
