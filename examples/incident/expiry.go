package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/corral/corral"
)

// mostExpiring writes the policies together, asks Redis for their TTLs, and returns the most that
// end within one second of each other.
func (f *fleet) mostExpiring(ctx context.Context) (int, error) {
	for range 2 { // a miss returns before its value is in Redis, and the next read waits for it
		if err := f.preload(ctx); err != nil {
			return 0, err
		}
	}
	keys, err := f.entries(ctx)
	if err != nil {
		return 0, err
	}
	if len(keys) != regions {
		return 0, fmt.Errorf("%d of %d policies are in Redis", len(keys), regions)
	}
	pipe := f.admin.Pipeline()
	var replies []*redis.DurationCmd
	for _, key := range keys {
		replies = append(replies, pipe.PTTL(ctx, key))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return 0, err
	}
	var ttls []time.Duration
	for _, reply := range replies {
		ttls = append(ttls, reply.Val())
	}
	slices.Sort(ttls)
	most := 0
	for i, ttl := range ttls {
		end, _ := slices.BinarySearch(ttls, ttl+time.Second)
		most = max(most, end-i)
	}
	return most, nil
}

// rebuildByGet has every instance ask for every policy at once, one Get each, with none in Redis. It
// returns the number of queries.
func (f *fleet) rebuildByGet(ctx context.Context) (int, error) {
	var ids []int64
	for _, id := range allRegions() {
		ids = append(ids, slices.Repeat([]int64{id}, instances)...)
	}
	f.traffic.cost.Store(int64(queryTime))
	return f.countQueries(ctx, func() error { return f.readAll(ctx, ids, len(ids)) })
}

// rebuildByGetMany is rebuildByGet with one GetMany on each instance.
func (f *fleet) rebuildByGetMany(ctx context.Context) (int, error) {
	f.traffic.cost.Store(int64(queryTime))
	return f.countQueries(ctx, func() error {
		var group errgroup.Group
		for _, c := range f.caches {
			group.Go(func() error {
				policies, err := c.(*corral.Loader[int64, Policy]).GetMany(ctx, allRegions())
				if err == nil && len(policies) != regions {
					err = fmt.Errorf("GetMany found %d of %d policies", len(policies), regions)
				}
				return err
			})
		}
		return group.Wait()
	})
}
