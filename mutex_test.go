package corral_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/entry"
)

func TestLoadLongerThanItsLeaseIsCached(t *testing.T) {
	w := simpleWorld(t)
	const lease = 600 * time.Millisecond
	a, b := w.instance(corral.WithMutex(lease)), w.instance(corral.WithMutex(lease))
	g := w.db.hold(t, 1)
	holder := start(ctx, a, 1)
	g.await(t)
	waiter := start(ctx, b, 1)
	leaseEnd := func() int64 { return entry.Time(w.admin.GetRange(ctx, w.key(1), 12, 17).Val()) }
	first := leaseEnd()
	w.eventually("a renewal after the first lease would have ended", func() bool { return leaseEnd() > first+lease.Milliseconds() })
	g.open()
	w.gives(holder, 1)
	w.gives(waiter, 1)
	equal(w, "source", w.sees(b, 1, 1).Source, corral.FromRedis)
	equal(w, "loads", w.db.loadsOf(1), 1)
}

func TestWaiterTakesOverFromADeadHolder(t *testing.T) {
	w, server := realWorld(t)
	a, proxy := w.proxied(server, corral.WithMutex(300*time.Millisecond), corral.WithRedisTimeout(patience))
	b := w.instance()
	old := w.db.hold(t, 1)
	holder := start(ctx, a, 1)
	old.await(t)
	proxy.Blackhole() // its renewals stop, and arrive late

	w.db.write(1)
	successor := w.db.hold(t, 1)
	waiter := start(ctx, b, 1)
	successor.await(t)
	proxy.Restore()
	old.open()
	w.gives(holder, 1)
	equal(w, "revoked fills", a.Stats().RevokedFills, 1)
	equal(w, "the successor's mutex stands", w.exists(1), true)

	successor.open()
	w.gives(waiter, 2)
	equal(w, "source", w.sees(a, 1, 2).Source, corral.FromRedis)
}

func TestRenewalEndsWithTheLoad(t *testing.T) {
	w := simpleWorld(t)
	l, commands := w.spiedInstance(corral.WithMutex(20*time.Millisecond), corral.WithLoadTimeout(100*time.Millisecond))
	stuck := make(chan struct{})
	defer close(stuck)
	w.db.on(func(context.Context, []int) error { <-stuck; return nil }) // it ignores its context
	_, err := l.Get(ctx, 1)
	w.is(err, context.DeadlineExceeded)

	w.eventually("the renewals ending", func() bool {
		before := commands.count(w.key(1))
		time.Sleep(100 * time.Millisecond)
		return commands.count(w.key(1)) == before
	})
	w.db.on(nil)
	w.sees(w.instance(), 1, 1)
}

func TestMaxWaitLoadsUncached(t *testing.T) {
	for name, impatient := range map[string]option{
		"short": corral.WithMaxWait(20 * time.Millisecond), "zero": corral.WithMaxWait(0), "no mutex": corral.WithMutex(0),
	} {
		t.Run(name, func(t *testing.T) {
			w := simpleWorld(t)
			a, b, g := w.instance(), w.instance(impatient), w.db.hold(t, 1)
			holder := start(ctx, a, 1)
			g.await(t)
			equal(w, "source", w.sees(b, 1, 1).Source, corral.FromLoad)
			g.open()
			w.gives(holder, 1)
			equal(w, "revoked fills", a.Stats().RevokedFills, 0)
		})
	}
}

func TestOnlyLeasesWithWaitersPublishTheirEnd(t *testing.T) {
	w := simpleWorld(t)
	a, b := w.instance(corral.WithLocal(100)), w.instance(corral.WithLocal(100))
	w.ok(a.Invalidate(ctx, 1000)) // which teaches Redis the script that looks for waiters
	listener := w.admin.PSubscribe(ctx, "corral:*:wake", "marker")
	defer func() { _ = listener.Close() }()
	for range 2 {
		_, err := listener.Receive(ctx)
		w.ok(err)
	}
	messages := listener.Channel()
	for id := range 50 {
		w.version(a, id)
	}
	w.ok(a.Invalidate(ctx, 1))
	w.ok(w.admin.Publish(ctx, "marker", "").Err())
	equal(w, "the first message after cold reads and a write", receive(t, messages).Channel, "marker")

	for id, end := range map[int]func(*gate){100: func(g *gate) { g.open() }, 101: func(*gate) { w.ok(a.Invalidate(ctx, 101)) }} {
		g := w.db.hold(t, 1)
		holder := start(ctx, a, id)
		g.await(t)
		waiter := start(ctx, b, id)
		w.eventually("the waiter's mark", func() bool { return w.admin.GetRange(ctx, w.key(id), 18, 18).Val() == "W" })
		end(g)
		message := receive(t, messages)
		equal(w, "channel", message.Channel, "corral:{"+w.name+"}:wake")
		equal(w, "the start of the message", message.Payload[:2], "\x01w")
		g.open()
		w.gives(holder, 1)
		w.gives(waiter, 1)
	}
}

func TestAMessageEndsAWait(t *testing.T) {
	w := simpleWorld(t)
	lasting := corral.Settings(corral.WithMutex(time.Hour), corral.WithMaxWait(time.Hour), corral.WithFirstPoll(time.Hour))
	a, b := w.instance(lasting), w.instance(lasting)
	for id, end := range map[int]func(*gate) error{
		1: func(g *gate) error { g.open(); return nil },
		2: func(*gate) error { return a.Invalidate(ctx, 2) },
		3: func(*gate) error { return a.Clear(ctx) },
	} {
		g := w.db.hold(t, 1)
		holder := start(ctx, a, id)
		g.await(t)
		waiter := start(ctx, b, id)
		w.eventually("the waiter's mark", func() bool { return w.admin.GetRange(ctx, w.key(id), 18, 18).Val() == "W" })
		w.ok(end(g))
		w.gives(waiter, 1)
		g.open()
		w.gives(holder, 1)
	}
}

func TestAKeyHasAtMostTwoLoadsUnderConstantWrites(t *testing.T) {
	w := simpleWorld(t)
	l, g := w.instance(), w.db.hold(t, 2)
	var replies []<-chan reply
	for version := range 20 {
		replies = append(replies, start(ctx, l, 1))
		if version < 2 {
			g.await(t)
		}
		w.eventually("the miss", func() bool { return l.Stats().Misses == uint64(version+1) })
		w.db.write(1)
		w.ok(l.Invalidate(ctx, 1))
	}
	g.open()
	for i, ch := range replies {
		if r := receive(t, ch); r.err != nil || r.Version < i+1 {
			t.Fatalf("read %d gave version %d, %v", i, r.Version, r.err)
		}
	}
	w.atMost("loads at once", w.db.read(&w.db.peak), 2)
	w.atMost("loads", w.db.loadsOf(1), 4)
}

func TestWaitersStopQueueingForLeasesThatEndUnfilled(t *testing.T) {
	w := simpleWorld(t)
	never := corral.WithLifetime(func(int, row) corral.Lifetime { return corral.Lifetime{NoCache: true} })
	const instances = 6
	// The first two loads end one after the other. The rest end only if they all run at once.
	var loads atomic.Int64
	var waiting, together sync.WaitGroup
	waiting.Add(1)
	together.Add(instances - 2)
	w.db.on(func(context.Context, []int) error {
		if loads.Add(1) <= 2 {
			waiting.Wait()
			time.Sleep(500 * time.Millisecond)
		} else {
			together.Done()
			together.Wait()
		}
		return nil
	})
	var replies []<-chan reply
	for range instances {
		l := w.instance(never)
		replies = append(replies, start(ctx, l, 1))
		w.eventually("a load or a wait", func() bool { s := l.Stats(); return s.Waits > 0 || s.LoadsInFlight > 0 })
	}
	waiting.Done()
	for _, ch := range replies {
		w.gives(ch, 1)
	}
}

func TestAClaimWhoseReplyIsLostIsReleasedAndNeverUsed(t *testing.T) {
	w, server := realWorld(t)
	rdb, hook := server.Client(t), loseClaimReply{new(spy), w.key(1), make(chan string, 1)}
	rdb.AddHook(hook)
	l := w.instanceOn(rdb, corral.WithMutex(time.Hour), corral.WithMaxWait(time.Hour))
	w.sees(l, 2, 1) // sees to the generation, so that the next claim travels alone
	w.gives(start(ctx, l, 1), 1)
	equal(w, "source", w.sees(l, 1, 1).Source, corral.FromRedis)
	equal(w, "filled under the unconfirmed token", w.admin.GetRange(ctx, w.key(1), 4, 11).Val() == receive(t, hook.lost), false)
}

// loseClaimReply loses the reply to the first claim on a key, and keeps its token.
type loseClaimReply struct {
	*spy
	key  string
	lost chan string
}

func (h loseClaimReply) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := next(ctx, cmd); cmd.Name() != "set" || cmd.Args()[1] != h.key || len(h.lost) > 0 {
			return err
		}
		if cmd.NoRetry() { // or else go-redis would have sent it again
			h.lost <- string(cmd.Args()[2].([]byte)[4:12])
		}
		return errors.New("connection reset")
	}
}

func TestBuildsThatTagDifferentlyRespectEachOthersLeases(t *testing.T) {
	w := simpleWorld(t)
	builds := []*loader{w.instance(), w.instance(corral.WithTags[row](byParity))}
	g := w.db.hold(t, 1)
	holder := start(ctx, builds[0], 1)
	g.await(t)
	waiter := start(ctx, builds[1], 1)
	w.eventually("the wait", func() bool { return builds[1].Stats().Waits == 1 })
	g.open()
	w.gives(holder, 1)
	w.gives(waiter, 1)
	for _, l := range builds {
		equal(w, "source", w.sees(l, 1, 1).Source, corral.FromRedis)
	}
}

func TestGenerationOutlivesALoad(t *testing.T) {
	w := simpleWorld(t)
	w.sees(w.instance(), 2, 1)
	generation := "corral:{" + w.name + "#0}:generation"
	w.ok(w.admin.PExpire(ctx, generation, patience).Err())
	g := w.db.hold(t, 1)
	loading := start(ctx, w.instance(), 1)
	g.await(t)
	equal(w, "the generation was extended", w.admin.PTTL(ctx, generation).Val() > time.Minute, true)
	g.open()
	w.gives(loading, 1)
}
