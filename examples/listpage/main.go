// Listpage caches a page as a list of ids, and each row on its own. A change to a row then touches no
// page, and a change to a list reloads only the rows that are new to it.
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
	pages *corral.Loader[pageKey, []int64]
	users *corral.Loader[int64, demo.User]
}

// Page returns one page of a team, in at most two queries.
func (r *roster) Page(ctx context.Context, team string, page int) ([]demo.User, error) {
	ids, err := r.pages.Get(ctx, pageKey{team, page})
	if err != nil {
		return nil, err
	}
	byID, err := r.users.GetMany(ctx, ids)
	if err != nil {
		return nil, err
	}
	var users []demo.User
	for _, id := range ids {
		if user, ok := byID[id]; ok && user.Team == team { // it may have just left
			users = append(users, user)
		}
	}
	return users, nil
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

	loadPage := func(ctx context.Context, key pageKey) ([]int64, error) {
		return db.TeamIDs(ctx, key.Team, key.Page*pageSize, pageSize)
	}
	pages, err := corral.New(rdb, "team-page", loadPage,
		corral.WithTags[[]int64](func(key pageKey) []string { return []string{key.Team} }),
	)
	if err != nil {
		return err
	}
	defer pages.Close()

	r := &roster{db, pages, users}
	show := func(when string) error {
		page, err := r.Page(ctx, "red", 0)
		fmt.Printf("%s: %v, queries: %d\n", when, page, db.Queries())
		return err
	}
	return errors.Join(show("cold"), show("warm"), r.Move(ctx, 2, "red"), show("after a move"))
}
