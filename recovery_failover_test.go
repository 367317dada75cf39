package corral_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

var failovers = map[string]func(*testing.T, rights) *deployment{
	"moving address": movingAddress, "Sentinel": sentinelFailover, "planned": plannedFailover, "Cluster": clusterFailover,
}

// fate is what becomes of a writer between its invalidations and the failover.
type fate string

const (
	runs    fate = "runs"
	closes  fate = "closes"
	crashes fate = "crashes"
	// sharesClient is a Loader that closes while another keeps its client in use.
	sharesClient fate = "closes on a shared client"
)

func TestFailoverEndsOldRowsWithinASecond(t *testing.T) {
	t.Parallel()
	type scenario struct {
		failover, user string
		writer         fate
	}
	// TestFailoverUnderSteadyWritesKeepsTheCache has the writers that run.
	scenarios := []scenario{
		{"moving address", "all rights", crashes}, {"moving address", "all rights", sharesClient},
		{"moving address", "no pub/sub", closes}, {"moving address", "no INFO", runs},
		{"planned", "all rights", closes}, {"Cluster", "all rights", closes},
	}
	for _, s := range scenarios {
		t.Run(fmt.Sprintf("%s, %s, the writer %s", s.failover, s.user, s.writer), func(t *testing.T) {
			t.Parallel()
			d := failovers[s.failover](t, map[string]rights{"no pub/sub": withoutPubSub, "no INFO": withoutInfo}[s.user])
			rdb := d.connect()
			writer, plain, tiered := d.instanceOn(rdb), d.instance(), d.instance(corral.WithLocal(10), d.bloom())
			d.warm(writer)
			if s.user != "no pub/sub" {
				d.snapshotStored()
			}
			if s.writer == sharesClient {
				open(t, rdb, "other", d.db.one)
			}
			d.freeze()
			d.lose(writer)
			switch s.writer {
			case closes, sharesClient:
				d.ok(writer.Close())
			case crashes:
				d.ok(rdb.Close())
			}
			d.rollBack()
			d.oldRowsEndWithinASecond(plain, tiered)
			late := d.instance(d.bloom())
			if s.user != "no pub/sub" {
				d.filterReady(late, tiered)
			}
			d.seesAllWrites(late, tiered)
		})
	}
}

// keepsTheCache runs a test whose clients must all reach a new primary within a second. On a starved
// machine they may not, and then voiding is right. So a run in which this process stalled is repeated.
func keepsTheCache(t *testing.T, run func(*testing.T) (kept bool)) {
	t.Parallel()
	for attempt := range 4 {
		var kept bool
		stall := longestStall(func() {
			t.Run(fmt.Sprint("attempt ", attempt+1), func(t *testing.T) { kept = run(t) })
		})
		if kept || t.Failed() {
			return
		}
		if stall < 50*time.Millisecond {
			t.Fatal("the cache was voided")
		}
		t.Logf("the cache was voided, in a run with a stall of %v", stall)
	}
	t.Fatal("the cache was never kept")
}

// longestStall returns the longest that a goroutine had to wait for its turn while fn ran.
func longestStall(fn func()) (longest time.Duration) {
	running, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for running.Err() == nil {
			began := time.Now()
			time.Sleep(time.Millisecond)
			longest = max(longest, time.Since(began))
		}
	})
	defer watching.Wait()
	defer stop()
	fn()
	return
}

// writeSteadily has each writer update and invalidate rows of its own, until stop is called.
func (d *deployment) writeSteadily(writers ...*loader) (stop func()) {
	running, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	for i, writer := range writers {
		all.Go(func() {
			for n := 0; running.Err() == nil; n++ {
				id := 10 + 20*i + n%20
				d.db.write(id)
				_ = writer.Invalidate(ctx, id) // what is pending is checked below
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	d.Cleanup(cancel)
	return func() {
		cancel()
		all.Wait()
		for _, writer := range writers {
			d.eventually("no pending invalidation", func() bool { return writer.Stats().PendingInvalidations == 0 })
		}
	}
}

func TestFailoverUnderSteadyWritesKeepsTheCache(t *testing.T) {
	t.Parallel()
	for name, user := range map[string]rights{"moving address": withoutPubSub, "Sentinel": nil, "planned": nil, "Cluster": onlyShop} {
		t.Run(name, func(t *testing.T) {
			keepsTheCache(t, func(t *testing.T) bool {
				d := failovers[name](t, user)
				if slices.Equal(user, onlyShop) {
					d.base = append(d.base, shopPrefix)
				}
				a, b, reader := d.instance(), d.instance(corral.WithLocal(10), d.bloom()), d.instance()
				d.ok(a.Clear(ctx))
				time.Sleep(600 * time.Millisecond) // a heartbeat shows that the replica has this, so it must not be repeated
				ids := span(1, 1000)
				d.findsAll(reader, ids)
				d.warm(a)
				stop := d.writeSteadily(a, b)
				d.freeze()
				d.lose(a)
				d.rollBack()
				d.oldRowsEndWithinASecond(reader, b)
				stop()

				before := d.db.loadsOf(ids...)
				rows, err := reader.GetMany(ctx, ids)
				d.ok(err)
				loads := d.db.loadsOf(ids...) - before
				current, _ := d.db.many(ctx, ids)
				for _, id := range ids {
					equal(d.world, fmt.Sprint("version of row ", id), rows[id].Version, current[id].Version)
				}
				t.Logf("%d of %d rows were loaded again, of which 40 had been written", loads, len(ids))
				return loads <= len(ids)/10
			})
		})
	}
}

func TestFailoverKeepsTheCacheWhenInstancesComeAndGo(t *testing.T) {
	keepsTheCache(t, func(t *testing.T) bool {
		d := movingAddress(t, nil)
		reader, gone := d.instance(), d.instance()
		dead, crash := d.mortal()
		d.warm(reader)
		d.ok(gone.Invalidate(ctx, 9))
		d.ok(dead.Invalidate(ctx, 9))
		d.ok(gone.Close())
		crash()
		d.eventually("the dead client's line lapse", func() bool { return d.clientsOnRecord() == 1 })
		d.freeze()
		d.lose(d.instance()) // the replica has never heard of this writer
		d.rollBack()
		d.oldRowsEndWithinASecond(reader)
		return !d.cacheWasVoided()
	})
}

func (d *deployment) clientsOnRecord() int { return d.fieldsOf(serverRecord, "client:") }

func TestWriterThatLivesOnlyWhileTheReplicaIsBehind(t *testing.T) {
	t.Parallel()
	for name, user := range map[string]rights{"all rights": nil, "no pub/sub": withoutPubSub} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := movingAddress(t, user)
			reader := d.instance()
			d.warm(reader)
			d.freeze()
			writer, crash := d.mortal()
			d.lose(writer)
			crash()
			d.rollBack()
			d.oldRowsEndWithinASecond(reader)
		})
	}
}

func TestFailoverThatNobodyWatched(t *testing.T) {
	t.Parallel()
	for name, freezeEarly := range map[string]bool{"the replica lists the writer": false, "it lists nobody": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := movingAddress(t, nil)
			first := d.instance()
			d.warm(first)
			d.ok(first.Close())
			if freezeEarly {
				d.freeze()
			}
			writer := d.instance()
			if !freezeEarly {
				d.ok(writer.Invalidate(ctx, 9))
				d.freeze()
			}
			d.lose(writer)
			d.ok(writer.Close())
			d.rollBack()
			d.oldRowsEndWithinASecond(d.instance(corral.WithLocal(10)))
		})
	}
}

// split is a primary and its promoted replica, both taking writes. The writer's address leads to the old one.
type split struct {
	*deployment
	old, promoted         *testenv.RedisServer
	readersAt, writerAt   *testenv.FaultProxy
	plain, tiered, writer *loader
}

func newSplit(t *testing.T, writersRights rights) *split {
	t.Parallel()
	s := &split{old: testenv.Redis(t)}
	s.promoted = s.old.Replica(t)
	s.readersAt, s.writerAt = testenv.Proxy(t, s.old.Addr), testenv.Proxy(t, s.old.Addr)
	s.deployment = newDeployment(t, at(s.readersAt.Addr))
	s.plain, s.tiered = s.instance(), s.instance(corral.WithLocal(10), s.bloom())
	user, password := writersRights.login(t, s.old, s.promoted)
	s.writer = s.instanceOn(dial(t, &redis.Options{Addr: s.writerAt.Addr, Username: user, Password: password}))
	s.warm(s.writer)
	s.snapshotStored()
	s.promoted.FallBehind(s.old)
	s.promoted.Promote()
	move(s.readersAt, s.promoted)
	s.eventually("the readers give up on the writer", s.cacheWasVoided)
	s.warm(s.plain)
	s.settlesOn(corral.FromLocal, s.tiered, updatedRow, 1)
	s.filterReady(s.tiered)
	return s
}

// move changes where an address leads, and closes its connections.
func move(address *testenv.FaultProxy, to *testenv.RedisServer) {
	address.MoveTo(to.Addr)
	address.Cut()
	address.Restore()
}

func (s *split) eventuallySeesAllWrites() {
	s.Helper()
	for id, version := range afterLose {
		s.eventuallySees(s.plain, id, version)
		s.eventuallySees(s.tiered, id, version)
	}
}

func TestWriterThatSwitchesLateRepeatsItsInvalidations(t *testing.T) {
	s := newSplit(t, withoutPubSub)
	s.lose(s.writer)
	move(s.writerAt, s.promoted)
	s.eventuallySeesAllWrites()
}

func TestWriterThatClosesOnAPrimaryThatTheOthersHaveLeft(t *testing.T) {
	s := newSplit(t, nil)
	s.lose(s.writer)
	s.writerAt.MoveTo(s.promoted.Addr) // its connections stay
	s.ok(s.writer.Close())
	s.eventuallySeesAllWrites()
}

// The old primary's record still names it, and it has never restarted.
func TestAddressThatMovesBack(t *testing.T) {
	s := newSplit(t, nil)
	s.ok(s.writer.Close())
	s.lose(s.plain)
	move(s.readersAt, s.old)
	s.eventually("the readers on the old primary", func() bool {
		s.seesAllWrites(s.plain)
		return s.sees(s.plain, updatedRow, 2).Source == corral.FromRedis
	})
	s.seesAllWrites(s.plain, s.tiered)
}

func TestTwoFailoversInARow(t *testing.T) {
	t.Parallel()
	for name, chained := range map[string]bool{"to a replica of the second primary": true, "to another replica of the first": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first := testenv.Redis(t)
			second := first.Replica(t)
			source := map[bool]*testenv.RedisServer{true: second, false: first}[chained]
			third, address := source.Replica(t), testenv.Proxy(t, first.Addr)
			d := newDeployment(t, at(address.Addr))
			reader, writer := d.instance(corral.WithLocal(10)), d.instance()
			d.warm(writer)
			if !chained {
				third.FallBehind(first)
			}
			second.FallBehind(first)
			second.Promote()
			move(address, second)
			d.eventually("the first failover", d.noticedNewServer)
			d.warm(writer)

			if chained {
				third.FallBehind(second)
			}
			brief := d.instance()
			d.lose(brief)
			d.ok(brief.Close())
			third.Promote()
			move(address, third)
			d.eventually("the second failover", d.cacheWasVoided)
			d.oldRowsEndWithinASecond(reader, writer)
		})
	}
}

func TestFailoverToAFullRedis(t *testing.T) {
	t.Parallel()
	primary := testenv.Redis(t)
	replica, address := primary.Replica(t), testenv.Proxy(t, primary.Addr)
	d := newDeployment(t, at(address.Addr))
	writer, reader := d.instance(), d.instance()
	d.warm(reader)
	replica.FallBehind(primary)
	d.lose(writer)
	replica.Promote()
	d.ok(replica.Client(t).ConfigSet(ctx, "maxmemory", "1").Err())
	move(address, replica)
	d.eventually("the recovery", d.noticedNewServer)
	d.seesAllWrites(reader)
	d.ok(writer.Invalidate(ctx, updatedRow))
}
