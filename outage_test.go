package corral_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

func TestReadsSurviveRedisAndLostDeletesAreMadeGood(t *testing.T) {
	for name, fault := range map[string]func(*testenv.FaultProxy){
		"refusing": (*testenv.FaultProxy).Cut, "frozen": (*testenv.FaultProxy).Blackhole, "mute": (*testenv.FaultProxy).DropReplies,
	} {
		t.Run(name, func(t *testing.T) {
			w, server := realWorld(t)
			w.base = append(w.base, corral.WithTags[row](byParity))
			l, proxy := w.proxied(server, corral.WithMaxLoads(4))
			other := w.instance(corral.WithLocal(10))
			w.findsAll(other, []int{1, 2})
			fault(proxy)
			w.db.write(1, 2)
			w.is(l.Invalidate(ctx, 1), corral.ErrPending)
			w.is(l.InvalidateTags(ctx, "parity:0"), corral.ErrPending)
			w.findsAll(l, span(1, 200))
			w.atMost("loads at once", w.db.read(&w.db.peak), 4)
			equal(w, "pending", l.Stats().PendingInvalidations, 2)
			equal(w, "nodes down", l.Stats().RedisNodesDown, 1)

			proxy.Restore()
			w.settlesOn(corral.FromRedis, l, 1, 2)
			w.settlesOn(corral.FromRedis, l, 2, 2)
			w.eventually("the replay", func() bool { return l.Stats().PendingInvalidations == 0 })
			w.sees(other, 1, 2)
			w.sees(other, 2, 2)
			equal(w, "log lines", strings.Count(w.logs.String(), "Redis is not answering"), 1)
		})
	}
}

func TestPendingKeyIsNotReadFromRedis(t *testing.T) {
	w, server := realWorld(t)
	w.ok(w.admin.Do(ctx, "acl", "setuser", "app", "on", "nopass", "~*", "&*", "+@all").Err())
	l := w.instanceOn(dial(t, &redis.Options{Addr: server.Addr, Username: "app", Password: "any"}), corral.WithLocal(10))
	w.findsAll(l, []int{1, 2})
	w.ok(w.admin.Do(ctx, "acl", "setuser", "app", "-del").Err())
	w.db.write(1)
	w.is(l.Invalidate(ctx, 1), corral.ErrPending)
	w.sees(l, 1, 2)
	w.sees(l, 2, 1)
	equal(w, "loads of another key", w.db.loadsOf(2), 1)

	err := l.Close()
	w.is(err, corral.ErrPending)
	w.mentions(err, w.key(1))
}

func TestCloseDeliversWhatIsPending(t *testing.T) {
	w, server := realWorld(t)
	l, proxy := w.proxied(server)
	other := w.instance()
	w.sees(other, 1, 1)
	proxy.Cut()
	w.db.write(1)
	w.is(l.Invalidate(ctx, 1), corral.ErrPending)
	proxy.Restore()
	w.ok(l.Close())
	w.sees(other, 1, 2)
}

func TestTooManyPendingInvalidationsBecomeAClear(t *testing.T) {
	w, server := realWorld(t)
	l, proxy := w.proxied(server)
	other := w.instance()
	w.sees(other, 1, 1)
	proxy.Cut()
	w.db.write(1)
	w.is(l.Invalidate(ctx, span(1, 100_010)...), corral.ErrPending)
	w.atMost("pending", l.Stats().PendingInvalidations, 10)
	proxy.Restore()
	w.eventuallySees(other, 1, 2)
}

func TestNewSucceedsWithRedisDown(t *testing.T) {
	w, server := realWorld(t)
	server.Kill()
	l := w.instance(usualTimeout, corral.WithLocal(10), w.bloom())
	w.sees(l, 1, 1)
	w.sees(l, 5000, 0)
	equal(w, "keys that Warm could not store", len(keyErrors(w, l.Warm(ctx, corral.KeysOf(2)))), 1)
	w.eventually("the real cause", func() bool { return strings.Contains(w.logs.String(), "connection refused") })
	server.Restart()
	w.filterReady(l)
	w.eventually("caching", func() bool { w.sees(l, 2, 1); return w.exists(2) })
}

func TestCallerDeadlineHoldsOnAFrozenRedis(t *testing.T) {
	w, server := realWorld(t)
	l := w.instance(corral.WithRedisTimeout(time.Hour)) // only the callers' contexts can end these calls
	w.sees(l, 1, 1)
	server.Freeze()
	defer server.Thaw()
	short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	w.is(receive(t, start(short, l, 1)).err, context.DeadlineExceeded)

	w.db.write(1)
	short, cancel = context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	w.is(l.Invalidate(short, 1), corral.ErrPending)
}

func TestInvalidateWorksOnACancelledContext(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance()
	w.sees(l, 1, 1)
	gone, cancel := context.WithCancel(ctx)
	cancel()
	w.ok(l.Invalidate(gone, 1))
	equal(w, "the entry is there", w.exists(1), false)
}

func TestOutageIsCoalescedPacedAndAbsorbed(t *testing.T) {
	w, server := realWorld(t)
	plain, absorbing := w.instance(usualTimeout), w.instance(usualTimeout, corral.WithLocal(10), corral.WithOutageTTL(time.Minute))
	brief := w.instance(usualTimeout, corral.WithLocal(10), corral.WithOutageTTL(shortTTL))
	server.Kill()

	g := w.db.hold(t, 2)
	var replies []<-chan reply
	for range 100 {
		replies = append(replies, start(ctx, plain, 1))
	}
	w.eventually("all but three callers sharing", func() bool { return plain.Stats().SharedLoads >= 97 })
	g.open()
	for _, ch := range replies {
		w.gives(ch, 1)
	}
	w.atMost("loads", w.db.loadsOf(1), 4)

	for range 50 {
		w.sees(absorbing, 2, 1)
	}
	w.atMost("loads with a local tier", w.db.loadsOf(2), 2)
	w.sees(brief, 2, 1)
	w.db.write(2)
	w.is(absorbing.Invalidate(ctx, 2), corral.ErrPending)
	w.sees(absorbing, 2, 2)
	time.Sleep(shortTTL + time.Millisecond)
	w.sees(brief, 2, 2)

	w.db.failWith(errDown)
	began := time.Now()
	for range 100 {
		_, _ = plain.Get(ctx, 3)
	}
	w.atMost("loads of a failing key", w.db.loadsOf(3), 2+int(time.Since(began)/shortTTL))
	server.Restart()
}

func TestFullRedis(t *testing.T) {
	w, _ := realWorld(t)
	writer, reader := w.instance(), w.instance(corral.WithLocal(10), w.bloom())
	w.filterReady(reader)
	w.sees(reader, 5000, 0)
	w.settlesOn(corral.FromLocal, reader, 1, 1)
	g := w.db.hold(t, 1)
	underWay := start(ctx, writer, 3)
	g.await(t)
	w.ok(w.admin.ConfigSet(ctx, "maxmemory", "1").Err())
	g.open()
	w.gives(underWay, 1)
	equal(w, "a mutex left by a refused fill", w.exists(3), false)

	w.db.write(1, 5000)
	w.ok(writer.Invalidate(ctx, 1, 5000))
	w.sees(reader, 1, 2)
	w.sees(reader, 5000, 1)
	w.ok(writer.Clear(ctx))
	w.findsAll(writer, span(1, 20))
	equal(w, "nodes down", writer.Stats().RedisNodesDown, 0)

	w.ok(w.admin.ConfigSet(ctx, "maxmemory", "0").Err())
	w.settlesOn(corral.FromRedis, writer, 2, 1)
}

func TestScriptFlushGoesUnnoticed(t *testing.T) {
	w, _ := realWorld(t)
	l := w.instance(corral.WithLocal(10))
	stop := make(chan struct{})
	var flusher sync.WaitGroup
	flusher.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(200 * time.Microsecond):
				w.admin.ScriptFlush(ctx)
			}
		}
	})
	defer flusher.Wait()
	defer close(stop)
	for version := 1; version <= 100; version++ {
		w.sees(l, 1, version)
		w.sees(l, 1, version)
		w.db.write(1)
		w.ok(l.Invalidate(ctx, 1))
	}
	equal(w, "loads", w.db.loadsOf(1), 100)
	equal(w, "Redis errors", l.Stats().RedisErrors, 0)
}

// stall makes this process, and not Redis, the reason for a timeout.
type stall struct {
	*spy
	next chan time.Duration
}

func (s stall) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "mget" && len(s.next) > 0 {
			time.Sleep(<-s.next)
		}
		return next(ctx, cmd)
	}
}

func TestABusyProcessDoesNotBlameRedis(t *testing.T) {
	w := simpleWorld(t)
	w.sees(w.instance(), 1, 1)
	rdb, pause := w.connect(), stall{new(spy), make(chan time.Duration, 1)}
	rdb.AddHook(pause)
	l := w.instanceOn(rdb, corral.WithRedisTimeout(500*time.Millisecond))
	pause.next <- time.Second
	equal(w, "source", w.sees(l, 1, 1).Source, corral.FromRedis)
	equal(w, "breaker trips", l.Stats().RedisDowns, 0)
}
