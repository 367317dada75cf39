package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
)

// fleet is the service: instances that share only Redis and the database.
type fleet struct {
	*stage
	name    string
	caches  []cache
	traffic traffic
}

// measure starts a fleet with an empty cache, runs one experiment on it, and stops it.
func measure[T any](ctx context.Context, s *stage, build design, experiment func(*fleet, context.Context) (T, error)) (result T, err error) {
	s.fleets++
	f := &fleet{stage: s, name: fmt.Sprintf("%s_%d", s.id, s.fleets), traffic: traffic{copies: map[int64]int{}}}
	var opened []io.Closer
	defer func() {
		for _, c := range slices.Backward(opened) {
			err = errors.Join(err, c.Close())
		}
	}()
	for range instances {
		rdb := s.newClient()
		opened = append(opened, rdb)
		c, err := build(rdb, f.name, &repository{s.db, make(chan struct{}, connections), &f.traffic})
		if err != nil {
			return result, err
		}
		f.caches, opened = append(f.caches, c), append(opened, c)
	}
	return experiment(f, ctx)
}

// read asks for an id on the instance whose turn it is, and checks the answer.
func (f *fleet) read(ctx context.Context, turn int, id int64) error {
	policy, err := f.caches[turn%instances].Get(ctx, id)
	exists := id >= 1 && id <= regions
	switch {
	case exists && err == nil && policy == policyOf(id), !exists && errors.Is(err, sql.ErrNoRows):
		return nil
	case err != nil:
		return fmt.Errorf("reading region %d: %w", id, err)
	default:
		return fmt.Errorf("region %d was answered with %+v", id, policy)
	}
}

// readAll reads ids with that many callers, each of which waits for one answer before it asks again.
func (f *fleet) readAll(ctx context.Context, ids []int64, callers int) error {
	group, ctx := errgroup.WithContext(ctx)
	for caller := range callers {
		group.Go(func() (err error) {
			for i := caller; i < len(ids) && err == nil; i += callers {
				err = errors.Join(ctx.Err(), f.read(ctx, i, ids[i]))
			}
			return err
		})
	}
	return group.Wait()
}

// preload writes all the policies at once, as the job behind the incident did. Its queries are
// instant; those that follow take queryTime.
func (f *fleet) preload(ctx context.Context) error {
	defer f.traffic.cost.Store(int64(queryTime))
	return f.readAll(ctx, allRegions(), regions)
}

// entries lists the fleet's cached values and nulls: the keys that end in an id.
func (f *fleet) entries(ctx context.Context) ([]string, error) {
	return f.keys(ctx, "*"+f.name+":*[0-9]")
}

// countQueries returns how many queries the database had while work ran.
func (f *fleet) countQueries(ctx context.Context, work func() error) (int, error) {
	before, err := f.db.queries(ctx)
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := f.db.queries(ctx)
	return after - before, err
}
