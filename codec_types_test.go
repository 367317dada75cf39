package corral_test

import (
	"container/list"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unique"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

type money struct{ cents int64 }

func moneyInBase(base int) corral.Setting {
	return corral.WithTypeCodec(
		func(m *money) ([]byte, error) { return strconv.AppendInt(nil, m.cents, base), nil },
		func(data []byte, m *money) (err error) {
			m.cents, err = strconv.ParseInt(string(data), base, 64)
			return err
		})
}

// symbol is interned, so that only a codec can carry it.
type symbol = unique.Handle[string]

var symbolCodec = corral.WithTypeCodec(
	func(s *symbol) ([]byte, error) { return []byte(s.Value()), nil },
	func(data []byte, s *symbol) error { *s = unique.Make(string(data)); return nil })

func TestATypeCodecServesItsTypeEverywhere(t *testing.T) {
	w := simpleWorld(t)
	type places struct {
		Field, Zero symbol
		pointers    []*symbol
		Array       [1]symbol
		Map         map[string]symbol
		Held        []any
		Price       money
	}
	s := unique.Make("EUR")
	survives(w, s, symbolCodec)
	survives(w, places{
		Field: s, pointers: []*symbol{&s, nil}, Array: [1]symbol{s}, Map: map[string]symbol{"a": s},
		Held: []any{s, &s, []symbol{s}, 1}, Price: money{1999},
	}, symbolCodec, moneyInBase(16))
	survives(w, struct{ Err error }{errors.New("kept")}, corral.WithTypeCodec(
		func(err *error) ([]byte, error) { return []byte((*err).Error()), nil },
		func(data []byte, err *error) error { *err = errors.New(string(data)); return nil }))
}

func TestATypeCodecsValueIsNotMoved(t *testing.T) {
	w := simpleWorld(t)
	l := open(t, w.admin, w.name, func(context.Context, int) ([]*list.List, error) {
		queue := list.New()
		queue.PushBack("a")
		return []*list.List{queue}, nil
	}, corral.WithTypeCodec(
		func(l *list.List) ([]byte, error) { return []byte(l.Front().Value.(string)), nil },
		func(data []byte, l *list.List) error { l.PushBack(string(data)); return nil }))
	for range 2 {
		got, err := l.Get(ctx, 1)
		w.ok(err)
		got[0].Remove(got[0].Front()) // it does nothing if the element belongs to another list
		equal(w, "length", got[0].Len(), 0)
	}
}

func TestADeployChangesATypeCodec(t *testing.T) {
	w := simpleWorld(t)
	type product struct{ Price money }
	deploys(w, product{money{1999}}, moneyInBase(10), moneyInBase(16))
	deploys(w, product{money{1999}}, corral.Settings(), moneyInBase(10))
	deploys[any](w, money{1999}, moneyInBase(10), moneyInBase(16))
}

func TestTypeCodecsThatCannotWorkAreRefused(t *testing.T) {
	w := simpleWorld(t)
	for cause, setting := range map[string]corral.Setting{
		"must take a pointer": corral.WithTypeCodec(json.Marshal, json.Unmarshal),
		"a function is nil":   corral.WithTypeCodec[*money](nil, nil),
		"no effect":           corral.Settings(moneyInBase(10), corral.WithCodec(json.Marshal, json.Unmarshal)),
	} {
		_, err := corral.New(w.admin, w.name, func(context.Context, int) (m money, _ error) { return m, nil }, setting)
		w.mentions(err, cause)
	}
}

func TestAModelThatWasLoadedLockedComesBackUnlocked(t *testing.T) {
	w := simpleWorld(t)
	type account struct {
		lock    sync.Mutex
		balance money
	}
	l := open(t, w.admin, w.name, func(context.Context, int) (*account, error) {
		a := &account{balance: money{1999}}
		a.lock.Lock()
		return a, nil
	})
	for range 2 {
		got, err := l.Get(ctx, 1)
		w.ok(err)
		equal(w, "unlocked", got.lock.TryLock(), true)
		equal(w, "balance", got.balance, money{1999})
	}
}

// The other process has never met the type. It loads one row, and can then read all.
func TestAProcessLearnsWhatAnAnyHolds(t *testing.T) {
	const variable = "CORRAL_TEST_LEARNER"
	sources := func(addr string, options ...corral.Option[int, any]) (all []corral.Source) {
		load := func(_ context.Context, id int) (any, error) { return money{int64(id)}, nil }
		l := open(t, dial(t, &redis.Options{Addr: addr}), "learner", load, options...)
		for id := range 3 {
			got, info, err := l.GetInfo(ctx, id)
			if err != nil || got != (money{int64(id)}) {
				t.Fatalf("row %d: got %v, %v", id, got, err)
			}
			all = append(all, info.Source)
		}
		if damaged := l.Stats().DamagedEntries; damaged > 0 {
			t.Fatalf("%d entries were taken for damaged", damaged)
		}
		return all
	}
	if addr := os.Getenv(variable); addr != "" {
		if len(os.Getenv(variable+"_CODEC")) > 0 {
			fmt.Printf("%v\n", sources(addr, moneyInBase(10)))
		} else {
			fmt.Printf("%v\n", sources(addr))
		}
		return
	}
	t.Parallel()
	addr := redisFor(t)
	w := newWorld(t, at(addr))
	sources(addr)
	sources(addr, moneyInBase(10))
	for codec, want := range map[string]string{"": "[load redis redis]", "yes": "[redis redis redis]"} {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+addr, variable+"_CODEC="+codec)
		output, err := child.CombinedOutput()
		first, _, _ := strings.Cut(string(output), "\n")
		equal(w, "the other process", first, want)
		w.ok(err)
	}
}

func TestArraysAndFloatsAreKeys(t *testing.T) {
	w := simpleWorld(t)
	type key struct {
		path  [2]string
		ratio float64
	}
	l := open(t, w.admin, w.name, func(_ context.Context, k key) (key, error) { return k, nil }, corral.WithLocal(10))
	keys := []key{{[2]string{"a:", "b"}, 0}, {[2]string{"a", ":b"}, 0}, {[2]string{"a", ":b"}, 1e-320}}
	for _, k := range append(keys, keys...) {
		got, err := l.Get(ctx, k)
		w.ok(err)
		equal(w, "value", got, k)
	}
	w.ok(l.Invalidate(ctx, key{keys[0].path, math.Copysign(0, -1)}))
	_, info, err := l.GetInfo(ctx, keys[0])
	w.ok(err)
	equal(w, "the source of 0 after -0 was invalidated", info.Source, corral.FromLoad)
	_, err = l.Get(ctx, key{ratio: math.NaN()})
	w.mentions(err, "NaN")
	_, err = l.GetMany(ctx, []key{{ratio: math.NaN()}})
	w.mentions(err, "NaN")
}
