// Package unittest shows a unit test of code that uses a Loader, with no server to start.
package unittest

import (
	"testing"

	"github.com/corral/corral"
	"github.com/corral/corral/corraltest"
	"github.com/corral/corral/examples/internal/demo"
)

func TestReadsSurviveAnOutage(t *testing.T) {
	rdb, db := corraltest.New(t), demo.NewDB()
	users, err := corral.New(rdb, "user", db.UserByID)
	if err != nil {
		t.Fatal(err)
	}
	defer users.Close()

	expect := func(want corral.Source) {
		t.Helper()
		if _, info, err := users.GetInfo(t.Context(), 42); err != nil || info.Source != want {
			t.Fatalf("got an answer from %v, %v; want one from %v", info.Source, err, want)
		}
	}
	expect(corral.FromLoad)
	expect(corral.FromRedis)
	rdb.SetOutage(true)
	expect(corral.FromLoad)
}
