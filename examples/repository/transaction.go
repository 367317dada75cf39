package repository

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"

	"github.com/corral/corral"
)

type txKey struct{}

func txFrom(ctx context.Context) *sql.Tx {
	tx, _ := ctx.Value(txKey{}).(*sql.Tx)
	return tx
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// querier returns the transaction only within InTx: other loads get none of the caller's values.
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
	committed := false
	err := corral.Transaction(ctx, func(ctx context.Context) error {
		tx, err := r.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // does nothing after Commit
		if err := work(context.WithValue(ctx, txKey{}, tx)); err != nil {
			return err
		}
		err = tx.Commit()
		committed = err == nil
		return err
	})
	if committed && errors.Is(err, corral.ErrPending) {
		slog.WarnContext(ctx, "other instances may read old accounts until Redis is back")
		return nil // a caller that retried the write would apply it twice
	}
	return err
}
