// Uniqueindex looks a user up by email. The entry depends on the user's row, so a write that
// invalidates the row by its id need not know the email.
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
	db      *demo.DB
	users   *corral.Loader[int64, demo.User]
	byEmail *corral.Loader[string, demo.User]
}

func (d *directory) loadByEmail(ctx context.Context, email string) (demo.User, error) {
	user, err := d.db.UserByEmail(ctx, email)
	if err == nil {
		corral.DependsOn(ctx, d.users, user.ID)
	}
	return user, err
}

// ByEmail gives each row one spelling of its key.
func (d *directory) ByEmail(ctx context.Context, email string) (demo.User, error) {
	return d.byEmail.Get(ctx, strings.ToLower(email))
}

// SetEmail also invalidates the new email, which may be cached as "not found".
func (d *directory) SetEmail(ctx context.Context, id int64, email string) error {
	email = strings.ToLower(email)
	_, err := d.db.Update(ctx, id, func(u *demo.User) { u.Email = email })
	return errors.Join(err, d.users.Invalidate(ctx, id), d.byEmail.Invalidate(ctx, email))
}

func main() { demo.Run(run) }

func run(ctx context.Context, rdb redis.UniversalClient, db *demo.DB) error {
	users, err := corral.New(rdb, "user", db.UserByID)
	if err != nil {
		return err
	}
	defer users.Close()
	d := &directory{db: db, users: users}
	d.byEmail, err = corral.New(rdb, "user-by-email", d.loadByEmail)
	if err != nil {
		return err
	}
	defer d.byEmail.Close()

	const email = "User1@example.com"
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
