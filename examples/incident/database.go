package main

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"
)

// Policy is the cached row. Regions are numbered from 1, but for editedRegion.
type Policy struct {
	Region      int64
	BasisPoints int
}

func policyOf(region int64) Policy { return Policy{region, 500 + int(region)} }

// database holds the policies.
type database interface {
	// query returns the rows that exist, and takes at least cost.
	query(ctx context.Context, ids []int64, cost time.Duration) (map[int64]Policy, error)
	// setRate changes the policy of editedRegion.
	setRate(ctx context.Context, basisPoints int) error
	// queries returns a running count of queries.
	queries(ctx context.Context) (int, error)
	describe() string
	close(ctx context.Context) error
}

// standIn is the database of a run without MySQL.
type standIn struct {
	count  atomic.Int64
	edited atomic.Pointer[Policy]
}

func (d *standIn) query(ctx context.Context, ids []int64, cost time.Duration) (map[int64]Policy, error) {
	d.count.Add(1)
	rows := map[int64]Policy{}
	for _, id := range ids {
		switch edited := d.edited.Load(); {
		case id == editedRegion && edited != nil:
			rows[id] = *edited
		case id >= editedRegion && id <= regions:
			rows[id] = policyOf(id)
		}
	}
	return rows, sleep(ctx, cost)
}

func (d *standIn) setRate(_ context.Context, basisPoints int) error {
	d.edited.Store(&Policy{editedRegion, basisPoints})
	return nil
}

func (d *standIn) queries(context.Context) (int, error) { return int(d.count.Load()), nil }
func (*standIn) close(context.Context) error            { return nil }
func (*standIn) describe() string {
	return "an in-process stand-in that counts its queries (-mysql names a real one)"
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// repository is one instance's way to the database, the same under either cache.
type repository struct {
	db   database
	pool chan struct{}
	*traffic
}

// Policy returns one row, or sql.ErrNoRows.
func (r *repository) Policy(ctx context.Context, id int64) (Policy, error) {
	rows, err := r.Policies(ctx, []int64{id})
	policy, found := rows[id]
	if err == nil && !found {
		err = sql.ErrNoRows
	}
	return policy, err
}

// Policies returns many rows in one query.
func (r *repository) Policies(ctx context.Context, ids []int64) (map[int64]Policy, error) {
	r.add(ids, 1)
	defer r.add(ids, -1)
	select {
	case r.pool <- struct{}{}:
		defer func() { <-r.pool }()
		return r.db.query(ctx, ids, time.Duration(r.cost.Load()))
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// traffic watches the queries of all instances, from when they are issued until they return.
type traffic struct {
	cost atomic.Int64 // of each query, as a time.Duration

	mu         sync.Mutex
	copies     map[int64]int
	mostCopies int
}

func (t *traffic) add(ids []int64, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		t.copies[id] += n
		t.mostCopies = max(t.mostCopies, t.copies[id])
		if t.copies[id] == 0 {
			delete(t.copies, id)
		}
	}
}

// takeMostCopies returns the most queries for one id under way at once since the last call.
func (t *traffic) takeMostCopies() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	most := t.mostCopies
	t.mostCopies = 0
	return most
}
