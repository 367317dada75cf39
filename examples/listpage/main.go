// Listpage caches a page that is built from cached rows. Invalidating a row also invalidates the pages
// that show it, and a page that is loaded again queries only the rows that are not cached.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/examples/internal/demo"
)

const pageSize = 3

type pageKey struct {
	Team string
	Page int
}

type roster struct {
	db    *demo.DB
	pages *corral.Loader[pageKey, []demo.User]
	users *corral.Loader[int64, demo.User]
}

// loadPage makes at most two queries.
func (r *roster) loadPage(ctx context.Context, key pageKey) ([]demo.User, error) {
	ids, err := r.db.TeamIDs(ctx, key.Team, key.Page*pageSize, pageSize)
	if err != nil {
		return nil, err
	}
	byID, err := r.users.GetMany(ctx, ids) // the page now depends on these rows
	if err != nil {
		return nil, err
	}
	var users []demo.User
	for _, id := range ids {
		if user, ok := byID[id]; ok && user.Team == key.Team { // it may have just left
			users = append(users, user)
		}
	}
	return users, nil
}

// SetEmail need not know which pages show the user.
func (r *roster) SetEmail(ctx context.Context, id int64, email string) error {
	_, err := r.db.Update(ctx, id, func(u *demo.User) { u.Email = email })
	return errors.Join(err, r.users.Invalidate(ctx, id))
}

// Move puts a user in another team, which shifts every page of both.
func (r *roster) Move(ctx context.Context, id int64, team string) error {
	old, err := r.db.Update(ctx, id, func(u *demo.User) { u.Team = team })
	if err != nil {
		return err
	}
	return errors.Join(r.users.Invalidate(ctx, id), r.pages.InvalidateTags(ctx, old.Team, team))
}

func main() { demo.Run(run) }

func run(ctx context.Context, rdb redis.UniversalClient, db *demo.DB) error {
	users, err := corral.New(rdb, "user", db.UserByID, corral.WithBatch(db.UsersByID))
	if err != nil {
		return err
	}
	defer users.Close()

	r := &roster{db: db, users: users}
	r.pages, err = corral.New(rdb, "team-page", r.loadPage,
		corral.WithTags[[]demo.User](func(key pageKey) []string { return []string{key.Team} }),
	)
	if err != nil {
		return err
	}
	defer r.pages.Close()

	show := func(when string) error {
		page, err := r.pages.Get(ctx, pageKey{"red", 0})
		fmt.Printf("%s: %v, queries: %d\n", when, page, db.Queries())
		return err
	}
	return errors.Join(
		show("cold"), show("warm"),
		r.Move(ctx, 2, "red"), show("after a move"),
		r.SetEmail(ctx, 3, "new@example.com"), show("after an edit"),
	)
}
