package corral_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

func TestBlipThatLostNothingReloadsNothing(t *testing.T) {
	t.Parallel()
	for name, user := range map[string]rights{"all rights": nil, "no INFO": withoutInfo} {
		t.Run(name, func(t *testing.T) {
			w, server := realWorld(t)
			proxy := testenv.Proxy(t, server.Addr)
			username, password := user.login(t, server)
			l := w.instanceOn(dial(t, &redis.Options{Addr: proxy.Addr, Username: username, Password: password}),
				usualTimeout, corral.WithLocal(10), w.bloom(), corral.WithBatch(w.db.many))
			ids, reader := span(1, 1000), w.instance(corral.WithBatch(w.db.many))
			w.eventually("a Clear", func() bool { return l.Clear(ctx) == nil })
			w.eventually("an invalidation", func() bool { return l.Invalidate(ctx, ids...) == nil })
			w.eventually("no pending invalidation", func() bool { return l.Stats().PendingInvalidations == 0 })
			w.findsAll(reader, ids)
			w.filterReady(l)
			loads, scans := w.db.loadsOf(ids...), w.db.read(&w.db.scans)

			for _, blip := range []func(){proxy.CutSubscribers, proxy.Cut, proxy.Blackhole} {
				blip()
				w.eventually("the blip", func() bool { return !l.Stats().LocalTrusted })
				proxy.Restore()
				w.filterReady(l)
				w.awaitHeartbeats(2)
				w.findsAll(reader, ids)
				equal(w, "loads", w.db.loadsOf(ids...), loads)
				equal(w, "scans", w.db.read(&w.db.scans), scans)
			}
		})
	}
}

// wire counts what a client writes to its connections.
type wire struct {
	writes atomic.Int64
}

type countedConn struct {
	net.Conn
	wire *wire
}

func (c countedConn) Write(p []byte) (int, error) {
	c.wire.writes.Add(1)
	return c.Conn.Write(p)
}

func (c *wire) client(t *testing.T, addr string) *redis.Client {
	return dial(t, &redis.Options{Addr: addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return countedConn{conn, c}, nil
	}})
}

// loaders starts that many Loaders with local tiers on one client, each under a name of its own.
func (w *world) loaders(rdb redis.UniversalClient, n int, options ...option) (all []*loader) {
	for i := range n {
		all = append(all, open(w.T, rdb, fmt.Sprint(w.name, ":", i), w.db.one, append(options, corral.WithLocal(10))...))
	}
	return all
}

func TestManyLoadersShareOneHeartbeat(t *testing.T) {
	w, server := realWorld(t)
	var sent wire
	rdb, commands := sent.client(t, server.Addr), new(spy)
	rdb.AddHook(commands)
	began := time.Now()
	all := w.loaders(rdb, 100)
	for _, l := range all {
		w.eventually("trust", func() bool { return l.Stats().LocalTrusted })
	}
	// Each joins with three renewals, and makes five a second from then on.
	renewals := commands.arguments(":roster")
	w.atMost("renewals while starting", renewals, 100*(4+5*int(time.Since(began).Seconds()+1)))

	began, before := time.Now(), sent.writes.Load()
	w.awaitHeartbeats(6)
	writes, took := sent.writes.Load()-before, time.Since(began)
	t.Logf("%d renewals to start; then %d round trips in %v", renewals, writes, took)
	w.atMost("idle round trips", int(writes), int(29*took.Seconds()))
	equal(w, "messages", commands.count(":changes"), 0)
}

// arguments returns how many arguments of all commands contain text.
func (s *spy) arguments(text string) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, trip := range s.sent {
		n += strings.Count(fmt.Sprint(trip), text)
	}
	return n
}

// waitsLong counts the calls that take most of a wait. It allows for a machine that stalls in a few.
func waitsLong(calls int, wait time.Duration, call func(i int)) (n int) {
	for i := range calls {
		began := time.Now()
		call(i)
		if time.Since(began) > wait*9/10 {
			n++
		}
	}
	return n
}

func TestWaitsForAFrozenRedisDoNotAddUp(t *testing.T) {
	t.Parallel()
	for name, timeout := range map[string]time.Duration{"short timeout": 500 * time.Millisecond, "long timeout": time.Minute} {
		t.Run(name, func(t *testing.T) {
			w, server := realWorld(t)
			rdb := server.Client(t)
			all := w.loaders(rdb, 15, corral.WithRedisTimeout(timeout))
			server.Freeze()
			defer server.Thaw()
			w.atMost("calls of New that waited", waitsLong(15, 500*time.Millisecond, func(int) {
				all = append(all, w.instanceOn(rdb, corral.WithRedisTimeout(timeout), corral.WithLocal(10)))
			}), 4)
			for _, l := range all {
				brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
				if err := l.Invalidate(brief, 1); err == nil {
					t.Error("an invalidation reached a frozen Redis")
				}
				cancel()
			}
			w.atMost("calls of Close that waited", waitsLong(len(all), 500*time.Millisecond, func(i int) {
				w.is(all[i].Close(), corral.ErrPending)
			}), 4)
		})
	}
}

func TestNoWriteWaitsForAMemberLongDead(t *testing.T) {
	w, _ := realWorld(t)
	dead, crash := w.mortal(corral.WithLocal(10))
	writer, commands := w.spiedInstance()
	w.ok(writer.Invalidate(ctx, 1)) // which teaches Redis the scripts
	before := commands.count(":changes")
	w.settlesOn(corral.FromLocal, dead, 1, 1)
	crash()
	// The roster's time is read off its TTL.
	roster := "corral:{" + w.name + "}:roster"
	w.ok(w.admin.PExpire(ctx, roster, 24*time.Hour-30*time.Second).Err())
	w.ok(writer.Invalidate(ctx, 1))
	equal(w, "lines of members", w.members(), 1)
	equal(w, "messages, of which a wait would send a second", commands.count(":changes")-before, 1)
}

func TestOtherDatabasesAreNotDisturbed(t *testing.T) {
	w, server := realWorld(t)
	in := func(db int) *loader {
		return w.instanceOn(dial(t, &redis.Options{Addr: server.Addr, DB: db}), corral.WithLocal(10))
	}
	neighbour, reader, writer := in(0), in(1), in(1)
	version := 1
	w.eventually("the neighbour's tier outlast the writes", func() bool { // a pause of the process also drops it
		w.settlesOn(corral.FromLocal, neighbour, 2, 1)
		w.settlesOn(corral.FromLocal, reader, 1, version)
		w.db.write(1)
		version++
		w.ok(writer.Invalidate(ctx, 1, 2))
		w.sees(reader, 1, version)
		w.ok(writer.Clear(ctx))
		return w.sees(neighbour, 2, 1).Source == corral.FromLocal
	})
}

func TestCloseAfterTheClientIsClosed(t *testing.T) {
	w, _ := realWorld(t)
	l, closeClient := w.mortal(corral.WithLocal(10), w.bloom())
	w.filterReady(l)
	w.ok(l.Invalidate(ctx, 1))
	closeClient()
	w.eventually("the end of trust", func() bool { return !l.Stats().LocalTrusted })
	w.instance()
	w.awaitHeartbeats(3) // time enough to take the lost connections for a restart
	w.ok(l.Close())
}

var subscribeCommand = regexp.MustCompile(`(?i)\r\nsubscribe\r\n`)

// refusePubSub answers SUBSCRIBE with reply, or with none closes the connection, as some proxies do.
func refusePubSub(conn net.Conn, reply string, attempts *atomic.Int64) net.Conn {
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, conn)
	}()
	go func() {
		defer conn.Close()
		for buf := make([]byte, 64<<10); ; {
			n, err := far.Read(buf)
			switch {
			case err != nil:
				return
			case !subscribeCommand.Match(buf[:n]):
				_, _ = conn.Write(buf[:n])
			case reply == "":
				attempts.Add(1)
				return
			default:
				attempts.Add(1)
				go func() { _, _ = io.WriteString(far, reply+"\r\n") }()
			}
		}
	}()
	return near
}

func TestAnyRefusalOfPubSubIsRetriedSlowly(t *testing.T) {
	t.Parallel()
	for name, reply := range map[string]string{"odd words": "-DENIED this plan has no channels", "closed": ""} {
		t.Run(name, func(t *testing.T) {
			w, server := realWorld(t)
			var attempts atomic.Int64
			var allowed atomic.Bool
			began := time.Now()
			l := w.instanceOn(dial(t, &redis.Options{Addr: server.Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, addr)
				if err != nil || allowed.Load() {
					return conn, err
				}
				return refusePubSub(conn, reply, &attempts), nil
			}}), corral.WithLocal(10))
			w.settlesOn(corral.FromRedis, l, 1, 1)
			w.eventually("the log line", func() bool { return strings.Contains(w.logs.String(), "pub/sub is not available") })
			w.eventually("two seconds of attempts", func() bool { return time.Since(began) > 2*time.Second })
			t.Logf("%d attempts in %v", attempts.Load(), time.Since(began))
			w.atMost("attempts to subscribe", int(attempts.Load()), 12+int(time.Since(began).Seconds()))
			equal(w, "log lines", strings.Count(w.logs.String(), "pub/sub is not available"), 1)

			allowed.Store(true)
			w.settlesOn(corral.FromLocal, l, 1, 1)
		})
	}
}
