package orms

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

// Item is a row in PostgreSQL.
type Item struct {
	SKU   string
	Price pgtype.Numeric
}

// NewItems caches what pgx scans. pgx.ErrNoRows needs no option.
func NewItems(rdb redis.UniversalClient, pool *pgxpool.Pool) (*corral.Loader[string, Item], error) {
	load := func(ctx context.Context, sku string) (Item, error) {
		rows, err := pool.Query(ctx, "SELECT sku, price FROM items WHERE sku = $1", sku)
		if err != nil {
			return Item{}, err
		}
		return pgx.CollectExactlyOneRow(rows, pgx.RowToStructByName[Item])
	}
	return corral.New(rdb, "item", load)
}

// SetPrice inserts or updates an item.
func SetPrice(ctx context.Context, pool *pgxpool.Pool, items *corral.Loader[string, Item], sku, price string) error {
	return corral.Transaction(ctx, func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO items VALUES ($1, $2) ON CONFLICT (sku) DO UPDATE SET price = $2", sku, price)
			return errors.Join(err, items.Invalidate(ctx, sku))
		})
	})
}
