package corral_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// roomyTimeout is a Redis timeout that tests can outlast, and that a busy machine does not.
const roomyTimeout = 500 * time.Millisecond

// sizedValues returns a Loader whose key is the size of its value, which does not compress.
func sizedValues(w *world, rdb redis.UniversalClient, timeout time.Duration) (*corral.Loader[int, []byte], *atomic.Int32) {
	loads := new(atomic.Int32)
	return open(w.T, rdb, w.name, func(_ context.Context, size int) ([]byte, error) {
		loads.Add(1)
		value := make([]byte, size)
		_, err := rand.NewChaCha8([32]byte{}).Read(value)
		return value, err
	}, corral.WithRedisTimeout(timeout), corral.WithMutex(patience), w.logger()), loads
}

func TestLargeValuesOnASlowLink(t *testing.T) {
	t.Parallel()
	for name, sizes := range map[string][]int{"one value": {4 << 20}, "many values": span(64<<10, 64<<10+63)} {
		t.Run(name, func(t *testing.T) {
			w, server := realWorld(t)
			proxy := testenv.Proxy(t, server.Addr)
			proxy.Bandwidth(20_000_000) // 4 MiB take over three timeouts
			l, loads := sizedValues(w, at(proxy.Addr)(t), roomyTimeout)
			for _, step := range []string{"fill", "hit"} {
				values, err := l.GetMany(ctx, sizes)
				w.ok(err)
				equal(w, "values", len(values), len(sizes))
				equal(w, "loads after the "+step, int(loads.Load()), len(sizes))
			}
			equal(w, "breaker trips", l.Stats().RedisDowns, 0)
			equal(w, "Redis errors", l.Stats().RedisErrors, 0)
		})
	}
}

func TestSmallReadsDoNotWaitForLargeOnes(t *testing.T) {
	t.Parallel()
	for name, calls := range map[string][][]int{
		"lone reads": slices.Collect(slices.Chunk(span(1<<20, 1<<20+7), 1)),
		"a batch":    {span(64<<10, 64<<10+199)},
	} {
		t.Run(name, func(t *testing.T) {
			w, server := realWorld(t)
			proxy := testenv.Proxy(t, server.Addr)
			writer, _ := sizedValues(w, w.connect(), patience)
			small := span(1, 4)
			_, err := writer.GetMany(ctx, append(slices.Concat(calls...), small...))
			w.ok(err)
			l, _ := sizedValues(w, at(proxy.Addr)(t), patience)
			var largeDone atomic.Int32
			var readers sync.WaitGroup
			readLarge := func() {
				for _, sizes := range calls {
					readers.Go(func() {
						_, _ = l.GetMany(ctx, sizes)
						largeDone.Add(1)
					})
				}
			}
			_, _ = l.Get(ctx, 1)
			readLarge() // their sizes cannot be known before
			readers.Wait()
			_, _ = l.Get(ctx, 1)

			proxy.Bandwidth(4_000_000) // four round trips of large values share it for 8 s
			largeDone.Store(0)
			readLarge()
			defer readers.Wait()
			defer proxy.Restore()
			answers := make(chan corral.Source, len(small))
			go func() {
				for _, size := range small {
					time.Sleep(20 * time.Millisecond) // so that most come while the large ones are under way
					_, info, _ := l.GetInfo(ctx, size)
					answers <- info.Source
				}
			}()
			for range small {
				equal(w, "source", receive(t, answers), corral.FromRedis)
			}
			equal(w, "large reads that ended before the small ones", largeDone.Load(), 0)
		})
	}
}

func TestRedisThatFreezesUnderALargeFillIsDown(t *testing.T) {
	w, server := realWorld(t)
	proxy := testenv.Proxy(t, server.Addr)
	var frozen atomic.Bool
	l := open(t, at(proxy.Addr)(t), w.name, func(_ context.Context, size int) ([]byte, error) {
		if size > 1 && !frozen.Swap(true) {
			proxy.Blackhole()
		}
		value := make([]byte, size)
		_, err := rand.NewChaCha8([32]byte{}).Read(value)
		return value, err
	}, corral.WithRedisTimeout(roomyTimeout))
	done := make(chan error, 1)
	go func() {
		_, err := l.Get(ctx, 4<<20) // by its size alone it would be given two minutes
		done <- err
	}()
	w.ok(receive(t, done))
	w.eventually("the outage", func() bool { return l.Stats().RedisNodesDown == 1 })
	proxy.Restore()
}

func TestLoginSlowerThanTheTimeout(t *testing.T) {
	t.Parallel()
	const slow = 2 * roomyTimeout
	for name, c := range map[string]struct {
		options redis.Options
		trips   int
	}{
		"HELLO": {trips: 1, options: redis.Options{Dialer: testenv.Tap(func(conn *testenv.TappedConn, p []byte) (int, error) {
			if !conn.Marked {
				conn.Marked = true
				time.Sleep(slow)
			}
			return conn.Conn.Read(p)
		})}},
		"credentials provider": {options: redis.Options{CredentialsProvider: func() (string, string) {
			time.Sleep(slow)
			return "", ""
		}}},
	} {
		t.Run(name, func(t *testing.T) {
			w, server := realWorld(t)
			c.options.Addr = server.Addr
			l := w.instanceOn(dial(t, &c.options), corral.WithRedisTimeout(roomyTimeout))
			w.settlesOn(corral.FromRedis, l, 1, 1)
			w.findsAll(l, span(1, 200))
			before := l.Stats()
			var readers sync.WaitGroup // enough of them to want more connections
			for id := range 200 {
				readers.Go(func() {
					for range 20 {
						_, _ = l.Get(ctx, id+1)
					}
				})
			}
			readers.Wait()
			equal(w, "misses of cached rows", l.Stats().Misses-before.Misses, 0)
			w.atMost("breaker trips", int(l.Stats().RedisDowns), c.trips)
		})
	}
}

func TestTimeLimitsHoldAfterAFailingOverPush(t *testing.T) {
	w, server := realWorld(t)
	proxy := testenv.Proxy(t, server.Addr)
	var announce atomic.Bool
	rdb := dial(t, &redis.Options{Addr: proxy.Addr, Dialer: testenv.Tap(func(conn *testenv.TappedConn, p []byte) (int, error) {
		if announce.Load() && !conn.Marked {
			conn.Marked = true
			return copy(p, ">4\r\n$12\r\nFAILING_OVER\r\n:1\r\n:60\r\n$1\r\n1\r\n"), nil
		}
		return conn.Conn.Read(p)
	}), MaintNotificationsConfig: &maintnotifications.Config{RelaxedTimeout: time.Minute}})
	rdb.AddHook(acceptsMaintenance{new(spy)})
	limited, patient := w.instanceOn(rdb, corral.WithRedisTimeout(roomyTimeout)), w.instanceOn(rdb, corral.WithRedisTimeout(time.Hour))
	w.settlesOn(corral.FromRedis, limited, 1, 1)
	announce.Store(true)
	for range 20 {
		w.sees(patient, 1, 1)
	}
	proxy.Blackhole()
	defer proxy.Restore()
	short, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	w.is(receive(t, start(short, patient, 1)).err, context.DeadlineExceeded)
	w.gives(start(ctx, limited, 1), 1)
}

// acceptsMaintenance answers as a server that sends maintenance notifications does.
type acceptsMaintenance struct{ *spy }

func (acceptsMaintenance) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if strings.Contains(cmd.String(), "maint_notifications") {
			return nil
		}
		return next(ctx, cmd)
	}
}

func TestEachLoaderOnAClientKeepsItsOwnTimeout(t *testing.T) {
	w, server := realWorld(t)
	proxy := testenv.Proxy(t, server.Addr)
	rdb := at(proxy.Addr)(t)
	hasty, alike := w.instanceOn(rdb, usualTimeout), w.instanceOn(rdb, usualTimeout)
	patient := w.instanceOn(rdb, corral.WithRedisTimeout(time.Hour))
	for _, l := range []*loader{hasty, alike, patient} {
		w.settlesOn(corral.FromRedis, l, 1, 1)
	}

	proxy.Blackhole()
	waiting := start(ctx, patient, 1)
	w.gives(start(ctx, hasty, 2), 1)
	equal(w, "nodes down for a Loader that has not read since", alike.Stats().RedisNodesDown, 1)
	equal(w, "nodes down for the patient Loader", patient.Stats().RedisNodesDown, 0)
	equal(w, "answers to the patient read", len(waiting), 0)

	proxy.Restore()
	w.gives(waiting, 1)
	equal(w, "misses of the patient Loader", patient.Stats().Misses, 0)
	equal(w, "its breaker trips", patient.Stats().RedisDowns, 0)
	w.settlesOn(corral.FromRedis, hasty, 1, 1)
}
