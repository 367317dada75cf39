// Nightly is a job that reloads every row in place, so that readers never find the cache cold.
package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/examples/internal/demo"
)

func refreshAll(ctx context.Context, users *corral.Loader[int64, demo.User], ids corral.Keys[int64]) error {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	ctx = corral.ReportProgress(ctx, func(p corral.Progress) {
		fmt.Printf("%d done, %d missing, %d failed\n", p.Done, p.Missing, p.Failed)
	})
	err := users.Refresh(ctx, ids)
	if failed, ok := errors.AsType[corral.KeyErrors[int64]](err); ok {
		for id, cause := range failed {
			fmt.Printf("user %d was not refreshed: %v\n", id, cause)
		}
	}
	return err
}

func main() { demo.Run(run) }

func run(ctx context.Context, rdb redis.UniversalClient, db *demo.DB) error {
	users, err := corral.New(rdb, "user", db.UserByID,
		corral.WithTTL(36*time.Hour), // less jitter and early refresh, still over a day
		corral.WithBatch(db.UsersByID),
	)
	if err != nil {
		return err
	}
	defer users.Close()

	if err := refreshAll(ctx, users, db.UserIDs); err != nil {
		return err
	}
	fmt.Println("queries by the job:", db.Queries())
	user, err := users.Get(ctx, 42)
	fmt.Printf("%s, queries: %d\n", user.Email, db.Queries())
	return err
}
