package corral_test

import (
	"context"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/corraltest"
)

func TestNewNamesWhatIsWrong(t *testing.T) {
	w := simpleWorld(t)
	refused := func(cause string, rdb redis.UniversalClient, name string, options ...option) {
		t.Helper()
		_, err := corral.New(rdb, name, w.db.one, options...)
		w.mentions(err, cause)
	}
	for cause, options := range map[string][]option{
		"WithTTL":             {corral.WithTTL(0), corral.WithTTL(-time.Second), corral.WithTTL(corral.Forever), corral.WithTTL(corral.Forever - 1)},
		"nanoseconds":         {corral.WithTTL(60)},
		"WithNullTTL":         {corral.WithNullTTL(-1), corral.WithNullTTL(time.Hour)},
		"WithJitter":          {corral.WithJitter(-0.1), corral.WithJitter(10), corral.WithJitter(math.NaN())},
		"WithEarlyRefresh":    {corral.WithEarlyRefresh(1)},
		"WithMutex":           {corral.WithMutex(-1), corral.WithMutex(time.Millisecond)},
		"WithMaxWait":         {corral.WithMaxWait(math.MinInt64)},
		"WithStaleOnError":    {corral.WithStaleOnError(time.Hour, -1)},
		"WithMaxLoads":        {corral.WithMaxLoads(0)},
		"WithLoadTimeout":     {corral.WithLoadTimeout(0)},
		"WithRedisTimeout":    {corral.WithRedisTimeout(0)},
		"WithLocal":           {corral.WithLocal(0)},
		"LocalMaxBytes":       {corral.WithLocal(1, corral.LocalMaxBytes(0))},
		"WithBloom":           {corral.WithBloom[row](0, w.db.ids), corral.WithBloom[row, int](1, nil)},
		"BloomFalsePositives": {w.bloom(corral.BloomFalsePositives(1))},
		"WithBatch":           {corral.WithBatch[int, row](nil), corral.WithBatchSize(0)},
		"WithGuard":           {corral.WithGuard(nil), corral.WithGuard(corral.NewLoadCap(0))},
		"WithNotFound":        {corral.WithNotFound(nil)},
		"WithLogger":          {corral.WithLogger(nil)},
		"option is nil":       {nil, corral.Settings(nil)},
		"this Loader needs":   {corral.Settings(corral.WithKeyCheck[row](func(string) bool { return true }))},
	} {
		for _, option := range options {
			refused(cause, w.admin, "name", option)
		}
	}
	for _, name := range []string{"", "a{b}", "a\nb", " a", "\xff", strings.Repeat("n", 201)} {
		refused("the name", w.admin, name)
	}
	ring := redis.NewRing(&redis.RingOptions{})
	defer func() { _ = ring.Close() }()
	refused("nil", nil, "name")
	refused("nil", (*redis.Client)(nil), "name")
	refused("Ring", ring, "name")
	refused("Ring", struct{ redis.UniversalClient }{ring}, "name")

	type hidden struct{ secret chan int }
	_, err := corral.New(w.admin, "name", func(context.Context, int) (hidden, error) { return hidden{secret: nil}, nil })
	w.mentions(err, "secret")
	_, err = corral.New(w.admin, "name", func(context.Context, *int) (int, error) { return 0, nil })
	w.mentions(err, "pointer")
	_, err = corral.New[int, int](w.admin, "name", nil)
	w.mentions(err, "load function")
}

func TestWrongTypesDoNotCompile(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "main.go")
	for key, compiles := range map[string]bool{"int64": true, "string": false} {
		source := `package main
import ("context"; "github.com/corral/corral")
func load(context.Context, int64) (string, error) { return "", nil }
func main() { _, _ = corral.New(nil, "", load, corral.WithJitter(0), corral.WithKeyCheck[string](func(` + key + `) bool { return true })) }`
		if err := os.WriteFile(program, []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
		output, err := exec.Command("go", "vet", program).CombinedOutput()
		if (err == nil) != compiles || !compiles && !strings.Contains(string(output), "WithKeyCheck") {
			t.Errorf("with a key of %s: %v\n%s", key, err, output)
		}
	}
}

func TestWrappedClientsWork(t *testing.T) {
	w := simpleWorld(t)
	pipeliner, err := w.connect().AutoPipeline()
	w.ok(err)
	embedded := corraltest.New(t)
	for id, rdb := range []redis.UniversalClient{pipeliner, struct{ redis.UniversalClient }{w.admin}, embedded} {
		w.settlesOn(corral.FromLocal, w.instanceOn(rdb, corral.WithLocal(10)), id+1, 1)
	}

	l := w.instanceOn(embedded, usualTimeout)
	embedded.SetOutage(true)
	w.db.write(3)
	w.is(l.Invalidate(ctx, 3), corral.ErrPending)
	embedded.SetOutage(false)
	w.settlesOn(corral.FromRedis, l, 3, 2)
}

func TestObserverHearsWhatStatsCounts(t *testing.T) {
	w := simpleWorld(t)
	var mu sync.Mutex
	heard, detached := map[corral.EventKind]uint64{}, false
	l := w.instance(corral.WithObserver(corral.Observer{Event: func(corral.Event) { panic("in an observer") }}),
		corral.WithObserver(corral.Observer{
			Event: func(e corral.Event) {
				mu.Lock()
				defer mu.Unlock()
				heard[e.Kind] += uint64(e.Count)
			},
			Attach: func(func() corral.Stats) func() { return func() { detached = true } },
		}), corral.WithKeyCheck[row](func(id int) bool { return id > 0 }))
	for _, id := range []int{1, 1, 5000, 5000, -1} {
		w.version(l, id)
	}
	w.ok(l.Invalidate(ctx, 1, 2))
	w.ok(l.Close())

	s := l.Stats()
	equal(w, "counters", [...]uint64{s.RedisHits, s.NullHits, s.Misses, s.Loads, s.KeyRejections, s.Invalidations}, [...]uint64{2, 1, 2, 2, 1, 2})
	equal(w, "hit rate", s.HitRate(), 0.6)
	equal(w, "loads in the last bucket", s.LoadTimes[len(s.LoadTimes)-1].Count, 2)
	for kind := range corral.EventKinds() {
		equal(w, kind.String(), heard[kind], s.Count(kind))
	}
	equal(w, "detached", detached, true)
	equal(w, "a value in the log", strings.Contains(w.logs.String(), "as loaded"), false)
}

func TestALaterOptionWins(t *testing.T) {
	for name, c := range map[string]struct {
		options []option
		waits   bool
	}{
		"mutex off and on":      {[]option{corral.WithMutex(0), corral.WithMutex(3 * time.Second)}, true},
		"mutex off, and a wait": {[]option{corral.WithMutex(0), corral.WithMaxWait(time.Hour)}, true},
		"a wait, and mutex off": {[]option{corral.WithMaxWait(time.Hour), corral.WithMutex(0)}, false},
		"no wait, and a lease":  {[]option{corral.WithMaxWait(0), corral.WithMutex(time.Hour)}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := simpleWorld(t)
			a, b, g := w.instance(), w.instance(c.options...), w.db.hold(t, 1)
			holder := start(ctx, a, 1)
			g.await(t)
			second := start(ctx, b, 1)
			w.eventually("a wait or a load", func() bool { s := b.Stats(); return s.Waits+s.Loads > 0 })
			equal(w, "it waited", b.Stats().Waits == 1, c.waits)
			g.open()
			w.gives(holder, 1)
			w.gives(second, 1)
		})
	}
}

func TestInvalidatorNamesTheOptionsThatItIgnores(t *testing.T) {
	w := simpleWorld(t)
	used := corral.Settings(w.logger(), corral.WithRedisTimeout(patience), corral.WithReplicaLag(time.Second))
	for _, c := range []struct {
		more corral.Setting
		want string
	}{{corral.Settings(), ""}, {corral.Settings(corral.WithTTL(time.Hour), corral.WithLocal(10)), "[WithTTL WithLocal]"}} {
		v, err := corral.NewInvalidator[int](w.admin, w.name, used, c.more)
		w.ok(err)
		w.ok(v.Close())
		equal(w, "a warning", strings.Contains(w.logs.String(), "no effect on an Invalidator"), c.want != "")
		equal(w, "the names", strings.Contains(w.logs.String(), c.want), true)
	}
}

func TestErrorsStartAlike(t *testing.T) {
	w := simpleWorld(t)
	l := open(t, w.admin, "user", func(context.Context, string) (int, error) { return 0, errDown },
		corral.WithTags[int](func(key string) []string { return []string{strings.Repeat(key, 3000)} }))
	long := strings.Repeat("k", 5000)
	get := func(key string) error { _, err := l.Get(ctx, key); return err }
	_, newErr := corral.New(w.admin, "user", w.db.one, corral.WithTTL(0))
	_, invalidatorErr := corral.NewInvalidator[*int](w.admin, "user")
	for _, err := range []error{
		newErr, invalidatorErr, get("a"), get("ab"), get(long), l.Invalidate(ctx, long), l.InvalidateTags(ctx, long), l.Warm(ctx, nil),
	} {
		if err == nil || !strings.HasPrefix(err.Error(), `corral: "user": `) {
			t.Errorf("got the error %.80v", err)
		}
	}
}

// The public constants and the fields of Stats must follow the table in internal/meter.
func TestEventKindsFollowTheTable(t *testing.T) {
	source, err := os.ReadFile("observer.go")
	if err != nil {
		t.Fatal(err)
	}
	constants := regexp.MustCompile(`(?m)^\tEvent(\w+)( EventKind = iota)?$`).FindAllStringSubmatch(string(source), -1)
	kinds := slices.Collect(corral.EventKinds())
	if len(constants) != len(kinds) {
		t.Fatalf("%d constants for %d kinds", len(constants), len(kinds))
	}
	for i, kind := range kinds {
		if !strings.HasPrefix(strings.ReplaceAll(kind.String(), "_", ""), strings.ToLower(constants[i][1])) {
			t.Errorf("Event%s is called %s", constants[i][1], kind)
		}
		var s corral.Stats
		reflect.ValueOf(&s).Elem().Field(2 + i).SetUint(7) // the counters follow Name and Prefix, in the same order
		if s.Count(kind) != 7 {
			t.Errorf("%s has another kind's counter", kind)
		}
	}
}
