package corral_test

import (
	"context"
	"database/sql"
	"io"
	"slices"
	"sync"

	"github.com/corral/corral/corraltest"
)

// userTable stands in for a database. It has the users 1 and 2 at first.
type userTable struct {
	mu    sync.Mutex
	names map[int64]string
}

func (t *userTable) UserByID(ctx context.Context, id int64) (User, error) {
	users, err := t.UsersByID(ctx, []int64{id})
	if len(users) == 0 {
		return User{}, sql.ErrNoRows
	}
	return users[id], err
}

func (t *userTable) UsersByID(_ context.Context, ids []int64) (map[int64]User, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	users := map[int64]User{}
	for _, id := range ids {
		if name, ok := t.names[id]; ok {
			users[id] = User{id, name}
		}
	}
	return users, nil
}

// Save inserts or updates a user, and commits.
func (t *userTable) Save(id int64, name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.names[id] = name
}

// setUp gives an example a context, an empty Redis and a table.
func setUp() (context.Context, *corraltest.Redis, *userTable) {
	return context.Background(), orPanic(corraltest.Start()), &userTable{names: map[int64]string{1: "Ada", 2: "Bo"}}
}

// tearDown closes these, the last first.
func tearDown(closers ...io.Closer) {
	for _, c := range slices.Backward(closers) {
		panicOn(c.Close())
	}
}

func orPanic[T any](value T, err error) T {
	panicOn(err)
	return value
}

func panicOn(err error) {
	if err != nil {
		panic(err)
	}
}
