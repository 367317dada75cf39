package orms

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/corral/corral"
	"github.com/corral/corral/corraltest"
	"github.com/corral/corral/internal/testenv"
)

const maxConnections = 6

func TestPgx(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t, fmt.Sprint("max_connections=", maxConnections))
	pool, err := pgxpool.New(t.Context(), url+"&pool_max_conns=64")
	must(t, err)
	defer pool.Close()
	_, err = pool.Exec(t.Context(), "CREATE TABLE items (sku text PRIMARY KEY, price numeric NOT NULL)")
	must(t, err)

	for name, test := range map[string]func(*testing.T, *pgxpool.Pool, *corral.Loader[string, Item]){
		"rows": pgxRows, "keys with a NUL": pgxBadKeys, "too many connections": pgxFull,
	} {
		t.Run(name, func(t *testing.T) {
			items, err := NewItems(corraltest.New(t), pool)
			must(t, err)
			defer items.Close()
			test(t, pool, items)
		})
	}
}

func pgxRows(t *testing.T, pool *pgxpool.Pool, items *corral.Loader[string, Item]) {
	sources := []corral.Source{corral.FromLoad, corral.FromRedis}
	for _, source := range sources {
		if _, info, err := items.GetInfo(t.Context(), "rope"); !errors.Is(err, pgx.ErrNoRows) || info.Source != source {
			t.Errorf("got %v from %v; want pgx.ErrNoRows from %v", err, info.Source, source)
		}
	}
	for _, want := range []string{"19.99", "12345678901234567890.000000001"} {
		must(t, SetPrice(t.Context(), pool, items, "rope", want))
		for _, source := range sources {
			item, info, err := items.GetInfo(t.Context(), "rope")
			must(t, err)
			if price, err := item.Price.Value(); err != nil || price != want || info.Source != source {
				t.Errorf("got %v, %v from %v; want %s from %v", price, err, info.Source, want, source)
			}
		}
	}
}

func pgxBadKeys(t *testing.T, _ *pgxpool.Pool, items *corral.Loader[string, Item]) {
	for i := range 30 { // ten failures in a row would open the breaker
		_, err := items.Get(t.Context(), fmt.Sprint("bad\x00", i))
		if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != "22021" {
			t.Fatalf("key %d: got %v, want the server's error 22021", i, err)
		}
	}
	if _, err := items.Get(t.Context(), "good"); !errors.Is(err, pgx.ErrNoRows) || items.Stats().BreakerOpens != 0 {
		t.Errorf("a good key: got %v, and the breaker opened %d times", err, items.Stats().BreakerOpens)
	}
}

func pgxFull(t *testing.T, pool *pgxpool.Pool, items *corral.Loader[string, Item]) {
	ctx, loadCap := t.Context(), items.Stats().LoadLimit
	var readers sync.WaitGroup
	defer readers.Wait()
	// The lock makes each query keep its connection, so that the server runs out of them.
	must(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "LOCK TABLE items"); err != nil {
			return err
		}
		for i := range 3 * maxConnections {
			readers.Go(func() {
				_, err := items.Get(ctx, fmt.Sprint("absent", i))
				if !errors.Is(err, pgx.ErrNoRows) && !errors.Is(err, corral.ErrOverloaded) {
					t.Errorf("got %v, want an answer or ErrOverloaded", err)
				}
			})
		}
		for deadline := time.Now().Add(time.Minute); items.Stats().LoadLimit >= loadCap; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				return fmt.Errorf("the load limit is still %d", loadCap)
			}
		}
		return nil
	}))
}
