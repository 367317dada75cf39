package corralbinlog_test

import (
	"log"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/corralbinlog"
)

type priceKey struct {
	Tenant int64
	SKU    string
}

// The application's client, DSN and Loaders.
var (
	rdb       *redis.Client
	dsn       string
	users     *corral.Loader[int64, string]
	idByEmail *corral.Loader[string, int64]
	prices    *corral.Loader[priceKey, int64]
	teamPages *corral.Loader[string, []int64]
	policies  *corral.Loader[string, string]
)

func ExampleStart() {
	follower, err := corralbinlog.Start(rdb, dsn, "shop",
		corralbinlog.Keys("users", users, "id"),
		corralbinlog.Keys("prices", prices, "tenant_id", "sku"),
		corralbinlog.Tags("users", teamPages, "team"),
		corralbinlog.Clear("tax_rules", policies),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer follower.Close()
}

func ExampleKeysFunc() {
	byEmail := corralbinlog.KeysFunc("users", idByEmail, func(email string) []string {
		return []string{strings.ToLower(email)}
	}, "email")

	follower, err := corralbinlog.Start(rdb, dsn, "shop", byEmail)
	if err != nil {
		log.Fatal(err)
	}
	defer follower.Close()
}
