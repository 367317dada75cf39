package orms

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/examples/orms/ent"
)

// User is the data of an ent.User, without the client that the entity holds.
type User struct {
	ID   int
	Name string
}

// NewUsers caches a copy of an ent entity's fields.
func NewUsers(rdb redis.UniversalClient, client *ent.Client) (*corral.Loader[int, User], error) {
	load := func(ctx context.Context, id int) (User, error) {
		u, err := client.User.Get(ctx, id)
		if err != nil {
			return User{}, err
		}
		return User{ID: u.ID, Name: u.Name}, nil
	}
	return corral.New(rdb, "user", load, corral.WithNotFoundFunc(ent.IsNotFound))
}
