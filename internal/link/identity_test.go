package link

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv"
)

// rights are redis-server's arguments for the default user.
var rights = map[string][]string{
	"with INFO":    nil,
	"without INFO": {"--user", "default", "on", "nopass", "~*", "&*", "+@all", "-info"},
}

// countChanges sets a check that counts the connections to a changed server.
func countChanges(l *Link) *atomic.Int32 {
	changes := new(atomic.Int32)
	l.Client().OnConnect(func(_ context.Context, c *Conn) error {
		if c.Changed() {
			changes.Add(1)
		}
		return nil
	})
	return changes
}

func read(t *testing.T, l *Link, key string) (op *Op) {
	t.Helper()
	eventually(t, "an answer", func() bool {
		op = l.One(Read(key))
		return op.Err == nil
	})
	return op
}

func TestRestartIsToldFromABlip(t *testing.T) {
	t.Parallel()
	for name, args := range rights {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.Redis(t, args...)
			l := open(t, server.Client(t), patience)
			changes := countChanges(l)
			before := read(t, l, "k").Server
			equal(t, "a marker", strings.HasPrefix(before, markerPrefix), args != nil)

			admin := server.Client(t)
			must(t, admin.ClientKillByFilter(t.Context(), "type", "normal").Err())
			equal(t, "the server after a blip", read(t, l, "k").Server, before)
			equal(t, "changes", changes.Load(), 1)

			must(t, admin.Save(t.Context()).Err())
			server.Restart()
			equal(t, "the same server after a restart", read(t, l, "k").Server == before, false)
			equal(t, "changes", changes.Load(), 2)
		})
	}
}

func TestInstancesRecogniseEachOthersServerID(t *testing.T) {
	t.Parallel()
	server := testenv.Redis(t, "--user", "limited", "on", "nopass", "~*", "+@all", "-info")
	as := func(addr, user string) *Link {
		return open(t, connectTo(t, &redis.Options{Addr: addr, Username: user, Password: "any"}), patience)
	}
	recorded := read(t, as(server.Addr, "limited"), "k").Server
	reaches := func(l *Link) bool {
		var found atomic.Bool
		l.Client().OnConnect(func(_ context.Context, c *Conn) error {
			found.Store(c.Reaches(recorded))
			return nil
		})
		read(t, l, "k")
		return found.Load()
	}
	limited := as(server.Addr, "limited")
	equal(t, "without INFO", reaches(limited), true)
	equal(t, "the id that it adopts", read(t, limited, "k").Server, recorded)
	equal(t, "with INFO", reaches(as(server.Addr, "default")), true)
	equal(t, "another server", reaches(as(testenv.Redis(t).Addr, "default")), false)
}

func TestEmbeddedRedisKeepsItsIdentity(t *testing.T) {
	t.Parallel()
	l := open(t, connectTo(t, &redis.Options{Addr: miniredis.RunT(t).Addr()}), patience)
	changes := countChanges(l)
	read(t, l, "k")
	for range 5 {
		must(t, l.client.only.Redial(t.Context()))
	}
	equal(t, "changes", changes.Load(), 1)
}

func TestNoOpUsesAConnectionBeforeItsCheck(t *testing.T) {
	t.Parallel()
	server := testenv.Redis(t)
	l := open(t, server.Client(t), patience)
	read(t, l, "k") // this connection is older than the check
	var mu sync.Mutex
	checked := map[int64]bool{}
	l.Client().OnConnect(func(_ context.Context, c *Conn) error {
		ops := []Op{Command("", "client", "id"), echo.On("k", "!")}
		c.Run(ops)
		time.Sleep(time.Millisecond)
		mu.Lock()
		defer mu.Unlock()
		checked[ops[0].Int()] = ops[1].Text == "k!"
		return FirstError(ops)
	})

	var callers sync.WaitGroup
	var stop atomic.Bool
	var answers atomic.Int32
	for range 32 {
		callers.Go(func() {
			for !stop.Load() {
				op := l.One(Command("", "client", "id"))
				mu.Lock()
				if op.Err == nil && !checked[op.Int()] {
					t.Errorf("an op went over connection %d, which was not checked", op.Int())
				}
				mu.Unlock()
				if op.Err == nil {
					answers.Add(1)
				}
			}
		})
	}
	admin := server.Client(t)
	for range 10 {
		enough := answers.Load() + 100
		eventually(t, "answers", func() bool { return answers.Load() > enough })
		must(t, admin.ClientKillByFilter(t.Context(), "type", "normal").Err())
	}
	stop.Store(true)
	callers.Wait()
}

func TestCheckThatFailsOrLingersIsNoOutage(t *testing.T) {
	l, _, _ := proxied(t, 300*time.Millisecond)
	errNotYet := errors.New("not yet")
	l.Client().OnConnect(func(context.Context, *Conn) error { return errNotYet })
	equal(t, "the check's error", errors.Is(l.One(Read("k")).Err, errNotYet), true)
	equal(t, "nodes down", l.NodesDown(), 0)
	l.Client().OnConnect(func(context.Context, *Conn) error { return nil })
	read(t, l, "k")

	l.Client().OnConnect(func(ctx context.Context, _ *Conn) error {
		<-ctx.Done()
		return nil
	})
	equal(t, "given up", errors.Is(receive(t, start(l, Read("k"))).Err, errNotReady), true)
	equal(t, "nodes down", l.NodesDown(), 0)
}

func TestRedialClosesConnectionsToTheFormerServer(t *testing.T) {
	l, proxy, _ := proxied(t, patience)
	changes := countChanges(l)
	read(t, l, "k")
	proxy.MoveTo(testenv.Redis(t).Addr)
	must(t, l.client.only.Redial(t.Context()))
	equal(t, "changes", changes.Load(), 1)
	for range 2 * maxConns {
		equal(t, "the value", read(t, l, "k").Text, "")
	}
}

func TestServerThatWasAReplicaMeanwhileHasChanged(t *testing.T) {
	l, _, server := proxied(t, patience)
	changes := countChanges(l)
	read(t, l, "k")
	host, _, err := net.SplitHostPort(server.Addr)
	must(t, err)
	_, err = server.Client(t).Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
		pipe.Do(t.Context(), "replicaof", host, testenv.FreePort(t))
		pipe.Do(t.Context(), "replicaof", "no", "one")
		return nil
	})
	must(t, err)
	eventually(t, "the change", func() bool { return changes.Load() == 1 })
}

func TestConnectionsAreNotTrustedAfterAPause(t *testing.T) {
	l, proxy, _ := proxied(t, patience)
	proxy.MoveTo(testenv.Redis(t).Addr)
	n := l.client.only
	n.mu.Lock()
	n.watcher.ticked -= 2 * pausedAfter
	n.mu.Unlock()
	equal(t, "the first value read", read(t, l, "k").Text, "")
}

func TestRedirectedOpsPassTheCheck(t *testing.T) {
	t.Parallel()
	cluster := testenv.Cluster(t, 0)
	l := open(t, cluster.Client(t), patience)
	var checked sync.Map
	l.Client().OnConnect(func(_ context.Context, c *Conn) error {
		checked.Store(c.ServerID(), true)
		return nil
	})
	before := l.One(Command("k", "set", "k", "v"))
	must(t, before.Err)
	for _, node := range cluster.Nodes {
		if node != cluster.PrimaryOf("k") {
			cluster.MoveSlot(cluster.SlotOf("k"), node)
			break
		}
	}
	after := l.One(Read("k"))
	equal(t, "the value", after.Text, "v")
	equal(t, "the same server", after.Server == before.Server, false)
	_, passed := checked.Load(after.Server)
	equal(t, "checked", passed, true)
}

func TestIdleLinkLeavesADemotedPrimary(t *testing.T) {
	l, proxy, old := proxied(t, patience)
	changes := countChanges(l)
	read(t, l, "k")
	next := testenv.Redis(t)
	proxy.MoveTo(next.Addr)
	began := time.Now()
	must(t, old.Client(t).Do(t.Context(), "replicaof", "127.0.0.1", testenv.FreePort(t)).Err())
	eventually(t, "the change", func() bool { return changes.Load() == 1 })
	equal(t, "before the routine dial", time.Since(began) < quietInterval*2/3, true)
	equal(t, "the value", read(t, l, "k").Text, "")
}

// Redis 6.2 gives a new replica its scripts.
func TestMarkerDoesNotPassToAReplica(t *testing.T) {
	t.Parallel()
	args := append([]string{"--repl-diskless-sync-delay", "0"}, rights["without INFO"]...)
	old, next := testenv.Redis(t, args...), testenv.Redis(t, args...)
	proxy := testenv.Proxy(t, old.Addr)
	l := open(t, connectTo(t, &redis.Options{Addr: proxy.Addr}), patience)
	before := l.One(Command("k", "set", "k", "v"))
	must(t, before.Err)

	host, port, err := net.SplitHostPort(old.Addr)
	must(t, err)
	admin := next.Client(t)
	must(t, admin.Do(t.Context(), "replicaof", host, port).Err())
	eventually(t, "the copy", func() bool { return admin.Get(t.Context(), "k").Val() == "v" })
	must(t, admin.Do(t.Context(), "replicaof", "no", "one").Err())
	proxy.MoveTo(next.Addr)
	must(t, l.client.only.Redial(t.Context()))
	equal(t, "the same server", read(t, l, "k").Server == before.Server, false)
}
