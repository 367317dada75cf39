package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/corral/corral/internal/testenv"
)

// patience is how long a test waits for something that must happen.
const patience = 15 * time.Second

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9.(*clusterStateHolder).LazyReload.func1"))
}

func connectTo(t *testing.T, options *redis.Options) *redis.Client {
	rdb := redis.NewClient(options)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func open(t *testing.T, rdb redis.UniversalClient, timeout time.Duration) *Link {
	t.Helper()
	l, err := New(rdb, timeout, func(string, error) {})
	must(t, err)
	t.Cleanup(l.Close)
	return l
}

// proxied returns a link that has a connection through a proxy, to a server in which k is v.
func proxied(t *testing.T, timeout time.Duration) (*Link, *testenv.FaultProxy, *testenv.RedisServer) {
	t.Parallel()
	server := testenv.Redis(t)
	proxy := testenv.Proxy(t, server.Addr)
	l := open(t, connectTo(t, &redis.Options{Addr: proxy.Addr}), timeout)
	eventually(t, "a connection", func() bool { return l.One(Command("k", "set", "k", "v")).Err == nil })
	return l, proxy, server
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("never saw %s", what)
		}
	}
}

func receive[T any](t *testing.T, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(patience):
		t.Fatal("nothing arrived")
	}
	return value
}

func start(l *Link, op Op) <-chan *Op {
	done := make(chan *Op, 1)
	go func() { done <- l.One(op) }()
	return done
}

var echo = NewScript(`local function step(key, word) if word == 'fail' then error('asked to') end return key .. word end`)

func TestEveryOpGetsItsOwnReply(t *testing.T) {
	t.Parallel()
	rdb := connectTo(t, &redis.Options{Addr: testenv.AnyRedis(t)})
	must(t, rdb.MSet(t.Context(), "a", "1", "b", "2").Err())
	must(t, rdb.HSet(t.Context(), "hash", "f", "v").Err())
	l := open(t, rdb, patience)
	var callers sync.WaitGroup
	for i := range 50 {
		callers.Go(func() {
			word := fmt.Sprint(i)
			ops := []Op{
				Read("a"), echo.On("x", word), Read("none"), echo.On("y", "fail"), Read("b"), Read("a"), Read("hash"),
				Command("a", "strlen", "a"), echo.On("z", word).Once(),
			}
			l.Run(ops)
			var got []string
			for i := range ops {
				got = append(got, fmt.Sprint(ops[i].Text, ops[i].Int(), Refused(ops[i].Err)))
			}
			want := []string{"10 false", "x" + word + "0 false", "0 false", "0 true", "20 false", "10 false", "0 false", "1 false", "z" + word + "0 false"}
			if !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
	callers.Wait()
}

func TestOpIsRepeatedAfterALostReplyUnlessItIsOnce(t *testing.T) {
	t.Parallel()
	server := testenv.Redis(t)
	var lost atomic.Bool
	l := open(t, connectTo(t, &redis.Options{Addr: server.Addr, Dialer: testenv.Tap(func(conn *testenv.TappedConn, p []byte) (int, error) {
		n, err := conn.Conn.Read(p)
		if strings.Contains(string(p[:n]), ":1\r\n:1\r\n") && !lost.Swap(true) {
			return 0, io.ErrUnexpectedEOF
		}
		return n, err
	})}), patience)
	admin := server.Client(t)
	runs := func(key string) string { return admin.Get(t.Context(), key).Val() }
	ops := []Op{Command("once", "incr", "once").Once(), Command("again", "incr", "again")}
	l.Run(ops)
	equal(t, "the op to send once failed", ops[0].Err != nil, true)
	must(t, ops[1].Err)
	equal(t, "runs", runs("once")+runs("again"), "12")
}

func TestConnectionsKilledWhileIdleGoUnnoticed(t *testing.T) {
	l, _, server := proxied(t, patience)
	for range 2 * maxBreaks {
		must(t, server.Client(t).ClientKillByFilter(t.Context(), "type", "normal").Err())
		equal(t, "the value", l.One(Read("k")).Text, "v")
	}
}

func TestFrozenNodeCostsOneTimeout(t *testing.T) {
	const timeout = 300 * time.Millisecond
	l, proxy, _ := proxied(t, timeout)
	reports := make(chan error, 8)
	other, err := New(l.client.user.single, timeout, func(_ string, down error) { reports <- down })
	must(t, err)
	defer other.Close()

	proxy.Blackhole()
	first := receive(t, start(l, Read("k")))
	equal(t, "a timeout", errors.Is(first.Err, errSilent), true)
	equal(t, "attempts", first.attempts <= 1, true)
	equal(t, "taken for a reply", Refused(first.Err), false)
	later := other.One(Read("k"))
	equal(t, "refused without an attempt", errors.Is(later.Err, errSilent) && later.attempts == 0, true)
	equal(t, "the report", errors.Is(receive(t, reports), errSilent), true)

	proxy.Restore()
	must(t, receive(t, reports))
	eventually(t, "an answer", func() bool { return other.One(Read("k")).Text == "v" })
}

func TestReplyThatOnlyTricklesIsGivenUp(t *testing.T) {
	t.Parallel()
	server := testenv.Redis(t)
	must(t, server.Client(t).Set(t.Context(), "k", strings.Repeat("v", 10_000), 0).Err())
	var slow atomic.Bool
	l := open(t, connectTo(t, &redis.Options{Addr: server.Addr, Dialer: testenv.Tap(func(conn *testenv.TappedConn, p []byte) (int, error) {
		if slow.Load() {
			time.Sleep(10 * time.Millisecond)
			p = p[:1]
		}
		return conn.Conn.Read(p)
	})}), 300*time.Millisecond)
	eventually(t, "a connection", func() bool { return l.One(Read("k")).Err == nil })
	slow.Store(true)
	equal(t, "failed", receive(t, start(l, Read("k"))).Err != nil, true)
	slow.Store(false)
}

func TestCallerWhoGivesUpLeavesItsOpsToRun(t *testing.T) {
	l, proxy, server := proxied(t, time.Hour)
	for range 10 {
		l.One(Read("k"))
	}
	proxy.Blackhole()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	equal(t, "the error", l.Do(ctx, []Op{Command("k", "del", "k")}), context.DeadlineExceeded)
	proxy.Restore()
	admin := server.Client(t)
	eventually(t, "the delete", func() bool { return admin.Exists(t.Context(), "k").Val() == 0 })
}

type sharedState struct {
	own     *Link
	lastErr chan error
}

func (s *sharedState) Close() { s.lastErr <- s.own.One(Read("k")).Err }

func TestSharedStateLivesAsLongAsTheLastLink(t *testing.T) {
	t.Parallel()
	addr := testenv.AnyRedis(t)
	rdb := connectTo(t, &redis.Options{Addr: addr})
	type wrapper struct{ redis.UniversalClient }
	first, second, apart := open(t, rdb, time.Hour), open(t, wrapper{rdb}, patience), open(t, connectTo(t, &redis.Options{Addr: addr}), patience)
	newState := func(own *Link) *sharedState { return &sharedState{own, make(chan error, 1)} }
	state := Shared(first, newState)
	equal(t, "the state of the same client", Shared(second, newState), state)
	equal(t, "another client shares it", Shared(apart, newState) == state, false)
	equal(t, "its timeout", state.own.Timeout(), time.Hour)

	first.Close()
	equal(t, "an op after Close", first.One(Read("k")).Err, ErrClosed)
	equal(t, "its timeout", state.own.Timeout(), patience)
	equal(t, "closed early", len(state.lastErr), 0)
	second.Send(Command("sent", "set", "sent", "1"))
	second.Close()
	must(t, receive(t, state.lastErr))
	equal(t, "what was queued at Close", rdb.Get(t.Context(), "sent").Val(), "1")
	must(t, open(t, rdb, patience).One(Read("k")).Err)
}

func TestPrivateFieldsOfGoRedisAreFound(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{})
	outer, inner := commandHook{noHook{}}, noHook{}
	rdb.AddHook(outer)
	rdb.AddHook(inner)
	equal(t, "the hooks", slices.Equal(hooksOf(rdb), []redis.Hook{outer, inner}), true)
	closed := closedFlag(rdb)
	equal(t, "closed", closed.Load(), false)
	must(t, rdb.Close())
	equal(t, "closed", closed.Load(), true)
}

func TestSizesAreLearnt(t *testing.T) {
	var s sizes
	op := func(key string, batched bool) *Op { return &Op{Key: key, batched: batched} }
	read := func(op *Op, size int) {
		op.Text = strings.Repeat("x", size)
		s.learn([]*Op{op})
	}
	large := func(op *Op) bool { return s.expected(op) >= largeCall }

	read(op("small", false), 100)
	read(op("large", false), 1<<20)
	equal(t, "a key that was large", large(op("large", false)), true)
	equal(t, "a new key after one large value", large(op("new", false)), false)
	for i := range 20 {
		read(op(fmt.Sprint("batched", i), true), 1<<20)
	}
	equal(t, "a new key in a batch after large batches", large(op("new", true)), true)
	equal(t, "a new key alone after large batches", large(op("new", false)), false)
	for i := range 20 {
		read(op(fmt.Sprint("lone", i), false), 1<<20)
	}
	equal(t, "a new key after many large values", large(op("new", false)), true)
	read(op("large", false), 100)
	read(op("small", false), 100)
	equal(t, "a key that has shrunk", large(op("large", false)), false)
}

func TestSlowUploadIsNotTakenForSilence(t *testing.T) {
	l, proxy, _ := proxied(t, statusInterval*3/5) // too short for the routine question to bridge
	proxy.Bandwidth(8_000_000)
	must(t, l.One(Command("k", "set", "k", make([]byte, 2<<20)).Once()).Err)
}

func TestOpsThatAreSentAgainAreNotInOrder(t *testing.T) {
	t.Parallel()
	var lose atomic.Bool
	l := open(t, connectTo(t, &redis.Options{Addr: testenv.Redis(t).Addr, Dialer: testenv.Tap(func(conn *testenv.TappedConn, p []byte) (int, error) {
		n, err := conn.Conn.Read(p)
		if strings.Contains(string(p[:n]), "the last op") && lose.Swap(false) {
			return 0, io.ErrUnexpectedEOF
		}
		return n, err
	})}), patience)
	script := NewScript("local function step(key) return 1 end")
	inOrder := func() bool {
		ops := []Op{script.On("first"), Command("", "echo", "the last op")}
		l.Run(ops)
		must(t, FirstError(ops))
		return InOrder(ops)
	}
	equal(t, "in order while Redis lacks the script", inOrder(), false)
	equal(t, "in order", inOrder(), true)
	lose.Store(true)
	equal(t, "in order after a lost reply", inOrder(), false)
}

func TestThenComesOnceTheOpsHaveEnded(t *testing.T) {
	l, proxy, _ := proxied(t, time.Minute)
	must(t, l.One(Command("k", "set", "k", "v")).Err)
	run := func(meanwhile func(ended <-chan Op)) Op {
		ops, ended := []Op{Read("other"), Read("k")}, make(chan Op, 2)
		pending := l.Start(ops)
		pending.Then(func() {
			pending.Wait()
			ended <- ops[1]
		})
		meanwhile(ended)
		return receive(t, ended)
	}
	proxy.Blackhole()
	answered := run(func(ended <-chan Op) {
		equal(t, "calls before the reply", len(ended), 0)
		proxy.Restore()
	})
	equal(t, "the reply", answered.Text, "v")

	l.Close()
	failed := run(func(ended <-chan Op) { equal(t, "calls for ops that failed at once", len(ended), 1) })
	equal(t, "the error", failed.Err, ErrClosed)
}

// This is for the race detector. The first login on a Conn changes its client's options.
func TestHooksAreReadWhileTheClientIsInUse(t *testing.T) {
	server := testenv.Redis(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer rdb.Close()
	conn := rdb.Conn()
	defer conn.Close()
	var used sync.WaitGroup
	used.Go(func() {
		equal(t, "the error of a PING", conn.Ping(t.Context()).Err(), nil)
		rdb.AddHook(noHook{})
	})
	eventually(t, "the hook", func() bool { return len(hooksOf(rdb)) == 1 })
	used.Wait()
}
