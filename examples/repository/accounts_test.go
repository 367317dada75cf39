package repository

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv"
)

// bank is two instances, and two cached accounts that hold 100 each.
type bank struct {
	*testing.T
	writer, reader *Accounts
	from, to       int64
	writersRedis   *testenv.FaultProxy
	commits        *commitTrap
}

func TestAccounts(t *testing.T) {
	mysql, redisAddr := testenv.MySQL(t), testenv.AnyRedis(t)
	if _, err := mysql.DB(t).Exec(Schema); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]func(*bank){
		"insert":                                (*bank).insert,
		"commit":                                (*bank).commit,
		"rollback":                              (*bank).rollback,
		"snapshot":                              (*bank).snapshot,
		"transaction that corral does not know": (*bank).unknownTransaction,
		"failed commit that lands late":         func(b *bank) { b.unknownCommit(true, 70) },
		"failed commit that is lost":            func(b *bank) { b.unknownCommit(false, 100) },
		"Redis out of reach":                    (*bank).redisOutOfReach,
	} {
		t.Run(name, func(t *testing.T) {
			b := &bank{T: t, writersRedis: testenv.Proxy(t, redisAddr)}
			var trapped *sql.DB
			trapped, b.commits = openWithTrap(t, mysql.DSN)
			b.writer, b.reader = b.instance(trapped, b.writersRedis.Addr), b.instance(mysql.DB(t), redisAddr)
			b.from, b.to = b.open(), b.open()
			b.everyoneSees(b.from, 100)
			b.everyoneSees(b.to, 100)
			test(b)
		})
	}
}

func (b *bank) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bank) instance(db *sql.DB, redisAddr string) *Accounts {
	rdb := redis.NewClient(&redis.Options{Addr: redisAddr})
	r, err := New(db, rdb)
	b.must(err)
	b.Cleanup(func() { b.must(errors.Join(r.Close(), rdb.Close())) })
	return r
}

func (b *bank) open() int64 {
	id, err := b.writer.Open(b.Context(), "Robert'); --", 100)
	b.must(err)
	b.delivered()
	return id
}

func (b *bank) await(complaint string, done func() bool) {
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatal(complaint)
		}
	}
}

// delivered waits until the writer has no invalidation pending.
func (b *bank) delivered() {
	b.await("an invalidation is still pending", func() bool { return b.writer.cache.Stats().PendingInvalidations == 0 })
}

func (b *bank) sees(ctx context.Context, r *Accounts, id, balance int64) {
	b.Helper()
	if a, err := r.ByID(ctx, id); err != nil || a.Balance != balance {
		b.Errorf("account %d: got %+v, %v; want a balance of %d", id, a, err, balance)
	}
}

func (b *bank) everyoneSees(id, balance int64) {
	b.Helper()
	b.delivered()
	b.sees(b.Context(), b.writer, id, balance)
	b.sees(b.Context(), b.reader, id, balance)
}

func (b *bank) insert() {
	if _, err := b.reader.ByID(b.Context(), b.to+1); !errors.Is(err, sql.ErrNoRows) {
		b.Fatalf("before the insert: got %v", err)
	}
	b.open()
	b.everyoneSees(b.to+1, 100)
}

func (b *bank) commit() {
	b.must(b.writer.InTx(b.Context(), func(ctx context.Context) error {
		err := b.writer.Transfer(ctx, b.from, b.to, 30)
		b.sees(ctx, b.writer, b.from, 70)
		b.everyoneSees(b.from, 100)
		return err
	}))
	b.everyoneSees(b.from, 70)
	b.everyoneSees(b.to, 130)
}

func (b *bank) rollback() {
	b.must(b.writer.cache.Clear(b.Context())) // so that the transaction's reads could fill it
	if err := b.writer.Transfer(b.Context(), b.from, b.to, 101); !errors.Is(err, ErrInsufficientFunds) {
		b.Errorf("an overdraft: got %v", err)
	}
	if err := b.writer.Transfer(b.Context(), b.from, -1, 1); !errors.Is(err, sql.ErrNoRows) {
		b.Errorf("a missing account: got %v", err)
	}
	b.everyoneSees(b.from, 100)
	b.everyoneSees(b.to, 100)
}

func (b *bank) snapshot() {
	b.must(b.reader.InTx(b.Context(), func(ctx context.Context) error {
		b.sees(ctx, b.reader, b.from, 100) // starts the snapshot
		b.must(b.writer.Transfer(b.Context(), b.from, b.to, 30))
		b.sees(ctx, b.reader, b.from, 100)
		b.everyoneSees(b.from, 70)
		return nil
	}))
	b.everyoneSees(b.from, 70)
}

// unknownTransaction is a transaction started by code that knows nothing of the cache.
func (b *bank) unknownTransaction() {
	tx, err := b.reader.db.BeginTx(b.Context(), nil)
	b.must(err)
	ctx := context.WithValue(b.Context(), txKey{}, tx)
	_, err = b.reader.load(ctx, b.to) // starts the snapshot
	b.must(err)
	b.must(b.writer.Transfer(b.Context(), b.from, b.to, 30))
	b.delivered()
	_, err = tx.Exec("UPDATE accounts SET balance = 0 WHERE id = ?", b.from)
	b.must(err)

	b.sees(ctx, b.reader, b.from, 70) // not the uncommitted 0
	if got, err := b.reader.ByIDs(ctx, []int64{b.to}); err != nil || got[b.to].Balance != 130 {
		b.Errorf("got %+v, %v; want 130, not the snapshot's 100", got, err)
	}
	b.must(tx.Rollback())
	b.everyoneSees(b.from, 70)
	b.everyoneSees(b.to, 130)
}

func (b *bank) unknownCommit(lands bool, balance int64) {
	b.commits.armed.Store(true)
	if err := b.writer.Transfer(b.Context(), b.from, b.to, 30); err == nil {
		b.Error("a failed commit gave no error")
	}
	b.everyoneSees(b.from, 100) // after the invalidation, and before the commit lands
	b.must((<-b.commits.held).release(lands))
	b.await("the old balance is still cached", func() bool {
		a, err := b.reader.ByID(b.Context(), b.from)
		return err == nil && a.Balance == balance
	})
}

func (b *bank) redisOutOfReach() {
	b.writersRedis.Cut()
	b.must(b.writer.Transfer(b.Context(), b.from, b.to, 30))
	if b.writer.cache.Stats().PendingInvalidations == 0 {
		b.Error("no invalidation is pending")
	}
	b.sees(b.Context(), b.writer, b.from, 70)
	err := b.writer.InTx(b.Context(), func(ctx context.Context) error {
		return errors.Join(b.writer.Transfer(ctx, b.from, b.to, 30), b.writer.Transfer(ctx, b.from, b.to, 1000))
	})
	if !errors.Is(err, ErrInsufficientFunds) {
		b.Errorf("a rollback while an invalidation is pending: got %v", err)
	}
	b.writersRedis.Restore()
	b.everyoneSees(b.from, 70)
}
