// Uniqueindex looks a user up by email through two Loaders, email to id and id to row, so that the
// row is cached once.
package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/examples/internal/demo"
)

type directory struct {
	db    *demo.DB
	ids   *corral.Loader[string, int64]
	users *corral.Loader[int64, demo.User]
}

// ByEmail never returns a user with another email.
func (d *directory) ByEmail(ctx context.Context, email string) (demo.User, error) {
	email = strings.ToLower(email) // a row must have one spelling of its key
	id, err := d.ids.Get(ctx, email)
	if err != nil {
		return demo.User{}, err
	}
	user, err := d.users.Get(ctx, id)
	if errors.Is(err, corral.ErrNotFound) || err == nil && user.Email != email {
		return d.db.UserByEmail(ctx, email) // a write came between the two reads
	}
	return user, err
}

// SetEmail also invalidates the new email, which may be cached as "not found".
func (d *directory) SetEmail(ctx context.Context, id int64, email string) error {
	email = strings.ToLower(email)
	old, err := d.db.Update(ctx, id, func(u *demo.User) { u.Email = email })
	if err != nil {
		return err
	}
	return errors.Join(d.users.Invalidate(ctx, id), d.ids.Invalidate(ctx, old.Email, email))
}

func main() { demo.Run(run) }

func run(ctx context.Context, rdb redis.UniversalClient, db *demo.DB) error {
	ids, err := corral.New(rdb, "user-id-by-email", db.IDByEmail)
	if err != nil {
		return err
	}
	defer ids.Close()
	users, err := corral.New(rdb, "user", db.UserByID)
	if err != nil {
		return err
	}
	defer users.Close()

	const email = "user1@example.com"
	d := &directory{db, ids, users}
	show := func(when string) error {
		user, err := d.ByEmail(ctx, email)
		if errors.Is(err, corral.ErrNotFound) {
			fmt.Printf("%s: nobody, queries: %d\n", when, db.Queries())
			return nil
		}
		fmt.Printf("%s: user %d, queries: %d\n", when, user.ID, db.Queries())
		return err
	}
	return errors.Join(
		show("cold"), show("warm"),
		d.SetEmail(ctx, 1, "moved@example.com"), show("given up"),
		d.SetEmail(ctx, 2, email), show("taken over"),
	)
}
