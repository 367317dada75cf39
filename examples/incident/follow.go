package main

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/corralbinlog"
)

// followed is what became of a write that skipped Invalidate while the binlog was followed.
type followed struct {
	// unavailable says why the database cannot be followed. The demo goes on without.
	unavailable error

	written    int
	freshAfter time.Duration
}

// followForgottenWrite has one instance follow the binlog, and another read the row.
func (f *fleet) followForgottenWrite(ctx context.Context) (w followed, err error) {
	table, ok := f.db.(*mysqlTable)
	if !ok {
		return followed{unavailable: errors.New("it needs MySQL (-mysql names one)")}, nil
	}
	rdb, policies := f.newClient(), f.caches[0].(*corral.Loader[int64, Policy])
	defer rdb.Close()
	follower, err := corralbinlog.Start(rdb, table.dsn, f.name, corralbinlog.Keys(table.name, policies, "region"))
	if err != nil {
		return followed{unavailable: err}, nil
	}
	defer follower.Close()

	// A new follower begins with a Clear, which would hide whether it saw the write.
	w.unavailable = await(ctx, "the follower's first position", func() (bool, error) {
		stats := follower.Stats()
		return stats.File != "", stats.Err
	})
	if w.unavailable != nil {
		return w, ctx.Err()
	}
	w.written, err = f.writeWithoutInvalidate(ctx)
	if err != nil {
		return w, err
	}
	committed := time.Now()
	_, err = f.awaitRate(ctx, w.written)
	w.freshAfter = time.Since(committed)
	return w, err
}
