package corral_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/corraltest"
)

type User struct {
	ID   int64
	Name string
}

type repository struct{ UserIDs corral.Keys[int64] }

func (repository) UserByID(_ context.Context, id int64) (User, error) { return User{id, "Ada"}, nil }

func (r repository) UsersByID(ctx context.Context, ids []int64) (map[int64]User, error) {
	users := map[int64]User{}
	for _, id := range ids {
		users[id], _ = r.UserByID(ctx, id)
	}
	return users, nil
}

func ExampleNew() {
	rdb, err := corraltest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rdb.Close() }()
	repo := repository{UserIDs: corral.KeysOf[int64](42)}

	users, err := corral.New(rdb, "user", repo.UserByID,
		corral.WithTTL(time.Hour),
		corral.WithLocal(100_000),
		corral.WithBatch(repo.UsersByID),
		corral.WithBloom[User](5_000_000, repo.UserIDs),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = users.Close() }()

	fmt.Println(users.Get(context.Background(), 42))
	// Output: {42 Ada} <nil>
}
