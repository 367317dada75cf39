package corral_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

func TestMemberThatMissesAMessageServesNothingOld(t *testing.T) {
	for name, fault := range map[string]func(*testenv.FaultProxy){
		"subscription cut":    (*testenv.FaultProxy).CutSubscribers,
		"subscription silent": (*testenv.FaultProxy).BlackholeSubscribers,
		"cut off":             (*testenv.FaultProxy).Cut,
		"frozen link":         (*testenv.FaultProxy).Blackhole,
	} {
		t.Run(name, func(t *testing.T) {
			w, server := realWorld(t)
			writer := w.instance()
			reader, proxy := w.proxied(server, corral.WithLocal(10), corral.WithOutageTTL(0), w.bloom())
			w.filterReady(reader)
			w.sees(reader, 5000, 0)
			w.settlesOn(corral.FromLocal, reader, 1, 1)
			w.settlesOn(corral.FromLocal, reader, 2, 1)
			w.rosterMatures()
			fault(proxy)
			w.db.write(1, 2, 5000, 5001)
			w.ok(writer.Invalidate(ctx, 1, 2, 5000, 5001))
			w.sees(reader, 1, 2)
			w.sees(reader, 5000, 1)

			proxy.Restore()
			w.eventually("trust", func() bool { s := reader.Stats(); return s.LocalTrusted && s.BloomReady })
			w.sees(reader, 2, 2)
			w.sees(reader, 5001, 1)
			equal(w, "scans", w.db.read(&w.db.scans), 1)
		})
	}
}

// rosterMatures waits until writers believe the roster.
func (w *world) rosterMatures() {
	w.eventually("a roster over a second old", func() bool {
		clock, _ := w.admin.HGet(ctx, "corral:{"+w.name+"}:roster", "clock").Int()
		return clock > 1000
	})
}

func (w *world) members() int { return w.fieldsOf("corral:{"+w.name+"}:roster", "member:") }

func (w *world) fieldsOf(key, prefix string) (n int) {
	for _, field := range w.admin.HKeys(ctx, key).Val() {
		if strings.HasPrefix(field, prefix) {
			n++
		}
	}
	return n
}

func TestOnlyTheFirstWriteWaitsForADeadMember(t *testing.T) {
	w, server := realWorld(t)
	writer, commands := w.spiedInstance()
	dying, proxy := w.proxied(server, corral.WithLocal(10))
	leaving := w.instance(corral.WithLocal(10))
	w.eventually("two members", func() bool { return w.members() == 2 })
	w.ok(leaving.Close())
	equal(w, "members after a Close", w.members(), 1)

	w.settlesOn(corral.FromLocal, dying, 1, 1)
	w.rosterMatures()
	proxy.Cut()
	w.ok(writer.Invalidate(ctx, 1))
	equal(w, "the dead member trusts its tier", dying.Stats().LocalTrusted, false)
	before := commands.count(":changes")
	w.ok(writer.Invalidate(ctx, 1))
	equal(w, "messages for the second write, which repeats none", commands.count(":changes")-before, 1)
}

func TestLocalTierIsRightAfterAFlush(t *testing.T) {
	w, _ := realWorld(t)
	writer, reader := w.instance(), w.instance(corral.WithLocal(10))
	for version := 1; version < 20; version++ {
		w.settlesOn(corral.FromLocal, reader, 1, version)
		w.ok(w.admin.FlushAll(ctx).Err())
		w.db.write(1)
		w.ok(writer.Invalidate(ctx, 1))
		w.sees(reader, 1, version+1)
	}
}

func TestFetchThatAnInvalidationOvertakesIsNotKept(t *testing.T) {
	w := simpleWorld(t)
	writer := w.instance()
	w.sees(writer, 1, 1)
	rdb, hook := w.connect(), &afterRead{spy: new(spy), key: w.key(1), do: make(chan func(), 1)}
	rdb.AddHook(hook)
	reader := w.instanceOn(rdb, corral.WithLocal(10))
	hook.do <- func() {
		w.db.write(1)
		w.ok(writer.Invalidate(ctx, 1))
	}
	w.sees(reader, 1, 1)
	w.sees(reader, 1, 2)
}

// afterRead runs a function between Redis's reply about a key and its use.
type afterRead struct {
	*spy
	key string
	do  chan func()
}

func (h *afterRead) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		if strings.Contains(fmt.Sprint(cmds), h.key) && len(h.do) > 0 {
			(<-h.do)()
		}
		return err
	}
}

func TestLocalEntryEndsWithTheOneInRedis(t *testing.T) {
	w := simpleWorld(t)
	other, l, id := w.instance(), w.instance(corral.WithLocal(10)), 0
	w.eventually("a read before the entry's end", func() bool {
		id++
		w.sees(other, id, 1)
		w.ok(w.admin.PExpire(ctx, w.key(id), 500*time.Millisecond).Err())
		return w.sees(l, id, 1).Source == corral.FromRedis
	})
	w.db.write(id)
	w.eventually("the entry's end", func() bool { return !w.exists(id) })
	time.Sleep(20 * time.Millisecond) // the embedded Redis counts in ticks
	w.sees(l, id, 2)
}

func TestLocalTierIsBounded(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithLocal(100), corral.WithBatch(w.db.many))
	w.eventually("50 rows in the tier", func() bool {
		_, _ = l.GetMany(ctx, span(1, 50))
		before := l.Stats().LocalHits
		_, _ = l.GetMany(ctx, span(1, 50))
		return l.Stats().LocalHits-before == 50
	})
	_, err := l.GetMany(ctx, span(5000, 6000))
	w.ok(err)
	w.eventually("the nulls' own bound", func() bool { return l.Stats().LocalEntries <= 50+11 })
	equal(w, "rows after a flood of nulls", l.Stats().LocalEntries >= 50, true)
	_, err = l.GetMany(ctx, span(1, 1000))
	w.ok(err)
	w.eventually("the bound on entries", func() bool { return l.Stats().LocalEntries <= 100+11 })

	large := open(t, w.admin, "large", func(context.Context, int) ([]byte, error) { return make([]byte, 100_000), nil },
		corral.WithLocal(1000, corral.LocalMaxBytes(1_000_000)))
	_, err = large.GetMany(ctx, span(1, 50))
	w.ok(err)
	w.eventually("the bound on bytes", func() bool { n := large.Stats().LocalEntries; return n > 0 && n < 10 })
}

func TestLoadersOnOneClientShareASubscriber(t *testing.T) {
	w, server := realWorld(t)
	rdb := server.Client(t)
	subscribers := func() int {
		return strings.Count(w.admin.Do(ctx, "client", "list", "type", "pubsub").String(), "addr=") / 2
	}
	a, b := w.instanceOn(rdb, corral.WithLocal(10)), w.instanceOn(rdb, corral.WithLocal(10))
	other := open(t, rdb, "other", w.db.one, corral.WithLocal(10))
	equal(w, "subscriber connections", subscribers(), 1)

	w.settlesOn(corral.FromLocal, b, 1, 1)
	w.db.write(1)
	w.ok(a.Invalidate(ctx, 1))
	w.ok(a.Close())
	w.settlesOn(corral.FromLocal, b, 1, 2)
	w.ok(b.Close())
	w.ok(other.Close())
	w.eventually("no subscriber", func() bool { return subscribers() == 0 })
}

func TestWithoutPubSubResultsStayRight(t *testing.T) {
	w, server := realWorld(t)
	w.ok(w.admin.Do(ctx, "acl", "setuser", "deaf", "on", "nopass", "~*", "+@all", "resetchannels").Err())
	deaf := w.instanceOn(dial(t, &redis.Options{Addr: server.Addr, Username: "deaf", Password: "any"}), corral.WithLocal(10), w.bloom())
	hearing := w.instance(corral.WithLocal(10))
	for version, writer := range []*loader{hearing, deaf} {
		w.settlesOn(corral.FromRedis, deaf, 1, version+1)
		w.settlesOn(corral.FromLocal, hearing, 1, version+1)
		w.db.write(1)
		w.ok(writer.Invalidate(ctx, 1))
		w.sees(hearing, 1, version+2)
		w.sees(deaf, 1, version+2)
	}

	g := w.db.hold(t, 1)
	holder := start(ctx, hearing, 2)
	g.await(t)
	waiter := start(ctx, deaf, 2)
	w.eventually("the wait", func() bool { return deaf.Stats().Waits == 1 })
	g.open()
	w.gives(holder, 1)
	w.gives(waiter, 1)
	equal(w, "log lines", strings.Count(w.logs.String(), "pub/sub is not available"), 1)
}

func TestInvalidatorThatSpellsKeysDifferentlyIsTold(t *testing.T) {
	w := simpleWorld(t)
	spell := func(id int) string { return fmt.Sprintf("id-%d", id) }
	l := w.instance(corral.WithKeyFunc[row](spell))
	w.sees(l, 1, 1)
	w.db.write(1)

	wrong, err := corral.NewInvalidator[int](w.admin, w.name, corral.WithRedisTimeout(patience))
	w.ok(err)
	w.mentions(wrong.Invalidate(ctx, 1), "spells its keys differently")
	right, err := corral.NewInvalidator(w.admin, w.name, corral.WithKeyFunc[any](spell), corral.WithRedisTimeout(patience))
	w.ok(err)
	w.ok(right.Invalidate(ctx, 1))
	w.sees(l, 1, 2)

	w.ok(l.Close())
	w.mentions(wrong.Invalidate(ctx, 1), "spells its keys differently") // its entries are still there
	w.ok(wrong.Close())
	w.ok(right.Close())
	w.is(right.Clear(ctx), corral.ErrClosed)
}

// A primary that has just been promoted has a roster that lacks the last beats.
func TestWriterDoesNotTakeALapsedLineOnTrust(t *testing.T) {
	w, server := realWorld(t)
	writer := w.instance()
	reader, proxy := w.proxied(server, corral.WithLocal(10), corral.WithOutageTTL(0))
	w.settlesOn(corral.FromLocal, reader, 1, 1)
	w.rosterMatures()
	proxy.Cut()
	roster := "corral:{" + w.name + "}:roster"
	for _, field := range w.admin.HKeys(ctx, roster).Val() {
		if strings.HasPrefix(field, "member:") {
			clock, _ := w.admin.HGet(ctx, roster, "clock").Int()
			w.ok(w.admin.HSet(ctx, roster, field, fmt.Sprint(clock-1000, " 1")).Err())
		}
	}
	w.ok(writer.Invalidate(ctx, 1))
	equal(w, "the member trusts its tier", reader.Stats().LocalTrusted, false)
}
