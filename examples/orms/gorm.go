// Package orms sets up Loaders over GORM, sqlc, ent and pgx.
package orms

import (
	"context"

	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/corral/corral"
)

// Product is a GORM model.
type Product struct {
	gorm.Model
	Name string
}

// products is a variable of the package because GORM's hooks are methods of the model.
var products *corral.Loader[uint, Product]

// CacheProducts caches a GORM model as it is.
func CacheProducts(rdb redis.UniversalClient, db *gorm.DB) (err error) {
	load := func(ctx context.Context, id uint) (Product, error) {
		return gorm.G[Product](db).Where("id = ?", id).Take(ctx)
	}
	products, err = corral.New(rdb, "product", load, corral.WithNotFound(gorm.ErrRecordNotFound))
	return err
}

// AfterSave runs after an insert or an update, but before its commit.
func (p *Product) AfterSave(tx *gorm.DB) error {
	return products.Invalidate(tx.Statement.Context, p.ID)
}

// AfterDelete also runs before the commit.
func (p *Product) AfterDelete(tx *gorm.DB) error {
	return products.Invalidate(tx.Statement.Context, p.ID)
}

// Write runs a transaction, and delivers its hooks' invalidations after the commit.
func Write(ctx context.Context, db *gorm.DB, work func(tx *gorm.DB) error) error {
	return corral.Transaction(ctx, func(ctx context.Context) error {
		return db.WithContext(ctx).Transaction(work)
	})
}
