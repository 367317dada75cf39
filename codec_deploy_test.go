package corral_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/tinylib/msgp/msgp"

	"github.com/corral/corral"
)

// deploys checks that each of two builds, with two instances, reads what was loaded, and loads only once.
func deploys[V comparable](w *world, value V, before, after corral.Option[int, V]) {
	w.Helper()
	name := fmt.Sprint(w.name, ":", fleets.Add(1))
	load := func(context.Context, int) (V, error) { return value, nil }
	for i, codec := range []corral.Option[int, V]{before, after, before, after} {
		got, info, err := open(w.T, w.admin, name, load, codec).GetInfo(ctx, 1)
		w.ok(err)
		equal(w, "value", got, value)
		equal(w, fmt.Sprint("instance ", i, " loaded"), info.Source == corral.FromLoad, i < 2)
	}
}

func TestADeployChangesTheCodec(t *testing.T) {
	w := simpleWorld(t)
	jsonCodec := corral.WithCodec(json.Marshal, json.Unmarshal)
	deploys(w, 7, jsonCodec, corral.WithCodec(
		func(v any) ([]byte, error) { return msgp.AppendInt(nil, *v.(*int)), nil },
		func(data []byte, v any) (err error) {
			*v.(*int), _, err = msgp.ReadIntBytes(data)
			return err
		}))

	type user struct{ UserID int }
	type snakeUser struct {
		UserID int `json:"user_id"`
	}
	deploys(w, user{7}, jsonCodec, corral.WithCodec(
		func(v any) ([]byte, error) { return json.Marshal((*snakeUser)(v.(*user))) },
		func(data []byte, v any) error { return json.Unmarshal(data, (*snakeUser)(v.(*user))) }))
}
