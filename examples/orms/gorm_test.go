package orms

import (
	"errors"
	"testing"

	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/corral/corral/corraltest"
	"github.com/corral/corral/internal/testenv"
)

func TestGORM(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	db, err := gorm.Open(gormmysql.New(gormmysql.Config{Conn: testenv.MySQL(t).DB(t)}))
	must(t, err)
	must(t, db.AutoMigrate(&Product{}))
	must(t, CacheProducts(corraltest.New(t), db))
	// sees takes "" for a missing row.
	sees := func(id uint, name string) {
		t.Helper()
		got, err := products.Get(ctx, id)
		if got.Name != name || err != nil && !errors.Is(err, gorm.ErrRecordNotFound) {
			t.Errorf("product %d: got %q, %v; want %q", id, got.Name, err, name)
		}
	}
	// changes reads between the hook and the commit, which caches the old row again if the hook's
	// invalidation has been delivered by then.
	changes := func(id uint, before, after string, write func(tx *gorm.DB) *gorm.DB) {
		t.Helper()
		must(t, Write(ctx, db, func(tx *gorm.DB) error {
			err := write(tx).Error
			sees(id, before)
			return err
		}))
		sees(id, after)
	}

	must(t, Write(ctx, db, func(tx *gorm.DB) error { return tx.Create(&Product{Name: "rope"}).Error }))
	rope := caches(t, products, gorm.ErrRecordNotFound)
	if rope.Name != "rope" || rope.CreatedAt.IsZero() {
		t.Errorf("got %+v", rope)
	}
	changes(2, "", "saddle", func(tx *gorm.DB) *gorm.DB { return tx.Create(&Product{Name: "saddle"}) })
	changes(1, "rope", "lasso", func(tx *gorm.DB) *gorm.DB { return tx.Model(&rope).Update("name", "lasso") })
	changes(1, "lasso", "", func(tx *gorm.DB) *gorm.DB { return tx.Delete(&rope) })

	// The recipe warns of this: the hook gets a model with no id.
	changes(2, "saddle", "saddle", func(tx *gorm.DB) *gorm.DB {
		return tx.Model(&Product{}).Where("id = 2").Update("name", "spurs")
	})
}
