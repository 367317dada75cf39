package main

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"

	library "github.com/corral/corral"
)

func TestInvalidateReachesDependents(t *testing.T) {
	everywhere(t, func(t *testing.T, rdb redis.UniversalClient, prefix string, flags []string) {
		shops := newVersions[int](t, rdb, "shop", library.WithPrefix(prefix))
		pages := versions[int]{newLoader(t, rdb, "page", shops.Get, library.WithPrefix(prefix), library.WithLocal(10)), t}
		pages.want(1, 1, library.FromLocal)
		commandOn(t, "invalidate", flags...)("shop", "1").want(exitOK)
		commandOn(t, "inspect", flags...)("page", "1").want(exitOK, "(unknown", "built from rows of shop").lacks("fresh")
		pages.want(1, 2, library.FromLocal)
	})
}

func TestInvalidateRowsThatHaveNoLoader(t *testing.T) {
	c, server := newCache(t)
	brands, err := library.NewInvalidator[int](c.rdb, "brand")
	must(t, err)
	defer brands.Close()
	loads := 0
	pages := versions[int]{newLoader(t, c.rdb, "page", func(ctx context.Context, id int) (int, error) {
		library.DependsOn(ctx, brands, id)
		loads++
		return loads, nil
	}), t}
	eventually(t, func() bool {
		_, info, err := pages.GetInfo(t.Context(), 1)
		return err == nil && info.Source == library.FromRedis
	})
	before := loads
	commandOn(t, "invalidate", "--redis", server.Addr)("brand", "1").want(exitOK)
	pages.want(1, before+1, library.FromRedis)
}

func TestNullsWithDependencies(t *testing.T) {
	_, server := newCache(t)
	shops := newUsers(t, server.Addr, queryRow, library.WithPrefix("inner:"))
	u := newUsers(t, server.Addr, func(ctx context.Context, id int) (string, error) {
		library.DependsOn(ctx, shops.Loader, ids(0, 50)...)
		return queryRow(ctx, id)
	})
	examine(t, server.Addr, func(step int) { u.read(rows+step*100, 100) }).want(exitFound, "PENETRATION: reads keep missing")
	commandOn(t, "inspect", "--redis", server.Addr)("user", "399").want(exitOK, "Kind null", "(unknown", "built from")
}

func TestADependentWithNoHitsIsNotHealthy(t *testing.T) {
	c, server := newCache(t)
	shops := newLoader(t, c.rdb, "shop", anyRow)
	u := newUsers(t, server.Addr, func(ctx context.Context, _ int) (string, error) {
		library.DependsOn(ctx, shops, 1)
		return "page", nil
	})
	u.read(0, 100)
	examine(t, server.Addr, func(int) {
		must(t, shops.Invalidate(t.Context(), 1))
		u.read(0, 100)
	}).want(exitUnknown, "INCONCLUSIVE")
	examine(t, server.Addr, func(int) { u.read(0, 100) }).want(exitOK, "HEALTHY: at most")
}
