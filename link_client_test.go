package corral_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

func TestApplicationThatHoldsItsWholePoolIsNoOutage(t *testing.T) {
	w, server := realWorld(t)
	rdb := dial(t, &redis.Options{Addr: server.Addr, PoolSize: 1, MaxActiveConns: 1, PipelinePoolSize: -1})
	w.ok(rdb.Ping(ctx).Err()) // in go-redis, a first login on a Conn races with any other use of its client
	l := w.instanceOn(rdb)
	w.settlesOn(corral.FromRedis, l, 1, 1)
	held := rdb.Conn()
	defer held.Close()
	w.ok(held.Ping(ctx).Err()) // corral has left the pool to the application
	equal(w, "source", w.sees(l, 1, 1).Source, corral.FromRedis)
	w.ok(l.Invalidate(ctx, 1))
	equal(w, "breaker trips", l.Stats().RedisDowns, 0)
}

// limiter is a go-redis Limiter that counts.
type limiter struct {
	denying           atomic.Bool
	allowed, failures atomic.Int32
}

var errDenied = errors.New("denied by the limiter")

func (l *limiter) Allow() error {
	if l.denying.Load() {
		return errDenied
	}
	l.allowed.Add(1)
	return nil
}

func (l *limiter) ReportResult(err error) {
	if _, isReply := errors.AsType[redis.Error](err); err != nil && !isReply {
		l.failures.Add(1)
	}
}

func TestLimiterIsObeyedAndHearsOnlyOfRedisFailures(t *testing.T) {
	w, server := realWorld(t)
	proxy, limits := testenv.Proxy(t, server.Addr), new(limiter)
	l := w.instanceOn(dial(t, &redis.Options{Addr: proxy.Addr, Limiter: limits}))
	cancellable, cancel := context.WithCancel(ctx)
	defer cancel()
	for range 10 {
		proxy.Restore()
		for range 5 {
			w.gives(start(cancellable, l, 1), 1)
		}
		proxy.Delay(20 * time.Millisecond)
		w.gives(start(cancellable, l, 1), 1)
	}
	proxy.Restore()
	equal(w, "failures after slow replies", limits.failures.Load(), 0)

	limits.denying.Store(true)
	for range 10 {
		equal(w, "source", w.sees(l, 1, 1).Source, corral.FromLoad)
	}
	w.mentions(l.Invalidate(ctx, 2), errDenied.Error())
	limits.denying.Store(false)
	equal(w, "source", w.sees(l, 1, 1).Source, corral.FromRedis)
	equal(w, "breaker trips", l.Stats().RedisDowns, 0)

	proxy.Cut()
	w.sees(l, 1, 1)
	w.eventually("a failure", func() bool { return limits.failures.Load() > 0 })
}

func TestFailingCredentialsProviderIsNoOutage(t *testing.T) {
	w, server := realWorld(t)
	var working atomic.Bool
	l := w.instanceOn(dial(t, &redis.Options{Addr: server.Addr, CredentialsProviderContext: func(context.Context) (string, string, error) {
		if !working.Load() {
			return "", "", errors.New("the vault is sealed")
		}
		return "", "", nil
	}}))
	w.sees(l, 1, 1)
	w.mentions(l.Invalidate(ctx, 2), "the vault is sealed")
	equal(w, "nodes down", l.Stats().RedisNodesDown, 0)
	working.Store(true)
	w.settlesOn(corral.FromRedis, l, 1, 1)
	equal(w, "breaker trips", l.Stats().RedisDowns, 0)
}

func TestWrongPasswordIsAnOutageAndCostsNoConnectionForEachRead(t *testing.T) {
	t.Parallel()
	for name, password := range map[string]string{"wrong": "right later", "missing": ""} {
		t.Run(name, func(t *testing.T) {
			w, server := realWorld(t)
			w.ok(w.admin.ConfigSet(ctx, "requirepass", "right now").Err())
			proxy, began := testenv.Proxy(t, server.Addr), time.Now()
			l := w.instanceOn(dial(t, &redis.Options{Addr: proxy.Addr, Password: password}))
			for id := range 500 {
				w.sees(l, id+1, 1)
			}
			w.atMost("connections", proxy.Accepted(), 20+int(time.Since(began)/(50*time.Millisecond)))
			equal(w, "nodes down", l.Stats().RedisNodesDown, 1)
			w.eventually("the cause", func() bool {
				return strings.Contains(w.logs.String(), "WRONGPASS") || strings.Contains(w.logs.String(), "NOAUTH")
			})
			w.ok(w.admin.ConfigSet(ctx, "requirepass", password).Err())
			w.settlesOn(corral.FromRedis, l, 1, 1)
		})
	}
}

// pickyProxy refuses some commands in its own words, as a proxy before Redis does.
type pickyProxy struct {
	*spy
	refusal func(args []any) string
}

type proxyError string

func (e proxyError) Error() string { return string(e) }
func (proxyError) RedisError()     {}

func (p pickyProxy) refuses(cmd redis.Cmder) bool {
	words := p.refusal(cmd.Args())
	if words != "" {
		p.record(cmd)
		cmd.SetErr(proxyError(words))
	}
	return words != ""
}

func (p pickyProxy) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if p.refuses(cmd) {
			return cmd.Err()
		}
		return next(ctx, cmd)
	}
}

func (p pickyProxy) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if passed := slices.DeleteFunc(slices.Clone(cmds), p.refuses); len(passed) > 0 {
			return next(ctx, passed)
		}
		return cmds[0].Err()
	}
}

func TestRefusalsAreActedOnWhateverTheirWords(t *testing.T) {
	t.Parallel()
	severalKeys := func(args []any) bool { return strings.HasPrefix(fmt.Sprint(args[0]), "eval") && args[2].(int) > 1 }
	for name, c := range map[string]struct {
		matches func(args []any) bool
		words   string
	}{
		"scripts of several keys": {severalKeys, "ERR 'EVALSHA' command keys must in same slot"},
		"any command of several keys": {
			func(args []any) bool { return severalKeys(args) || args[0] == "mget" && len(args) > 2 }, "ERR cross-shard request",
		},
		"MGET": {func(args []any) bool { return args[0] == "mget" }, "ERR not on the list"},
	} {
		t.Run(name, func(t *testing.T) {
			w, _ := realWorld(t)
			rdb, proxy := w.connect(), pickyProxy{new(spy), func(args []any) string {
				return map[bool]string{true: c.words}[c.matches(args)]
			}}
			rdb.AddHook(proxy)
			l := w.instanceOn(rdb, corral.WithBatch(w.db.many), corral.WithMutex(time.Hour))
			ids := span(1, 50)
			w.findsAll(l, ids)
			w.findsAll(l, ids)
			equal(w, "loads", w.db.loadsOf(ids...), len(ids))
			equal(w, "anything was refused", proxy.count("") > 0, true)

			w.db.write(ids...)
			w.ok(l.Invalidate(ctx, ids...))
			w.sees(l, 7, 2)
		})
	}
}

// tunnel is a hook without which the client's address leads nowhere.
type tunnel struct {
	*spy
	to string
}

func (h tunnel) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, _ string) (net.Conn, error) { return next(ctx, network, h.to) }
}

func TestClientsSettingsAndHooksApply(t *testing.T) {
	w, server := realWorld(t)
	w.ok(w.admin.Do(ctx, "acl", "setuser", "app", "on", ">secret", "~*", "&*", "+@all").Err())
	var greeted atomic.Int32
	rdb := dial(t, &redis.Options{
		Addr: "127.0.0.1:" + testenv.FreePort(t), DB: 3, Protocol: 2, ClientName: "shop",
		CredentialsProvider: func() (string, string) { return "app", "secret" },
		OnConnect:           func(context.Context, *redis.Conn) error { greeted.Add(1); return nil },
	})
	first, later := tunnel{new(spy), server.Addr}, new(spy)
	rdb.AddHook(first)
	l := w.instanceOn(rdb)
	w.settlesOn(corral.FromRedis, l, 1, 1)
	equal(w, "entries in database 3", rdb.Exists(ctx, w.key(1)).Val(), 1)
	equal(w, "the hook saw the read, the claim and the fill", first.count(w.key(1)) > 3, true)
	equal(w, "OnConnect ran", greeted.Load() > 0, true)
	for line := range strings.Lines(w.admin.ClientList(ctx).Val()) {
		if strings.Contains(line, "db=3") && (!strings.Contains(line, "name=shop") || !strings.Contains(line, "user=app")) {
			t.Errorf("a connection without the client's name or user: %s", line)
		}
	}

	rdb.AddHook(later)
	second := w.instanceOn(rdb)
	w.sees(second, 1, 1)
	equal(w, "a hook added before the second New saw its read", later.count(w.key(1)) > 0, true)
	w.ok(errors.Join(l.Close(), second.Close(), rdb.Ping(ctx).Err()))
}

func TestLoadersOnOneClientShareItsConnections(t *testing.T) {
	w, server := realWorld(t)
	rdb := dial(t, &redis.Options{Addr: server.Addr, ClientName: "shared"})
	connections := func() int { return strings.Count(w.admin.ClientList(ctx).Val(), "name=shared") }
	var loaders []*loader
	var readers sync.WaitGroup
	for i := range 60 {
		l := open(t, rdb, fmt.Sprint(w.name, "-", i), w.db.one)
		loaders = append(loaders, l)
		readers.Go(func() { w.findsAll(l, span(1, 20)) })
	}
	readers.Wait()
	w.atMost("connections", connections(), 16+2) // one may be taking another's place, and one subscribes

	for _, l := range loaders[1:] {
		w.ok(l.Close())
	}
	equal(w, "source", w.sees(loaders[0], 1, 1).Source, corral.FromRedis)
	w.ok(loaders[0].Close())
	w.eventually("no connection", func() bool { return connections() == 0 })
}

func TestClosedClientIsNotUsed(t *testing.T) {
	w := simpleWorld(t)
	rdb := w.connect()
	l := w.instanceOn(rdb)
	w.settlesOn(corral.FromRedis, l, 1, 1)
	w.ok(rdb.Close())
	equal(w, "source", w.sees(l, 1, 1).Source, corral.FromLoad)
	w.mentions(l.Invalidate(ctx, 1), redis.ErrClosed.Error())
	equal(w, "nodes down", l.Stats().RedisNodesDown, 0)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	web := httptest.NewTLSServer(nil) // for its certificate
	defer web.Close()
	server, err := miniredis.RunTLS(&tls.Config{Certificates: web.TLS.Certificates})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	trusted := x509.NewCertPool()
	trusted.AddCert(web.Certificate())
	w := newWorld(t, func(t *testing.T) redis.UniversalClient {
		return dial(t, &redis.Options{Addr: server.Addr(), TLSConfig: &tls.Config{RootCAs: trusted}})
	})
	w.sees(w.instance(), 1, 1)
	equal(w, "source", w.sees(w.instance(), 1, 1).Source, corral.FromRedis)
}

// rotation is a provider of credentials that change.
type rotation struct {
	mu        sync.Mutex
	user      string
	listeners map[auth.CredentialsListener]bool
}

func (r *rotation) Subscribe(listener auth.CredentialsListener) (auth.Credentials, auth.UnsubscribeFunc, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners[listener] = true
	return auth.NewBasicCredentials(r.user, "any"), func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.listeners, listener)
		return nil
	}, nil
}

func (r *rotation) switchTo(user string) {
	r.mu.Lock()
	r.user = user
	listeners := maps.Clone(r.listeners)
	r.mu.Unlock()
	for listener := range listeners {
		listener.OnNext(auth.NewBasicCredentials(user, "any"))
	}
}

func TestStreamedCredentialsReachOpenConnections(t *testing.T) {
	w, server := realWorld(t)
	users := []string{"first", "second", "third"}
	for _, user := range users {
		w.ok(w.admin.Do(ctx, "acl", "setuser", user, "on", "nopass", "~*", "&*", "+@all").Err())
	}
	provider := &rotation{user: users[0], listeners: map[auth.CredentialsListener]bool{}}
	l := w.instanceOn(dial(t, &redis.Options{Addr: server.Addr, StreamingCredentialsProvider: provider}))
	w.settlesOn(corral.FromRedis, l, 1, 1)
	for i, user := range users[1:] {
		provider.switchTo(user)
		w.eventually("the new user", func() bool {
			equal(w, "source", w.sees(l, 1, 1).Source, corral.FromRedis)
			return !strings.Contains(w.admin.ClientList(ctx).Val(), "cmd=mget user="+users[i])
		})
		equal(w, "reads as the new user", strings.Contains(w.admin.ClientList(ctx).Val(), "user="+user), true)
	}
}
