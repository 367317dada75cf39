package main

import (
	"errors"
	"testing"

	"github.com/corral/corral"
	"github.com/corral/corral/corraltest"
	"github.com/corral/corral/examples/internal/demo"
)

func Example() {
	main()
	// Output:
	// cold: user 1, queries: 2
	// warm: user 1, queries: 0
	// given up: nobody, queries: 1
	// taken over: user 2, queries: 2
}

func TestReadBetweenTheTwoInvalidations(t *testing.T) {
	ctx, rdb, db := t.Context(), corraltest.New(t), demo.NewDB()
	ids, err1 := corral.New(rdb, "id", db.IDByEmail)
	users, err2 := corral.New(rdb, "user", db.UserByID)
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	defer ids.Close()
	defer users.Close()
	d := &directory{db, ids, users}

	const email = "user1@example.com"
	_, err1 = d.ByEmail(ctx, email)
	_, err2 = db.Update(ctx, 1, func(u *demo.User) { u.Email = "moved@example.com" })
	_, err3 := db.Update(ctx, 2, func(u *demo.User) { u.Email = email })
	if err := errors.Join(err1, err2, err3, users.Invalidate(ctx, 1, 2)); err != nil {
		t.Fatal(err)
	}
	if user, err := d.ByEmail(ctx, "USER1@example.com"); err != nil || user.ID != 2 {
		t.Errorf("got %+v, %v; want user 2", user, err)
	}
}
