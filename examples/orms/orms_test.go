package orms

import (
	"database/sql"
	"errors"
	"testing"

	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"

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

func TestGORM(t *testing.T) {
	db, err := gorm.Open(gormmysql.New(gormmysql.Config{Conn: testenv.MySQL(t).DB(t)}))
	must(t, err)
	must(t, db.AutoMigrate(&Product{}))
	must(t, db.Create(&Product{Name: "rope"}).Error)
	products, err := NewProducts(corraltest.New(t), db)
	must(t, err)
	if got := caches(t, products, gorm.ErrRecordNotFound); got.Name != "rope" || got.CreatedAt.IsZero() {
		t.Errorf("got %+v", got)
	}
	must(t, Rename(t.Context(), db, products, 1, "lasso"))
	if got, err := products.Get(t.Context(), 1); err != nil || got.Name != "lasso" {
		t.Errorf("after Rename: got %+v, %v", got, err)
	}
}

func TestSQLC(t *testing.T) {
	want := sqlcdb.Author{ID: 1, Bio: sql.NullString{String: "poet", Valid: true}}
	authors, err := NewAuthors(corraltest.New(t), &sqlcdb.Queries{Rows: map[int64]sqlcdb.Author{1: want}})
	must(t, err)
	if got := caches(t, authors, sql.ErrNoRows); got != want {
		t.Errorf("got %+v", got)
	}
}

func TestEnt(t *testing.T) {
	users, err := NewUsers(corraltest.New(t), &ent.Client{User: ent.UserClient{1: {ID: 1, Name: "one"}}})
	must(t, err)
	if got := caches(t, users, corral.ErrNotFound); got != (User{1, "one"}) {
		t.Errorf("got %+v", got)
	}
}
