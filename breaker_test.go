package corral_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// stateError is an error as pgx and lib/pq make them.
type stateError string

func (e stateError) Error() string    { return "SQLSTATE " + string(e) }
func (e stateError) SQLState() string { return string(e) }

// Rows from badKeys on are those whose statement fails.
const badKeys = 2000

func failBadKeys(err error) func(context.Context, []int) error {
	return func(_ context.Context, ids []int) error {
		if slices.Max(ids) >= badKeys {
			return fmt.Errorf("query: %w", err)
		}
		return nil
	}
}

func TestBadKeysDoNotOpenTheBreaker(t *testing.T) {
	goodKeyFrom := map[string]func(*world, *loader){
		"a load": func(w *world, l *loader) { w.sees(l, 999, 1) },
		"a hit":  func(w *world, l *loader) { w.sees(w.instance(), 999, 1); w.sees(l, 999, 1) },
		"none":   func(*world, *loader) {},
	}
	for _, c := range []struct {
		goodKey string
		err     error
	}{
		{"none", &mysql.MySQLError{Number: 1267, SQLState: [5]byte([]byte("HY000"))}},
		{"none", stateError("22021")},
		{"a load", errors.New("400 Bad Request")},
		{"a hit", errors.New("400 Bad Request")},
		{"a load", &net.OpError{Op: "dial", Err: errors.New("no such host")}}, // the key names the host
		{"a load", context.DeadlineExceeded},
	} {
		for _, batched := range []bool{false, true} {
			t.Run(fmt.Sprintf("%v/good key from %s/batched=%t", c.err, c.goodKey, batched), func(t *testing.T) {
				w := simpleWorld(t)
				if batched {
					w.base = append(w.base, corral.WithBatch(w.db.many))
				}
				l := w.instance()
				goodKeyFrom[c.goodKey](w, l)
				w.db.on(failBadKeys(c.err))
				for round := range 3 {
					first := badKeys + 100*round
					for id := first; id < first+12; id++ {
						_, err := l.Get(ctx, id)
						w.is(err, c.err)
					}
					_, err := l.GetMany(ctx, span(first+20, first+60))
					equal(w, "failed keys", len(keyErrors(w, err)), 41)
					equal(w, "a refusal among them", errors.Is(err, corral.ErrOverloaded), false)
					w.sees(l, 1+round, 1)
				}
				equal(w, "times that it opened", l.Stats().BreakerOpens, 0)

				if !errors.Is(c.err, context.DeadlineExceeded) { // a batch that times out is not split
					var mixed []int
					for id := 100; id < 140; id++ {
						mixed = append(mixed, id, 3000+id)
					}
					rows, _ := l.GetMany(ctx, mixed)
					equal(w, "good rows among as many bad keys", len(rows), 40)
				}
			})
		}
	}
}

func TestAnEmojiAgainstARealColumn(t *testing.T) {
	w := simpleWorld(t)
	db := testenv.MySQL(t).DB(t)
	for _, statement := range []string{
		"CREATE TABLE names (name VARCHAR(20) CHARACTER SET utf8mb3 PRIMARY KEY)", "INSERT INTO names VALUES ('ada')",
	} {
		_, err := db.ExecContext(ctx, statement)
		w.ok(err)
	}
	l := open(t, w.admin, w.name, func(ctx context.Context, key string) (name string, err error) {
		return name, db.QueryRowContext(ctx, "SELECT name FROM names WHERE name = ?", key).Scan(&name)
	})
	for i := range 30 {
		_, err := l.Get(ctx, fmt.Sprint("😀", i))
		if _, fromServer := errors.AsType[*mysql.MySQLError](err); !fromServer {
			t.Fatalf("got %v, want the server's error", err)
		}
	}
	_, err := l.Get(ctx, "ada")
	w.ok(err)
}

func TestADeadDatabaseGetsItsRestAfterTheCheck(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance()
	w.sees(l, 999, 1)
	w.db.failWith(errDown)
	for id := 1; id <= 10; id++ {
		_, err := l.Get(ctx, id)
		w.is(err, errDown)
	}
	equal(w, "times that it opened", l.Stats().BreakerOpens, 1)
	equal(w, "loads of the good key", w.db.loadsOf(999), 2)
}

func TestMissesWaitForTheCheck(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance()
	w.sees(l, 999, 1)
	checking, fail := make(chan struct{}, 10), make(chan struct{})
	w.db.on(func(_ context.Context, ids []int) error {
		if ids[0] == 999 {
			checking <- struct{}{}
			<-fail
		}
		return errDown
	})
	for id := 1; id <= 9; id++ {
		_, _ = l.Get(ctx, id)
	}
	start(ctx, l, 10)
	receive(t, checking)
	var replies []<-chan reply
	for id := 11; id <= 30; id++ {
		replies = append(replies, start(ctx, l, id))
	}
	w.eventually("the misses", func() bool { return l.Stats().Misses == 31 })
	close(fail)
	for _, ch := range replies {
		receive(t, ch)
	}
	w.atMost("loads that got past, on a slow machine after the rest", w.db.loadsOf(span(11, 30)...), 2)
}

func TestADeadServerIsNotTakenForBadKeys(t *testing.T) {
	for _, dead := range []error{
		driver.ErrBadConn, mysql.ErrInvalidConn, &net.OpError{Op: "dial", Err: errors.New("connection refused")}, stateError("57P01"),
	} {
		for _, goodKey := range []bool{false, true} {
			t.Run(fmt.Sprintf("%v/good key=%t", dead, goodKey), func(t *testing.T) {
				w := simpleWorld(t)
				l := w.instance(corral.WithBatch(w.db.many))
				if goodKey {
					w.sees(l, 999, 1)
				}
				before := l.Stats().Loads
				w.db.failWith(dead)
				_, err := l.GetMany(ctx, span(1, 100))
				equal(w, "failed keys", len(keyErrors(w, err)), 100)
				w.atMost("queries", int(l.Stats().Loads-before), 3)
				equal(w, "times that the breaker opened", l.Stats().BreakerOpens, 1)
			})
		}
	}
}

func TestOneBrokenConnectionFailsNoBatch(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithBatch(w.db.many))
	w.db.on(func(context.Context, []int) error { w.db.on(nil); return driver.ErrBadConn })
	w.findsAll(l, span(1, 100))
}

func TestASickInstanceDoesNotStopAHealthyOne(t *testing.T) {
	w := simpleWorld(t)
	sick := open(t, w.connect(), w.name, func(context.Context, int) (row, error) { return row{}, errors.New("access denied") })
	healthy := w.instance()
	for id := 1; id <= 5; id++ {
		w.eventually("the key backing off", func() bool { _, err := sick.Get(ctx, id); return errors.Is(err, corral.ErrOverloaded) })
		w.sees(healthy, id, 1)
		w.sees(sick, id, 1)
	}
}
