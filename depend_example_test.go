package corral_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

func ExampleDependsOn_join() {
	type (
		Product struct{ BrandID, ShopID int64 }
		Shop    struct{ Name string }
		Page    struct {
			Product Product
			Shop    Shop
		}
	)
	var ( // the application's own
		rdb    *redis.Client
		brands *corral.Invalidator[int64]
		shops  *corral.Loader[int64, Shop]
		repo   interface {
			ProductWithBrand(context.Context, int64) (Product, error)
		}
	)

	pages, err := corral.New(rdb, "page", func(ctx context.Context, id int64) (Page, error) {
		p, err := repo.ProductWithBrand(ctx, id) // a JOIN
		if err != nil {
			return Page{}, err
		}
		corral.DependsOn(ctx, brands, p.BrandID) // a row that this function read by itself
		shop, err := shops.Get(ctx, p.ShopID)    // a dependency without further code
		return Page{p, shop}, err
	})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close()
	fmt.Println(pages.Get(context.Background(), 1))
}
