package corral_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/corral/corral"
)

// Rows that cannot exist, and rows that do not, never reach the database.
func ExampleWithBloom() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID,
		corral.WithKeyCheck[User](func(id int64) bool { return id > 0 }),
		corral.WithBloom[User](1000, corral.KeysOf[int64](1, 2)), // in production, a scan of the table's ids
	))
	defer tearDown(rdb, users)
	for start := time.Now(); !users.Stats().BloomReady && time.Since(start) < time.Minute; {
		time.Sleep(time.Millisecond) // until it is built, the filter lets every key through
	}

	for _, id := range []int64{-1, 99, 1} {
		_, info, err := users.GetInfo(ctx, id)
		fmt.Println(id, info.Source, err)
	}
	// Output:
	// -1 filter corral: not found
	// 99 filter corral: not found
	// 1 load <nil>
}

// Where the database ignores case, all spellings must share one entry.
func ExampleWithKeyFunc() {
	ctx, rdb, _ := setUp()
	load := func(_ context.Context, email string) (int64, error) {
		fmt.Println("loading", email)
		return 1, nil
	}
	ids := orPanic(corral.New(rdb, "id-by-email", load, corral.WithKeyFunc[int64](strings.ToLower)))
	defer tearDown(rdb, ids)

	fmt.Println(ids.Get(ctx, "ada@example.com"))
	fmt.Println(ids.Get(ctx, "ADA@example.com"))
	// Output:
	// loading ada@example.com
	// 1 <nil>
	// 1 <nil>
}

func ExampleWithLifetime() {
	ctx, rdb, _ := setUp()
	load := func(_ context.Context, status string) (string, error) {
		fmt.Println("loading the", status, "order")
		return status, nil
	}
	orders := orPanic(corral.New(rdb, "order", load, corral.WithLifetime(func(_, status string) corral.Lifetime {
		if status == "open" {
			return corral.Lifetime{NoCache: true}
		}
		return corral.Lifetime{TTL: 24 * time.Hour}
	})))
	defer tearDown(rdb, orders)

	for _, key := range []string{"shipped", "shipped", "open", "open"} {
		orPanic(orders.Get(ctx, key))
	}
	// Output:
	// loading the shipped order
	// loading the open order
	// loading the open order
}

func ExampleWithLogicalExpiry() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID,
		corral.WithTTL(50*time.Millisecond), corral.WithLogicalExpiry(time.Hour),
	))
	defer tearDown(rdb, users)
	orPanic(users.Get(ctx, 1))

	time.Sleep(50 * time.Millisecond)
	user, info, err := users.GetInfo(ctx, 1) // answers at once, and starts a reload
	fmt.Println(user, err, "stale:", info.Stale)
	// Output: {1 Ada} <nil> stale: true
}

func ExampleWithStaleOnError() {
	ctx, rdb, db := setUp()
	var outage error
	load := func(ctx context.Context, id int64) (User, error) {
		user, err := db.UserByID(ctx, id)
		return user, errors.Join(err, outage)
	}
	users := orPanic(corral.New(rdb, "user", load,
		corral.WithTTL(50*time.Millisecond), corral.WithStaleOnError(time.Hour, time.Second),
	))
	defer tearDown(rdb, users)
	orPanic(users.Get(ctx, 1))

	time.Sleep(50 * time.Millisecond)
	outage = errors.New("the database is down")
	user, info, err := users.GetInfo(ctx, 1)
	fmt.Println(user, err, "stale:", info.Stale)
	// Output: {1 Ada} <nil> stale: true
}

func ExampleWithNotFound() {
	ctx, rdb, _ := setUp()
	errNoDocument := errors.New("no such document")
	load := func(context.Context, string) (string, error) { return "", errNoDocument }
	documents := orPanic(corral.New(rdb, "document", load, corral.WithNotFound(errNoDocument)))
	defer tearDown(rdb, documents)

	for range 2 {
		_, info, err := documents.GetInfo(ctx, "absent")
		fmt.Println(info.Source, errors.Is(err, errNoDocument))
	}
	// Output:
	// load true
	// redis true
}

// A load is shared by callers, so it sees only those of their values that you carry over.
func ExampleWithLoadContext() {
	type requestID struct{}
	ctx, rdb, db := setUp()
	load := func(ctx context.Context, id int64) (User, error) {
		fmt.Println("loading for request", ctx.Value(requestID{}))
		return db.UserByID(ctx, id)
	}
	users := orPanic(corral.New(rdb, "user", load, corral.WithLoadContext(func(load, caller context.Context) context.Context {
		return context.WithValue(load, requestID{}, caller.Value(requestID{}))
	})))
	defer tearDown(rdb, users)

	orPanic(users.Get(context.WithValue(ctx, requestID{}, 7), 1))
	// Output: loading for request 7
}

// Loaders that share a pool of 20 connections can share a cap of 20 loads.
func ExampleSettings() {
	ctx, rdb, db := setUp()
	shared := corral.Settings(corral.WithPrefix("shop:"), corral.WithTTL(time.Hour), corral.WithGuard(corral.NewLoadCap(20)))
	buyers := orPanic(corral.New(rdb, "buyer", db.UserByID, shared))
	sellers := orPanic(corral.New(rdb, "seller", db.UserByID, shared, corral.WithTTL(time.Minute))) // the later TTL wins
	defer tearDown(rdb, buyers, sellers)

	fmt.Println(orPanic(buyers.Get(ctx, 1)), orPanic(sellers.Get(ctx, 2)))
	// Output: {1 Ada} {2 Bo}
}

func ExampleWithObserver() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID, corral.WithObserver(corral.Observer{
		Event: func(e corral.Event) {
			if e.Kind == corral.EventMiss || e.Kind == corral.EventRedisHit {
				fmt.Println(e.Name, e.Kind, e.Count)
			}
		},
	})))
	defer tearDown(rdb, users)

	orPanic(users.Get(ctx, 1))
	orPanic(users.Get(ctx, 1))
	// Output:
	// user miss 1
	// user redis_hit 1
}

// The entry in Redis holds JSON.
func ExampleWithCodec() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID, corral.WithCodec(json.Marshal, json.Unmarshal)))
	defer tearDown(rdb, users)

	orPanic(users.Get(ctx, 1))
	fmt.Println(users.Peek(ctx, 1))
	// Output: {1 Ada} true <nil>
}

// A type that holds a function cannot be cached as it is, but can be rebuilt from its data.
func ExampleWithTypeCodec() {
	type rule struct {
		Suffix string
		Match  func(string) bool
	}
	compile := func(suffix string) rule {
		return rule{suffix, func(s string) bool { return strings.HasSuffix(s, suffix) }}
	}
	ctx, rdb, _ := setUp()
	load := func(context.Context, string) ([]rule, error) { return []rule{compile(".org")}, nil }
	rules := orPanic(corral.New(rdb, "rules", load, corral.WithTypeCodec(
		func(r *rule) ([]byte, error) { return []byte(r.Suffix), nil },
		func(data []byte, r *rule) error { *r = compile(string(data)); return nil },
	)))
	defer tearDown(rdb, rules)

	orPanic(rules.Get(ctx, "allowed"))
	cached, info, err := rules.GetInfo(ctx, "allowed")
	fmt.Println(cached[0].Match("example.org"), info.Source, err)
	// Output: true redis <nil>
}
