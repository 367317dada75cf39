package orms

import (
	"database/sql"
	"errors"
	"os"
	"testing"

	entsql "entgo.io/ent/dialect/sql"

	"github.com/corral/corral"
	"github.com/corral/corral/corraltest"
	"github.com/corral/corral/examples/orms/ent"
	"github.com/corral/corral/examples/orms/sqlcdb"
	"github.com/corral/corral/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// caches checks that row 1 and the absence of row 2 are both loaded once, and returns the row.
func caches[K int | int64 | uint, V any](t *testing.T, loader *corral.Loader[K, V], notFound error) (row V) {
	t.Helper()
	t.Cleanup(func() { loader.Close() })
	for range 2 {
		var err error
		row, err = loader.Get(t.Context(), 1)
		must(t, err)
		if _, err := loader.Get(t.Context(), 2); !errors.Is(err, notFound) {
			t.Errorf("a missing row: got %v, want %v", err, notFound)
		}
	}
	if loads := loader.Stats().Loads; loads != 2 {
		t.Errorf("%d loads, want 2", loads)
	}
	return row
}

func TestSQLC(t *testing.T) {
	t.Parallel()
	schema, err := os.ReadFile("sqlcdb/schema.sql")
	must(t, err)
	db := testenv.MySQL(t).DB(t)
	for _, statement := range []string{string(schema), "INSERT INTO authors VALUES (1, 'poet'), (3, NULL), (4, 'critic')"} {
		_, err := db.ExecContext(t.Context(), statement)
		must(t, err)
	}
	authors, err := NewAuthors(corraltest.New(t), sqlcdb.New(db))
	must(t, err)
	if got := caches(t, authors, sql.ErrNoRows); got != (sqlcdb.Author{ID: 1, Bio: sql.NullString{String: "poet", Valid: true}}) {
		t.Errorf("got %+v", got)
	}
	batch, err := authors.GetMany(t.Context(), []int64{3, 4, 5})
	if err != nil || len(batch) != 2 || batch[3].Bio.Valid || batch[4].Bio.String != "critic" {
		t.Errorf("got %+v and %v", batch, err)
	}
}

func TestEnt(t *testing.T) {
	t.Parallel()
	client := ent.NewClient(ent.Driver(entsql.OpenDB("mysql", testenv.MySQL(t).DB(t))))
	must(t, client.Schema.Create(t.Context()))
	must(t, client.User.Create().SetName("one").Exec(t.Context()))
	users, err := NewUsers(corraltest.New(t), client)
	must(t, err)
	if got := caches(t, users, corral.ErrNotFound); got != (User{1, "one"}) {
		t.Errorf("got %+v", got)
	}
}
