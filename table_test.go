package corral_test

import (
	"context"
	"database/sql"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/corral/corral"
)

// table is a database whose queries a test can count, fail and hold.
type table struct {
	mu       sync.Mutex
	versions map[int]int
	loads    map[int]int
	batches  [][]int
	running  int
	peak     int
	scans    int
	// during runs in each query, after the rows have been read.
	during func(ctx context.Context, ids []int) error
}

// newTable has the rows 1 to rows, at version 1.
func newTable(rows int) *table {
	db := &table{versions: map[int]int{}, loads: map[int]int{}}
	for id := 1; id <= rows; id++ {
		db.versions[id] = 1
	}
	return db
}

func (db *table) locked(fn func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	fn()
}

func (db *table) query(ctx context.Context, ids []int) (map[int]row, error) {
	rows := map[int]row{}
	var during func(context.Context, []int) error
	db.locked(func() {
		for _, id := range ids {
			if db.loads[id]++; db.versions[id] > 0 {
				rows[id] = row{id, db.versions[id], []string{"as loaded"}}
			}
		}
		db.running++
		db.peak, during = max(db.peak, db.running), db.during
	})
	defer db.locked(func() { db.running-- })
	if during != nil {
		if err := during(ctx, ids); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

func (db *table) one(ctx context.Context, id int) (row, error) {
	rows, err := db.query(ctx, []int{id})
	if _, found := rows[id]; err == nil && !found {
		err = sql.ErrNoRows
	}
	return rows[id], err
}

func (db *table) many(ctx context.Context, ids []int) (map[int]row, error) {
	db.locked(func() { db.batches = append(db.batches, slices.Clone(ids)) })
	return db.query(ctx, ids)
}

func (db *table) ids(ctx context.Context) iter.Seq2[int, error] {
	var ids []int
	db.locked(func() { db.scans, ids = db.scans+1, slices.Collect(maps.Keys(db.versions)) })
	return corral.KeysOf(ids...)(ctx)
}

// write updates or inserts rows.
func (db *table) write(ids ...int) {
	db.locked(func() {
		for _, id := range ids {
			db.versions[id]++
		}
	})
}

func (db *table) remove(id int) { db.locked(func() { delete(db.versions, id) }) }

func (db *table) on(during func(context.Context, []int) error) {
	db.locked(func() { db.during = during })
}

func (db *table) failWith(err error) { db.on(func(context.Context, []int) error { return err }) }

func (db *table) read(field *int) (n int) {
	db.locked(func() { n = *field })
	return n
}

func (db *table) loadsOf(ids ...int) (n int) {
	db.locked(func() {
		for _, id := range ids {
			n += db.loads[id]
		}
	})
	return n
}

func (db *table) allBatches() (batches [][]int) {
	db.locked(func() { batches = slices.Clone(db.batches) })
	return batches
}

// gate holds queries after they have read their rows.
type gate struct {
	arrived chan struct{}
	opened  chan struct{}
	open    func()
}

// hold stops the next n queries at a gate.
func (db *table) hold(t *testing.T, n int) *gate {
	g := &gate{arrived: make(chan struct{}, n), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	t.Cleanup(g.open)
	var seen atomic.Int64
	db.on(func(ctx context.Context, _ []int) error {
		if seen.Add(1) > int64(n) {
			return nil
		}
		g.arrived <- struct{}{}
		select {
		case <-g.opened:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return g
}

func (g *gate) await(t *testing.T) {
	t.Helper()
	receive(t, g.arrived)
}
