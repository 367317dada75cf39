package repository

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/corral/corral"
)

type txKey struct{}

// transaction travels in a context, and collects the ids to invalidate.
type transaction struct {
	*sql.Tx
	changed []int64
}

func txFrom(ctx context.Context) *transaction {
	tx, _ := ctx.Value(txKey{}).(*transaction)
	return tx
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// querier returns the transaction only under Bypass: other loads get none of the caller's values.
func (r *Accounts) querier(ctx context.Context) querier {
	if tx := txFrom(ctx); tx != nil {
		return tx
	}
	return r.db
}

// InTx runs work in a transaction, and commits if it returns nil. Inside another it joins that one,
// so work must pass errors up, and use its context from one goroutine at a time.
func (r *Accounts) InTx(ctx context.Context, work func(context.Context) error) error {
	if txFrom(ctx) != nil {
		return work(ctx)
	}
	sqlTx, err := r.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	tx := &transaction{Tx: sqlTx}
	defer tx.Rollback() //nolint:errcheck // does nothing after Commit
	if err := work(corral.Bypass(context.WithValue(ctx, txKey{}, tx))); err != nil {
		return err // nothing changed, and nothing was cached
	}
	err = tx.Commit()
	if err != nil {
		err = errors.Join(fmt.Errorf("the commit may or may not have happened: %w", err), r.awaitEnd(ctx, tx))
	}
	r.invalidate(ctx, tx.changed)
	return err
}

// awaitEnd returns when the server has committed tx or rolled it back, by waiting for its row locks.
// Otherwise a commit still on its way could land after the invalidation.
func (r *Accounts) awaitEnd(ctx context.Context, tx *transaction) error {
	if len(tx.changed) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	list, args := inList(tx.changed)
	if _, err := r.db.ExecContext(ctx, "SELECT id FROM accounts WHERE id IN "+list+" FOR UPDATE", args...); err != nil {
		return fmt.Errorf("accounts %v may be cached out of date until their TTL: %w", tx.changed, err)
	}
	return nil
}

// invalidate does not fail the write: a caller that retried it would apply it twice.
func (r *Accounts) invalidate(ctx context.Context, ids []int64) {
	switch err := r.cache.Invalidate(ctx, ids...); {
	case errors.Is(err, corral.ErrPending):
		slog.WarnContext(ctx, "other instances may read old accounts until Redis is back", "ids", ids)
	case err != nil:
		slog.ErrorContext(ctx, "accounts may be cached out of date until their TTL", "ids", ids, "cause", err)
	}
}
