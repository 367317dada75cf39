// Package shop caches rows, a JOIN, and a page that is built from both, on MySQL. Each write
// invalidates only the rows that it changes.
package shop

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

// Schema creates the tables.
var Schema = []string{
	"CREATE TABLE brands (id BIGINT PRIMARY KEY, name TEXT NOT NULL)",
	"CREATE TABLE sellers (id BIGINT PRIMARY KEY, name TEXT NOT NULL, sales INT NOT NULL)",
	`CREATE TABLE products (id BIGINT PRIMARY KEY, name TEXT NOT NULL, stock INT NOT NULL,
		brand_id BIGINT NOT NULL, seller_id BIGINT NOT NULL)`,
}

// ErrSoldOut refuses a purchase.
var ErrSoldOut = errors.New("sold out")

// Seller is a row.
type Seller struct {
	Name  string
	Sales int
}

// Product is a row, joined to its brand.
type Product struct {
	Name, Brand string
	Stock       int
	SellerID    int64
}

// Page is what a product's page shows.
type Page struct {
	Product Product
	Seller  Seller
}

// Shop is one instance of the service.
type Shop struct {
	db       *sql.DB
	brands   *corral.Invalidator[int64] // brands are read only in the JOIN, so they need no Loader
	sellers  *corral.Loader[int64, Seller]
	products *corral.Loader[int64, Product]
	pages    *corral.Loader[int64, Page]
}

// New returns a shop, which the caller must Close.
func New(db *sql.DB, rdb redis.UniversalClient) (*Shop, error) {
	s := &Shop{db: db}
	prefix := corral.WithPrefix("shop:")
	var errs [4]error // only for a mistake in these lines: New succeeds while Redis is down
	s.brands, errs[0] = corral.NewInvalidator[int64](rdb, "brand", prefix)
	s.sellers, errs[1] = corral.New(rdb, "seller", s.loadSeller, prefix)
	s.products, errs[2] = corral.New(rdb, "product", s.loadProduct, prefix)
	s.pages, errs[3] = corral.New(rdb, "page", s.loadPage, prefix, corral.WithLocal(10_000))
	return s, errors.Join(errs[:]...)
}

// Close delivers any invalidations that are still pending, or says that it could not.
func (s *Shop) Close() error {
	return errors.Join(s.pages.Close(), s.products.Close(), s.sellers.Close(), s.brands.Close())
}

// Page returns a product's page, or an error that matches sql.ErrNoRows.
func (s *Shop) Page(ctx context.Context, productID int64) (Page, error) {
	return s.pages.Get(ctx, productID)
}

func (s *Shop) loadSeller(ctx context.Context, id int64) (seller Seller, err error) {
	err = s.db.QueryRowContext(ctx, "SELECT name, sales FROM sellers WHERE id = ?", id).Scan(&seller.Name, &seller.Sales)
	return seller, err
}

func (s *Shop) loadProduct(ctx context.Context, id int64) (p Product, err error) {
	var brandID int64
	err = s.db.QueryRowContext(ctx, `
		SELECT p.name, p.stock, p.seller_id, p.brand_id, COALESCE(b.name, '')
		FROM products p LEFT JOIN brands b ON b.id = p.brand_id WHERE p.id = ?`, id,
	).Scan(&p.Name, &p.Stock, &p.SellerID, &brandID, &p.Brand)
	if err == nil {
		corral.DependsOn(ctx, s.brands, brandID)
	}
	return p, err
}

func (s *Shop) loadPage(ctx context.Context, productID int64) (Page, error) {
	product, err := s.products.Get(ctx, productID)
	if err != nil {
		return Page{}, err // no product, no page
	}
	seller, err := s.sellers.Get(ctx, product.SellerID)
	if errors.Is(err, sql.ErrNoRows) {
		return Page{}, fmt.Errorf("product %d has no seller", productID) // %w would say "no such page"
	}
	return Page{product, seller}, err
}

// SaveBrand inserts or renames a brand, which changes its products and their pages.
func (s *Shop) SaveBrand(ctx context.Context, id int64, name string) error {
	_, err := s.db.ExecContext(ctx, "INSERT INTO brands VALUES (?, ?) ON DUPLICATE KEY UPDATE name = ?", id, name, name)
	return errors.Join(err, s.brands.Invalidate(ctx, id))
}

// Buy takes one of a product from the stock, and counts the sale.
func (s *Shop) Buy(ctx context.Context, productID int64) error {
	return corral.Transaction(ctx, func(ctx context.Context) error {
		tx, err := s.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // does nothing after Commit

		var stock, sellerID int64
		row := tx.QueryRowContext(ctx, "SELECT stock, seller_id FROM products WHERE id = ? FOR UPDATE", productID)
		if err := row.Scan(&stock, &sellerID); err != nil {
			return err
		}
		if stock == 0 {
			return ErrSoldOut
		}
		if _, err := tx.ExecContext(ctx, "UPDATE products SET stock = stock - 1 WHERE id = ?", productID); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, "UPDATE sellers SET sales = sales + 1 WHERE id = ?", sellerID); err != nil {
			return err
		}
		return errors.Join(s.products.Invalidate(ctx, productID), s.sellers.Invalidate(ctx, sellerID), tx.Commit())
	})
}
