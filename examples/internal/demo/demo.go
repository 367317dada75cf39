// Package demo is the set-up that the small examples share: an embedded Redis and a table of users.
package demo

import (
	"context"
	"errors"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/corraltest"
)

// Run runs an example on an empty Redis and a fresh table, and exits if it fails.
func Run(example func(context.Context, redis.UniversalClient, *DB) error) {
	rdb, err := corraltest.Start()
	if err == nil {
		err = errors.Join(example(context.Background(), rdb, NewDB()), rdb.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}
