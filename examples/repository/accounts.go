// Package repository is a MySQL repository with a cache inside it. Its callers see none of corral.
package repository

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

// Schema creates the table.
const Schema = `CREATE TABLE accounts (
	id      BIGINT AUTO_INCREMENT PRIMARY KEY,
	owner   VARCHAR(200) NOT NULL,
	balance BIGINT NOT NULL
)`

// ErrInsufficientFunds refuses a transfer that would overdraw an account.
var ErrInsufficientFunds = errors.New("insufficient funds")

// Account is a row.
type Account struct {
	ID      int64
	Owner   string
	Balance int64
}

// Accounts reads and writes accounts. Given a context from InTx, its methods join that transaction.
type Accounts struct {
	db    *sql.DB
	cache *corral.Loader[int64, Account]
}

// New returns a repository, which the caller must Close.
func New(db *sql.DB, rdb redis.UniversalClient) (*Accounts, error) {
	r := &Accounts{db: db}
	var err error
	r.cache, err = corral.New(rdb, "account", r.load,
		corral.WithTTL(time.Hour),
		corral.WithBatch(r.loadMany),
		corral.WithLocal(10_000),
	)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Close delivers any invalidations that are still pending, or says that it could not.
func (r *Accounts) Close() error { return r.cache.Close() }

// ByID returns an account, or an error that matches sql.ErrNoRows.
func (r *Accounts) ByID(ctx context.Context, id int64) (Account, error) { return r.cache.Get(ctx, id) }

// ByIDs returns those of the accounts that exist.
func (r *Accounts) ByIDs(ctx context.Context, ids []int64) (map[int64]Account, error) {
	return r.cache.GetMany(ctx, ids)
}

// Open inserts an account and returns its id.
func (r *Accounts) Open(ctx context.Context, owner string, balance int64) (id int64, err error) {
	err = r.InTx(ctx, func(ctx context.Context) error {
		result, err := txFrom(ctx).ExecContext(ctx, "INSERT INTO accounts (owner, balance) VALUES (?, ?)", owner, balance)
		if err != nil {
			return err
		}
		id, err = result.LastInsertId()
		return errors.Join(err, r.cache.Invalidate(ctx, id)) // it may be cached as "not found"
	})
	return id, err
}

// Transfer moves money between two accounts.
func (r *Accounts) Transfer(ctx context.Context, from, to, amount int64) error {
	if amount <= 0 || from == to {
		return fmt.Errorf("cannot transfer %d from account %d to account %d", amount, from, to)
	}
	return r.InTx(ctx, func(ctx context.Context) error {
		_, err := txFrom(ctx).ExecContext(ctx,
			"UPDATE accounts SET balance = balance + IF(id = ?, ?, ?) WHERE id IN (?, ?)", from, -amount, amount, from, to)
		if err != nil {
			return err
		}
		after, err := r.ByIDs(ctx, []int64{from, to}) // sees the update, and caches nothing
		switch {
		case err != nil:
			return err
		case len(after) < 2:
			return sql.ErrNoRows
		case after[from].Balance < 0:
			return ErrInsufficientFunds
		}
		return r.cache.Invalidate(ctx, from, to)
	})
}

func (r *Accounts) load(ctx context.Context, id int64) (a Account, err error) {
	row := r.querier(ctx).QueryRowContext(ctx, "SELECT id, owner, balance FROM accounts WHERE id = ?", id)
	err = row.Scan(&a.ID, &a.Owner, &a.Balance)
	return a, err
}

func (r *Accounts) loadMany(ctx context.Context, ids []int64) (map[int64]Account, error) {
	var args []any
	for _, id := range ids {
		args = append(args, id)
	}
	list := "(?" + strings.Repeat(", ?", len(ids)-1) + ")"
	rows, err := r.querier(ctx).QueryContext(ctx, "SELECT id, owner, balance FROM accounts WHERE id IN "+list, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	accounts := make(map[int64]Account, len(ids))
	for rows.Next() {
		var a Account
		if err := rows.Scan(&a.ID, &a.Owner, &a.Balance); err != nil {
			return nil, err
		}
		accounts[a.ID] = a
	}
	return accounts, rows.Err()
}
