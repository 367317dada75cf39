// Quickstart is the README's example.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/corraltest"
)

func main() {
	rdb, err := corraltest.Start() // an embedded Redis; in a service, your go-redis client
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = rdb.Close() }()

	table := map[int64]string{42: "Ada"}
	nameByID := func(_ context.Context, id int64) (string, error) {
		fmt.Println("query", id)
		if name, ok := table[id]; ok {
			return name, nil
		}
		return "", corral.ErrNotFound // or sql.ErrNoRows
	}
	names, err := corral.New(rdb, "name", nameByID, corral.WithTTL(time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = names.Close() }()

	ctx := context.Background()
	fmt.Println(names.Get(ctx, 42)) // query 42, then Ada
	fmt.Println(names.Get(ctx, 42)) // Ada, from Redis

	table[42] = "Grace"                    // commit the write,
	fmt.Println(names.Invalidate(ctx, 42)) // then invalidate
	fmt.Println(names.Get(ctx, 42))        // query 42, then Grace
}
