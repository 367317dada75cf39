package corral

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/filter"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/purge"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

// closeStep bounds each of the things that Close waits for.
const closeStep = time.Second

// instance is the part of a Loader or an Invalidator that knows nothing of K and V.
type instance struct {
	*config
	*meter
	role
	name   string
	store  *store.Store
	fleet  *fleet.Fleet
	purger *purge.Purger
	fence  *fence.Table
	filter *filter.Shared

	ctx      context.Context // ends at Close
	closed   atomic.Bool
	close    func() error
	tasks    tasks.Group
	userCode tasks.Group // loads and scans, which may ignore their context
}

// role is what an instance needs to know of its types.
type role struct {
	spelling, shape uint64
	reads           bool
	wake            func(hashes []uint64)
}

func newInstance(rdb redis.UniversalClient, name string, c *config, r role) (*instance, error) {
	space, err := keyspace.New(name)
	if err != nil {
		return nil, err
	}
	in := &instance{config: c, meter: newMeter(name, c), role: r, name: name, fence: fence.New(c.local.entries)}
	redisLink, err := link.New(rdb, c.redisTimeout, in.redisChanged)
	if err != nil {
		return nil, err
	}
	in.store = store.New(store.Config{
		Link: redisLink, Space: space, Shape: r.shape, Lease: c.lease, LoadTime: c.loadTimeout,
		ReadTTL: c.local.entries > 0,
	})
	own := in.profile()
	joining := fleet.Config{
		Link: redisLink, Space: space, Member: r.reads && (c.local.entries > 0 || c.bloom.keys != nil),
		Apply: in.apply, PubSubLost: in.hearingChanged,
	}
	if r.reads {
		joining.Reader = &own
	}
	in.fleet = fleet.New(joining)
	in.purger = purge.New(purge.Config{Store: in.store, Fleet: in.fleet, Own: own, Backlog: in.backlogChanged})

	var stop context.CancelFunc
	in.ctx, stop = context.WithCancel(context.Background())
	in.close = sync.OnceValue(func() error {
		in.closed.Store(true)
		stop()
		return in.shutDown()
	})
	return in, nil
}

func (in *instance) profile() fleet.Profile {
	return fleet.Profile{KeyEncoding: in.spelling, Lag: in.replicaLag}
}

func (in *instance) start() {
	in.fleet.Join()
	in.tasks.Go(func() { in.purger.Run(in.ctx) })
	if in.filter != nil {
		in.tasks.Go(in.filter.Run)
	}
}

func (in *instance) shutDown() error {
	in.tasks.Wait(2 * closeStep)
	ctx, cancel := context.WithTimeout(context.Background(), closeStep+closeStep/2)
	defer cancel()
	err := in.purger.Drain(ctx)
	in.fleet.Close(closeStep)
	in.store.Link.Close()
	in.userCode.Wait(closeStep / 2)
	in.detachObservers()
	if err != nil {
		in.log(slog.LevelError, "closed with invalidations undelivered", "count", in.purger.Pending())
		return fmt.Errorf("corral: Close %q: %w", in.name, err)
	}
	return nil
}

func (in *instance) usable(ctx context.Context) error {
	if in.closed.Load() {
		return ErrClosed
	}
	return ctx.Err()
}

// apply takes a message from the fleet, or an invalidation by this instance.
func (in *instance) apply(m fleet.Message) {
	switch m.Kind {
	case fleet.Keys, fleet.Tags, fleet.Reloaded:
		in.fence.Bump(m.Hashes)
	case fleet.All:
		in.fence.BumpAll()
	case fleet.Wake:
		in.wake(m.Hashes)
	}
	if in.filter != nil {
		in.filter.Apply(m)
	}
}

// beforeLookup readies v for a read of Redis, and returns the mark for what that read brings.
func (in *instance) beforeLookup(hash uint64, v *store.View) fence.Mark {
	// The mark comes first: an invalidation that is queued after the next line then voids it.
	mark := in.fence.Mark(hash, hashTags(v.Tags))
	v.PendingInvalidation, _ = in.purger.PendingInvalidation(v.Key, v.Tags)
	return mark
}

func (in *instance) wrap(doing string, err error) error {
	return fmt.Errorf("corral %q: %s: %w", in.name, doing, err)
}
