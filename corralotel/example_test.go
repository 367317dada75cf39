package corralotel_test

import (
	"context"
	"fmt"
	"log"

	"github.com/corral/corral"
	"github.com/corral/corral/corralotel"
	"github.com/corral/corral/corraltest"
)

func ExampleWithTelemetry() {
	rdb, err := corraltest.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer rdb.Close()
	userByID := func(_ context.Context, id int) (string, error) { return fmt.Sprint("user ", id), nil }

	users, err := corral.New(rdb, "user", userByID, corralotel.WithTelemetry())
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close()

	fmt.Println(users.Get(context.Background(), 42))
	// Output: user 42 <nil>
}
