package corral_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
)

// survives checks that a value comes back whole from the load, from Redis and from the local tier.
func survives[V any](w *world, value V, options ...corral.Option[int, V]) {
	w.Helper()
	name := fmt.Sprint(w.name, ":", fleets.Add(1))
	load := func(context.Context, int) (V, error) { return value, nil }
	a := open(w.T, w.admin, name, load, options...)
	b := open(w.T, w.admin, name, load, append(options, corral.WithLocal(10))...)
	check := func(l *corral.Loader[int, V]) corral.Source {
		got, info, err := l.GetInfo(ctx, 1)
		if err != nil || !reflect.DeepEqual(got, value) {
			w.Fatalf("from %v: got %.200v, %v; want %.200v", info.Source, got, err, value)
		}
		return info.Source
	}
	equal(w, "first source", check(a), corral.FromLoad)
	equal(w, "second source", check(a), corral.FromRedis)
	w.eventually("a local hit", func() bool { return check(b) == corral.FromLocal })
}

func TestValuesComeBackWhole(t *testing.T) {
	w := simpleWorld(t)
	for _, text := range []string{"", "*", "null", "\xc0r\x01", strings.Repeat("compressible ", 100_000)} {
		survives(w, text)
	}
	survives(w, 0)
	survives(w, struct{}{})
	survives(w, []int(nil))
	survives(w, []int{})
	survives(w, map[string]int(nil))
	type model struct {
		Secret  string `json:"-"`
		At      time.Time
		Big     *big.Int
		Note    sql.NullString
		Details map[string]any
	}
	survives(w, &model{
		Secret: "\xff\x00", At: time.Date(2026, 3, 1, 8, 0, 0, 5, time.FixedZone("", 8*3600)),
		Big: new(big.Int).Lsh(big.NewInt(1), 100), Note: sql.NullString{Valid: true},
		Details: map[string]any{"n": int64(1) << 60, "list": []any{1.5, nil, "x"}},
	})
	survives(w, row{1, 2, []string{"json"}}, corral.WithCodec(json.Marshal, json.Unmarshal))
	survives(w, &row{1, 2, nil}, corral.WithCodec(json.Marshal, json.Unmarshal))
}

func TestNotFound(t *testing.T) {
	w := simpleWorld(t)
	errNoRecord, errTyped := errors.New("record not found"), errors.New("ent: user not found")
	var loads atomic.Int64
	l := open(t, w.admin, w.name, func(_ context.Context, id int) (*row, error) {
		loads.Add(1)
		return nil, []error{nil, fmt.Errorf("query: %w", errNoRecord), errTyped, corral.ErrNotFound}[id]
	}, corral.WithNotFound(errNoRecord), corral.WithNotFoundFunc(func(err error) bool { return errors.Is(err, errTyped) }))
	for id := range 8 {
		_, err := l.Get(ctx, id%4)
		for _, sentinel := range []error{corral.ErrNotFound, sql.ErrNoRows, errNoRecord} {
			w.is(err, sentinel)
		}
	}
	equal(w, "loads", loads.Load(), 4)
	equal(w, "null hits", l.Stats().NullHits, 4)
}

func TestNullsHaveABudgetAcrossTheFleet(t *testing.T) {
	t.Parallel()
	w := newWorld(t, at(redisFor(t)))
	options := []option{corral.WithBatch(w.db.many), corral.WithBatchSize(500), corral.WithNullTTL(10 * time.Minute)}
	a, b := w.instance(options...), w.instance(options...)
	for i, l := range []*loader{a, b} {
		_, err := l.GetMany(ctx, span(100_000*(i+1), 100_000*(i+1)+22_000))
		w.ok(err)
	}
	if keys := w.admin.DBSize(ctx).Val(); keys > 40_010 || keys < 39_000 {
		t.Fatalf("Redis holds %d keys, want about 40,000", keys)
	}
	w.settlesOn(corral.FromRedis, b, 5000, 0) // a key that is asked for again has the reserve
	w.settlesOn(corral.FromRedis, b, 1, 1)
}

func TestLargeValues(t *testing.T) {
	w := simpleWorld(t)
	noise := make([]byte, 9<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	values := [][]byte{make([]byte, 1<<20), noise[:1<<20], noise}
	l := open(t, w.admin, w.name, func(_ context.Context, id int) ([]byte, error) { return values[id], nil }, w.logger())
	for range 2 {
		for id, want := range values {
			got, err := l.Get(ctx, id)
			w.ok(err)
			equal(w, "the same bytes", string(got) == string(want), true)
		}
	}
	w.atMost("bytes in Redis for a megabyte of zeros", int(w.admin.StrLen(ctx, w.key(0)).Val()), 1000)
	equal(w, "redis hits", l.Stats().RedisHits, 2)
	equal(w, "values too large", l.Stats().UncachedValues, 2)
	equal(w, "log lines", strings.Count(w.logs.String(), "too large"), 1)
}

func TestAValueThatCannotBeEncodedIsReturnedToEachCaller(t *testing.T) {
	w := simpleWorld(t)
	g := w.db.hold(t, 1)
	load := func(ctx context.Context, id int) (map[string]any, error) {
		_, err := w.db.one(ctx, id)
		return map[string]any{"odd": make(chan int)}, err
	}
	l := open(t, w.admin, w.name, load, corral.WithMutex(time.Hour))
	var callers sync.WaitGroup
	for range 5 {
		callers.Go(func() {
			if value, err := l.Get(ctx, 1); err != nil || len(value) != 1 {
				t.Errorf("got %v, %v", value, err)
			} else {
				value["mine"] = true
			}
		})
	}
	w.eventually("the callers sharing a load", func() bool { return l.Stats().SharedLoads == 4 })
	g.open()
	callers.Wait()
	equal(w, "a mutex or an entry left", w.exists(1), false)
}

func TestDamagedEntriesAreRepaired(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance()
	w.sees(l, 1, 1)
	key := w.key(1)
	whole := w.admin.Get(ctx, key).Val()
	damages := []func() error{func() error { return w.admin.HSet(ctx, key, "a", "b").Err() }}
	for _, text := range []string{"", "foreign text", whole[:10], whole[:40], whole[:len(whole)-1], whole + "x", whole[:len(whole)-10] + "\xc1\xc1\xc1\xc1\xc1\xc1\xc1\xc1\xc1\xc1"} {
		damages = append(damages, func() error { return w.admin.Set(ctx, key, text, 0).Err() })
	}
	for i, damage := range damages {
		w.ok(w.admin.Del(ctx, key).Err())
		w.ok(damage())
		w.sees(l, 1, 1)
		equal(w, "source after the repair", w.sees(l, 1, 1).Source, corral.FromRedis)
		equal(w, "loads", w.db.loadsOf(1), i+2)
		equal(w, "damaged entries", l.Stats().DamagedEntries, uint64(i+1))
		equal(w, "the entry expires", w.ttl(1) > 0, true)
	}
}

func TestDamagedBookkeepingIsRepaired(t *testing.T) {
	w := simpleWorld(t)
	for _, key := range []string{"#0}:generation", "}:roster", "}:nulls", "}:bloom", "}:bloom:log"} {
		w.ok(w.admin.RPush(ctx, "corral:{"+w.name+key, "foreign").Err())
	}
	l := w.instance(corral.WithLocal(10), w.bloom())
	w.settlesOn(corral.FromLocal, l, 1, 1)
	w.filterReady(l)
	w.db.remove(1)
	w.ok(l.Invalidate(ctx, 1))
	w.settlesOn(corral.FromLocal, l, 1, 0)
}

func TestTwoBuildsShareAKeyDuringADeploy(t *testing.T) {
	w := simpleWorld(t)
	type widerRow struct {
		ID, Version int
		Owner       string
	}
	old := w.instance()
	next := open(t, w.connect(), w.name, func(ctx context.Context, id int) (widerRow, error) {
		r, err := w.db.one(ctx, id)
		return widerRow{r.ID, r.Version, "owner"}, err
	})
	for round, invalidate := range []func(context.Context, ...int) error{old.Invalidate, next.Invalidate, old.Invalidate} {
		for range 3 {
			w.sees(old, 1, round+1)
			got, err := next.Get(ctx, 1)
			w.ok(err)
			equal(w, "the new build's row", got, widerRow{1, round + 1, "owner"})
		}
		equal(w, "loads", w.db.loadsOf(1), 2*(round+1))
		w.db.write(1)
		w.ok(invalidate(ctx, 1))
	}
	equal(w, "damaged entries", old.Stats().DamagedEntries+next.Stats().DamagedEntries, 0)
}

func TestSharedValuesAreNotCopied(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithLocal(10), corral.WithSharedValues())
	w.settlesOn(corral.FromLocal, l, 1, 1)
	w.eventually("one copy for two callers", func() bool {
		first, _ := l.Get(ctx, 1)
		second, _ := l.Get(ctx, 1)
		return &first.Labels[0] == &second.Labels[0]
	})
}

func TestNamesAndKeysNeverCollide(t *testing.T) {
	w := simpleWorld(t)
	for _, pair := range [][2]string{{"a", "b:c"}, {"a:b", "c"}, {"a", "b:{}:c"}, {"a:", "c"}, {"a", ":c"}} {
		l := open(t, w.admin, pair[0], func(context.Context, string) ([2]string, error) { return pair, nil })
		got, err := l.Get(ctx, pair[1])
		w.ok(err)
		equal(w, "value", got, pair)
		_, err = l.Get(ctx, strings.Repeat("k", 1<<20))
		w.mentions(err, "4096")
	}
}
