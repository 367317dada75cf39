package shop

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv"
)

func TestShop(t *testing.T) {
	ctx, db, redisAddr := t.Context(), testenv.MySQL(t).DB(t), testenv.AnyRedis(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, statement := range append(Schema,
		"INSERT INTO brands VALUES (1, 'Acme')",
		"INSERT INTO sellers VALUES (1, 'Ada', 0), (2, 'Bo', 0)",
		"INSERT INTO products VALUES (1, 'rope', 1, 1, 1), (2, 'hat', 5, 2, 1), (3, 'boots', 5, 3, 2), (4, 'orphan', 5, 1, 9)",
	) {
		_, err := db.Exec(statement)
		must(err)
	}
	instance := func() *Shop {
		rdb := redis.NewClient(&redis.Options{Addr: redisAddr})
		s, err := New(db, rdb)
		must(err)
		t.Cleanup(func() { must(errors.Join(s.Close(), rdb.Close())) })
		return s
	}
	writer, reader := instance(), instance()

	rope := Page{Product{"rope", "Acme", 1, 1}, Seller{"Ada", 0}}
	hat := Page{Product{"hat", "", 5, 1}, Seller{"Ada", 0}}
	boots := Page{Product{"boots", "", 5, 2}, Seller{"Bo", 0}}
	var loadsSoFar uint64
	check := func(when string, pageLoads uint64) {
		t.Helper()
		for _, s := range []*Shop{reader, reader, writer} {
			for i, want := range []Page{rope, hat, boots} {
				if got, err := s.Page(ctx, int64(i+1)); err != nil || got != want {
					t.Errorf("%s: got %+v, %v; want %+v", when, got, err, want)
				}
			}
		}
		loads := reader.pages.Stats().Loads + writer.pages.Stats().Loads - loadsSoFar
		if loads != pageLoads {
			t.Errorf("%s: %d pages were loaded, want %d", when, loads, pageLoads)
		}
		loadsSoFar += loads
	}
	check("cold", 3)

	must(writer.SaveBrand(ctx, 1, "Zenith"))
	rope.Product.Brand = "Zenith"
	check("a brand is renamed", 1)

	must(writer.SaveBrand(ctx, 2, "Brim"))
	hat.Product.Brand = "Brim"
	check("a missing brand is inserted", 1)

	must(writer.Buy(ctx, 1))
	rope.Product.Stock, rope.Seller.Sales, hat.Seller.Sales = 0, 1, 1
	check("a purchase", 2)

	if err := writer.Buy(ctx, 1); !errors.Is(err, ErrSoldOut) {
		t.Errorf("buying what is sold out: got %v", err)
	}
	check("a refused purchase", 0)

	if _, err := reader.Page(ctx, 5); !errors.Is(err, sql.ErrNoRows) {
		t.Errorf("a missing product: got %v", err)
	}
	if _, err := reader.Page(ctx, 4); err == nil || errors.Is(err, sql.ErrNoRows) {
		t.Errorf("a missing seller: got %v, want an error that is not \"no such row\"", err)
	}
}
