package corral_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

// tierHolds offers a local tier several times its bound, from loads and then from Redis, where another
// build's large record lies beside each value. The tier must stay within the bound, and use much of it.
func tierHolds[V any](rdb *redis.Client, keys int, build func(id int) V, options ...corral.Option[int, V]) func(*testing.T) {
	const bound = 1 << 20
	const most = bound + 192<<10 // connections and counters grow too
	return func(t *testing.T) {
		w := newWorld(t, func(*testing.T) redis.UniversalClient { return rdb })
		load := func(_ context.Context, id int) (V, error) { return build(id), nil }
		noise := make([]byte, 2*bound/keys)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		other := open(t, rdb, w.name, func(context.Context, int) (struct{ Noise []byte }, error) {
			return struct{ Noise []byte }{noise}, nil
		})
		_, err := other.GetMany(ctx, span(0, keys))
		w.ok(err)
		other.AwaitFills(span(0, keys)...)
		for _, from := range []string{"loads", "Redis"} {
			l := open(t, rdb, w.name, load, append(options, corral.WithLocal(20_000, corral.LocalMaxBytes(bound)))...)
			w.eventually("a local hit", func() bool {
				_, info, _ := l.GetInfo(ctx, 0)
				return info.Source == corral.FromLocal
			})
			before := int(1e6 * liveHeap())
			for id := range keys {
				_, err := l.Get(ctx, id)
				w.ok(err)
			}
			l.AwaitFills(span(0, keys)...)
			held := int(1e6*liveHeap()) - before
			for end := time.Now().Add(2 * time.Second); held > most && time.Now().Before(end); { // eviction lags
				held = int(1e6*liveHeap()) - before
			}
			t.Logf("from %s: %d%% of the bound", from, 100*held/bound)
			if held > most || held < bound*4/10 {
				t.Errorf("from %s: the heap grew by %d bytes under a bound of %d", from, held, bound)
			}
		}
	}
}

// It is not parallel, since it reads the process's heap.
func TestLocalMaxBytesHoldsOnTheHeap(t *testing.T) {
	rdb := dial(t, &redis.Options{Addr: redisFor(t)})
	type note struct{ Text string }
	type wide struct {
		A    int        `json:"a,omitempty"`
		Rest [40]string `json:"-"`
	}
	slice := func(id int) note { return note{strings.Repeat(fmt.Sprint(id, " "), 20_000)[:4000]} }
	sparse := func(int) []wide { return make([]wide, 30) }
	jsonCodec := corral.WithCodec(json.Marshal, json.Unmarshal)
	t.Run("slices of a buffer", tierHolds(rdb, 400, slice))
	t.Run("shared slices of a buffer", tierHolds(rdb, 400, func(id int) *note { return new(slice(id)) }, corral.WithSharedValues()))
	t.Run("codec", tierHolds(rdb, 400, func(id int) []note { return []note{slice(id)} }, jsonCodec))
	t.Run("codec with a short payload", tierHolds(rdb, 100, sparse, jsonCodec, corral.WithSharedValues()))
	t.Run("regexp", tierHolds(rdb, 100, func(id int) *regexp.Regexp { return regexp.MustCompile(fmt.Sprint("x{500}", id)) }))
	t.Run("past a size class", tierHolds(rdb, 100, func(int) []byte { return make([]byte, 32<<10+1) }))
	t.Run("small maps and pointers", tierHolds(rdb, 100, func(int) (list []map[int8]*bool) {
		for range 200 {
			list = append(list, map[int8]*bool{1: new(true)})
		}
		return list
	}))
}

func TestACodecsValueIsNotKeptBesideItsPayload(t *testing.T) {
	w := newWorld(t, at(redisFor(t)))
	type wide struct {
		Rest [1000]string `json:"-"`
	}
	l := open(t, w.admin, w.name, func(context.Context, int) ([]wide, error) { return make([]wide, 10), nil },
		corral.WithCodec(json.Marshal, json.Unmarshal), corral.WithLocal(1000))
	before := int(1e6 * liveHeap())
	for id := range 100 {
		w.eventually("a local hit", func() bool {
			_, info, _ := l.GetInfo(ctx, id)
			return info.Source == corral.FromLocal
		})
	}
	w.atMost("bytes held for 16 MB of values", int(1e6*liveHeap())-before, 1<<20)
}
