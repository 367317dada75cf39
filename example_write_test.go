package corral_test

import (
	"context"
	"fmt"
	"time"

	"github.com/corral/corral"
)

func ExampleLoader_Invalidate() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID))
	defer tearDown(rdb, users)
	fmt.Println(users.Get(ctx, 3))

	db.Save(3, "Cy") // an insert needs Invalidate too, since "not found" is cached
	panicOn(users.Invalidate(ctx, 3))
	fmt.Println(users.Get(ctx, 3))
	// Output:
	// {0 } corral: not found
	// {3 Cy} <nil>
}

func ExampleLoader_InvalidateTags() {
	type priceKey struct{ Tenant, SKU string }
	ctx, rdb, _ := setUp()
	load := func(_ context.Context, key priceKey) (int, error) {
		fmt.Println("loading", key)
		return 1999, nil
	}
	prices := orPanic(corral.New(rdb, "price", load,
		corral.WithTags[int](func(key priceKey) []string { return []string{key.Tenant} }),
	))
	defer tearDown(rdb, prices)

	for range 2 {
		orPanic(prices.Get(ctx, priceKey{"acme", "rope"}))
		orPanic(prices.Get(ctx, priceKey{"zenith", "rope"}))
		panicOn(prices.InvalidateTags(ctx, "acme"))
	}
	// Output:
	// loading {acme rope}
	// loading {zenith rope}
	// loading {acme rope}
}

// A program that only writes needs the Loader's name, prefix and key type, and no load function.
func ExampleNewInvalidator() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID, corral.WithPrefix("shop:")))
	admin := orPanic(corral.NewInvalidator[int64](rdb, "user", corral.WithPrefix("shop:")))
	defer tearDown(rdb, users, admin)
	orPanic(users.Get(ctx, 1))

	db.Save(1, "Ada Lovelace")
	panicOn(admin.Invalidate(ctx, 1))
	fmt.Println(users.Get(ctx, 1))
	// Output: {1 Ada Lovelace} <nil>
}

func ExampleTransaction() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID))
	defer tearDown(rdb, users)

	panicOn(corral.Transaction(ctx, func(ctx context.Context) error {
		err := users.Invalidate(ctx, 1)                 // too early, as in an ORM's hook
		fmt.Println(users.Get(context.Background(), 1)) // another request caches the old row
		db.Save(1, "Ada Lovelace")                      // the commit
		return err
	}))
	fmt.Println(users.Get(ctx, 1))
	// Output:
	// {1 Ada} <nil>
	// {1 Ada Lovelace} <nil>
}

// A value that is built from another Loader's value is invalidated with it.
func ExampleNew_nested() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID))
	greetings := orPanic(corral.New(rdb, "greeting", func(ctx context.Context, id int64) (string, error) {
		user, err := users.Get(ctx, id)
		return "Hello, " + user.Name, err
	}))
	defer tearDown(rdb, users, greetings)
	fmt.Println(greetings.Get(ctx, 1))

	db.Save(1, "Ada Lovelace")
	panicOn(users.Invalidate(ctx, 1))
	fmt.Println(greetings.Get(ctx, 1))
	// Output:
	// Hello, Ada <nil>
	// Hello, Ada Lovelace <nil>
}

func ExampleDependsOn() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID))
	posts := orPanic(corral.New(rdb, "post", func(ctx context.Context, title string) (string, error) {
		author, err := db.UserByID(ctx, 1) // not through the Loader, as in a JOIN
		corral.DependsOn(ctx, users, author.ID)
		return title + ", by " + author.Name, err
	}))
	defer tearDown(rdb, users, posts)
	fmt.Println(posts.Get(ctx, "Notes"))

	db.Save(1, "Ada Lovelace")
	panicOn(users.Invalidate(ctx, 1))
	fmt.Println(posts.Get(ctx, "Notes"))
	// Output:
	// Notes, by Ada <nil>
	// Notes, by Ada Lovelace <nil>
}

func ExampleWithAudit() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID, corral.WithAudit(1))) // in production, 0.001
	defer tearDown(rdb, users)
	orPanic(users.Get(ctx, 1))

	db.Save(1, "Ada Lovelace") // and no Invalidate
	for start := time.Now(); orPanic(users.Get(ctx, 1)).Name == "Ada" && time.Since(start) < time.Minute; {
		time.Sleep(100 * time.Millisecond) // the audit believes a difference after 5 s
	}
	fmt.Println(users.Get(ctx, 1))
	fmt.Println("mismatches:", users.Stats().AuditMismatches)
	// Output:
	// {1 Ada Lovelace} <nil>
	// mismatches: 1
}
