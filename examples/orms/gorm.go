// Package orms sets up Loaders over GORM, sqlc and ent. It is a module of its own, so that corral's
// users inherit none of them. GORM is the real one; packages sqlcdb and ent stand in for generated code.
package orms

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/corral/corral"
)

// Product is a GORM model.
type Product struct {
	gorm.Model
	Name string
}

// NewProducts caches a GORM model as it is.
func NewProducts(rdb redis.UniversalClient, db *gorm.DB) (*corral.Loader[uint, Product], error) {
	load := func(ctx context.Context, id uint) (Product, error) {
		return gorm.G[Product](db).Where("id = ?", id).Take(ctx)
	}
	return corral.New(rdb, "product", load, corral.WithNotFound(gorm.ErrRecordNotFound))
}

// Rename invalidates after the transaction: GORM's AfterSave and AfterUpdate hooks run before the commit.
func Rename(ctx context.Context, db *gorm.DB, products *corral.Loader[uint, Product], id uint, name string) error {
	_, err := gorm.G[Product](db).Where("id = ?", id).Update(ctx, "name", name)
	return errors.Join(err, products.Invalidate(ctx, id))
}
