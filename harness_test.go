package corral_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// patience is how long a test waits for something that must happen. It is no speed target.
const patience = 15 * time.Second

var (
	ctx     = context.Background()
	errDown = errors.New("the database is down")
)

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m,
		// go-redis's own, which can outlive a client that was closed while its server was down.
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"),
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9.(*clusterStateHolder).LazyReload.func1"),
	)
}

type row struct {
	ID      int
	Version int
	Labels  []string
}

type (
	loader = corral.Loader[int, row]
	option = corral.Option[int, row]
)

func receive[T any](t *testing.T, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(patience):
		t.Fatal("nothing arrived")
	}
	return value
}

// world is a fleet under test: one Redis, one name and one table.
type world struct {
	*testing.T
	db      *table
	name    string
	connect func() redis.UniversalClient
	admin   redis.UniversalClient
	base    []option
	logs    testenv.LogBuffer
	// slotsMove says that Cluster slots migrate throughout the test.
	slotsMove bool
}

var fleets atomic.Int64

func newWorld(t *testing.T, connect func(*testing.T) redis.UniversalClient) *world {
	w := &world{T: t, db: newTable(1000), name: fmt.Sprint("fleet", fleets.Add(1))}
	w.connect = func() redis.UniversalClient { return connect(t) }
	w.admin = w.connect()
	// Tests that are not about timeouts must not meet one on a busy machine.
	w.base = []option{corral.WithRedisTimeout(patience), w.logger()}
	return w
}

func (w *world) logger() corral.Setting {
	return corral.WithLogger(slog.New(slog.NewTextHandler(&w.logs, nil)))
}

// redisFor is for tests too large for the embedded Redis.
func redisFor(t *testing.T) string { return testenv.Redis(t).Addr }

func dial(t *testing.T, options *redis.Options) *redis.Client {
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func at(addr string) func(*testing.T) redis.UniversalClient {
	return func(t *testing.T) redis.UniversalClient { return dial(t, &redis.Options{Addr: addr}) }
}

// simpleWorld has a Redis to itself, which is the embedded one if there is no other.
func simpleWorld(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, at(testenv.AnyRedis(t)))
}

// realWorld has a redis-server to itself.
func realWorld(t *testing.T, args ...string) (*world, *testenv.RedisServer) {
	t.Parallel()
	server := testenv.Redis(t, args...)
	return newWorld(t, at(server.Addr)), server
}

// instance starts a Loader on a client of its own.
func (w *world) instance(options ...option) *loader { return w.instanceOn(w.connect(), options...) }

func (w *world) instanceOn(rdb redis.UniversalClient, options ...option) *loader {
	w.Helper()
	return open(w.T, rdb, w.name, w.db.one, slices.Concat(w.base, options)...)
}

// proxied starts a Loader that reaches the server through a proxy, with the default Redis timeout.
func (w *world) proxied(server *testenv.RedisServer, options ...option) (*loader, *testenv.FaultProxy) {
	proxy := testenv.Proxy(w.T, server.Addr)
	return w.instanceOn(at(proxy.Addr)(w.T), append([]option{usualTimeout}, options...)...), proxy
}

var usualTimeout = corral.WithRedisTimeout(200 * time.Millisecond)

func open[K comparable, V any](
	t testing.TB, rdb redis.UniversalClient, name string, load func(context.Context, K) (V, error), options ...corral.Option[K, V],
) *corral.Loader[K, V] {
	t.Helper()
	defaults := []corral.Option[K, V]{corral.WithRedisTimeout(patience), corral.WithLogger(slog.New(slog.DiscardHandler))}
	l, err := corral.New(rdb, name, load, append(defaults, options...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := l.Close(); err != nil && !errors.Is(err, corral.ErrPending) {
			t.Error(err)
		}
	})
	return l
}

func (w *world) key(id int) string { return fmt.Sprintf("corral:%s:{}:%d", w.name, id) }

func (w *world) exists(id int) bool {
	w.Helper()
	// A script, so that no replica answers.
	n, err := w.admin.Eval(ctx, "return redis.call('EXISTS', KEYS[1])", []string{w.key(id)}).Int()
	w.ok(err)
	return n == 1
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) is(err, target error) {
	w.Helper()
	if !errors.Is(err, target) {
		w.Fatalf("got the error %v, want one that matches %v", err, target)
	}
}

func (w *world) mentions(err error, text string) {
	w.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		w.Fatalf("got the error %v, want one that mentions %q", err, text)
	}
}

func equal[T comparable](w *world, what string, got, want T) {
	w.Helper()
	if got != want {
		w.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (w *world) atMost(what string, got, most int) {
	w.Helper()
	if got > most {
		w.Fatalf("%s: got %d, want at most %d", what, got, most)
	}
}

// version reads a row, and waits until it is in Redis; zero stands for "not found".
func (w *world) version(l *loader, id int) (int, corral.Info) {
	w.Helper()
	r, info, err := l.GetInfo(ctx, id)
	l.AwaitFills(id)
	if err != nil && !errors.Is(err, corral.ErrNotFound) {
		w.Fatalf("reading row %d: %v", id, err)
	}
	return r.Version, info
}

func (w *world) sees(l *loader, id, version int) corral.Info {
	w.Helper()
	got, info := w.version(l, id)
	if got != version {
		w.Fatalf("row %d: got version %d from %v, want %d", id, got, info.Source, version)
	}
	return info
}

// settlesOn reads a row until the answer comes from source.
func (w *world) settlesOn(source corral.Source, l *loader, id, version int) {
	w.Helper()
	w.eventually("an answer from "+source.String(), func() bool { return w.sees(l, id, version).Source == source })
}

func (w *world) eventuallySees(l *loader, id, version int) {
	w.Helper()
	w.eventually(fmt.Sprintf("version %d of row %d", version, id), func() bool {
		got, _ := w.version(l, id)
		return got == version
	})
}

func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			w.Fatalf("never saw %s\n%s", what, w.logs.String())
		}
	}
}

type reply struct {
	row
	err error
}

// start begins a read and returns where its reply will come.
func start(ctx context.Context, l *loader, id int) <-chan reply {
	ch := make(chan reply, 1)
	go func() {
		r, err := l.Get(ctx, id)
		if err == nil {
			l.AwaitFills(id)
		}
		ch <- reply{r, err}
	}()
	return ch
}

func (w *world) gives(ch <-chan reply, version int) {
	w.Helper()
	r := receive(w.T, ch)
	w.ok(r.err)
	equal(w, "version", r.Version, version)
}

func span(from, to int) (ids []int) {
	for id := from; id <= to; id++ {
		ids = append(ids, id)
	}
	return ids
}

func byParity(id int) []string { return []string{fmt.Sprint("parity:", id%2)} }
