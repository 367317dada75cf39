// Ratelimit shares one rate limiter between two Loaders, as a Guard. Only loads count against it.
package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/corral/corral"
	"github.com/corral/corral/examples/internal/demo"
)

type rateGuard struct{ limiter *rate.Limiter }

// Admit keeps a reader waiting for 100 ms at most. Wait refuses at once if that would not be enough.
func (g rateGuard) Admit(ctx context.Context, load corral.LoadInfo) (func(error), error) {
	if !load.Background {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
	}
	return nil, g.limiter.Wait(ctx)
}

func main() { demo.Run(run) }

func run(ctx context.Context, rdb redis.UniversalClient, db *demo.DB) error {
	limit := corral.WithGuard(rateGuard{rate.NewLimiter(rate.Every(time.Minute), 2)})
	users, err := corral.New(rdb, "user", db.UserByID, limit)
	if err != nil {
		return err
	}
	defer users.Close()
	byEmail, err := corral.New(rdb, "user-by-email", db.UserByEmail, limit)
	if err != nil {
		return err
	}
	defer byEmail.Close()

	return errors.Join(show(ctx, users, 1), show(ctx, byEmail, "user1@example.com"), show(ctx, users, 2), show(ctx, users, 1))
}

func show[K comparable, V any](ctx context.Context, loader *corral.Loader[K, V], key K) error {
	_, info, err := loader.GetInfo(ctx, key)
	if errors.Is(err, corral.ErrOverloaded) {
		fmt.Printf("%v: refused\n", key)
		return nil
	}
	fmt.Printf("%v: from %v\n", key, info.Source)
	return err
}
