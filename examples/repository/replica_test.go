package repository

import (
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

// A Loader whose load function reads a replica. This example is compiled, not run.
func Example_replica() {
	var rdb redis.UniversalClient
	var replica Accounts

	accounts, err := corral.New(rdb, "account", replica.load,
		corral.WithTTL(time.Hour),
		corral.WithReplicaLag(5*time.Second),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer accounts.Close()
}
