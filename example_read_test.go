package corral_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/corral/corral"
)

func ExampleLoader_Get() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID))
	defer tearDown(rdb, users)

	fmt.Println(users.Get(ctx, 1))
	_, err := users.Get(ctx, 99)
	fmt.Println(errors.Is(err, corral.ErrNotFound), errors.Is(err, sql.ErrNoRows))
	// Output:
	// {1 Ada} <nil>
	// true true
}

func ExampleLoader_GetInfo() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID))
	defer tearDown(rdb, users)

	for range 2 {
		user, info, err := users.GetInfo(ctx, 1)
		fmt.Println(user, info.Source, err)
	}
	// Output:
	// {1 Ada} load <nil>
	// {1 Ada} redis <nil>
}

// With a batch function, all the misses cost one query.
func ExampleLoader_GetMany() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID, corral.WithBatch(db.UsersByID)))
	defer tearDown(rdb, users)

	fmt.Println(users.GetMany(ctx, []int64{1, 2, 99}))
	fmt.Println("queries:", users.Stats().Loads)
	// Output:
	// map[1:{1 Ada} 2:{2 Bo}] <nil>
	// queries: 1
}

func ExampleKeyErrors() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", func(ctx context.Context, id int64) (User, error) {
		if id == 2 {
			return User{}, errors.New("a damaged row")
		}
		return db.UserByID(ctx, id)
	}))
	defer tearDown(rdb, users)

	found, err := users.GetMany(ctx, []int64{1, 2})
	fmt.Println(found)
	if failed, ok := errors.AsType[corral.KeyErrors[int64]](err); ok {
		for id := range failed {
			fmt.Println("failed:", id)
		}
	}
	// Output:
	// map[1:{1 Ada}]
	// failed: 2
}

func ExampleLoader_Peek() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID))
	defer tearDown(rdb, users)

	fmt.Println(users.Peek(ctx, 1))
	orPanic(users.Get(ctx, 1))
	fmt.Println(users.Peek(ctx, 1))
	// Output:
	// {0 } false <nil>
	// {1 Ada} true <nil>
}

func ExampleLoader_Warm() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID))
	defer tearDown(rdb, users)

	panicOn(users.Warm(ctx, corral.KeysOf[int64](1, 2)))
	fmt.Println(users.Get(ctx, 2))
	fmt.Println("misses:", users.Stats().Misses)
	// Output:
	// {2 Bo} <nil>
	// misses: 0
}

func ExampleLoader_Refresh() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID))
	defer tearDown(rdb, users)
	orPanic(users.Get(ctx, 1))

	db.Save(1, "Ada Lovelace")
	panicOn(users.Refresh(ctx, corral.KeysOf[int64](1)))
	fmt.Println(users.Peek(ctx, 1))
	// Output: {1 Ada Lovelace} true <nil>
}

func ExampleBypass() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID))
	defer tearDown(rdb, users)
	orPanic(users.Get(ctx, 1))

	db.Save(1, "Ada Lovelace")
	fmt.Println(users.Get(corral.Bypass(ctx), 1))
	fmt.Println(users.Get(ctx, 1))
	// Output:
	// {1 Ada Lovelace} <nil>
	// {1 Ada} <nil>
}

// In shadow mode a forgotten Invalidate does no harm, because answers come from the database.
func ExampleLoader_SetMode() {
	ctx, rdb, db := setUp()
	users := orPanic(corral.New(rdb, "user", db.UserByID, corral.WithAudit(0.001)))
	defer tearDown(rdb, users)

	users.SetMode(corral.ModeShadow)
	orPanic(users.Get(ctx, 1))
	db.Save(1, "Ada Lovelace")
	fmt.Println(users.Get(ctx, 1))
	fmt.Println("hit rate if it were on:", users.Stats().HitRate())
	// Output:
	// {1 Ada Lovelace} <nil>
	// hit rate if it were on: 0.5
}
