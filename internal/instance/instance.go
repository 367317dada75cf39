// Package instance is one Loader's or Invalidator's side of Redis. It starts and stops the lower
// layers, and connects them to each other and to the meter.
package instance

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/depend"
	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/filter"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/purge"
	"github.com/corral/corral/internal/recovery"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

// closeStep bounds each of the things that Close waits for.
const closeStep = time.Second

// ErrClosed is the error for a call after Close.
var ErrClosed = errors.New("corral: closed")

// Config describes an instance.
type Config struct {
	Space *keyspace.Space
	Meter *meter.Meter

	RedisTimeout, Lease, LoadTimeout, ReplicaLag time.Duration
	// KeyEncoding and Shape are fingerprints of how keys and values are encoded.
	KeyEncoding, Shape uint64

	// Reader is false for an instance that only invalidates.
	Reader bool
	// LocalEntries is the size of the local tier; zero if there is none.
	LocalEntries int
	// Bloom is nil if there is no Bloom filter. New sets its Own and its callbacks.
	Bloom *filter.Config
}

// Instance holds the layers. Its fields do not change after New.
type Instance struct {
	Meter  *meter.Meter
	Store  *store.Store
	Fleet  *fleet.Fleet
	Purger *purge.Purger
	Fence  *fence.Table
	Filter *filter.Shared // nil without a Bloom filter

	// Follower serves the values that depend on this fleet, and Dependencies this instance's own values.
	Follower     *depend.Follower
	Dependencies *depend.Tracker

	// Context ends at Close.
	Context context.Context
	// Close waits for Tasks, and only briefly for UserCode: loads and scans may ignore their context.
	Tasks, UserCode tasks.Group

	recovery *recovery.Tracker
	cache    *recovery.Cache
	waits    *clientWaits
	wake     func(hashes []uint64)
	closed   atomic.Bool
	close    func() error
}

// New returns an instance that does nothing until Start.
func New(rdb redis.UniversalClient, c Config) (*Instance, error) {
	in := &Instance{Meter: c.Meter, Fence: fence.New(c.LocalEntries)}
	redisLink, err := link.New(rdb, c.RedisTimeout, in.redisChanged)
	if err != nil {
		return nil, err
	}
	in.recovery, in.waits = recovery.Open(redisLink, c.Space.Prefix), waitsOf(redisLink)
	var stop context.CancelFunc
	in.Context, stop = context.WithCancel(context.Background())
	in.close = sync.OnceValue(func() error {
		in.closed.Store(true)
		stop()
		return in.shutDown()
	})

	in.Store = store.New(store.Config{
		Link: redisLink, Space: c.Space, Shape: c.Shape, Lease: c.Lease, LoadTime: c.LoadTimeout,
		ReadTTL: c.LocalEntries > 0, LastVoid: in.recovery.LastVoid, ReplicaLag: c.ReplicaLag,
	})
	in.Follower, in.Dependencies = depend.Follow(redisLink, c.Space), depend.NewTracker(redisLink, c.Space.Prefix, c.LocalEntries > 0)
	own := fleet.Profile{KeyEncoding: c.KeyEncoding, Lag: c.ReplicaLag}
	joining := fleet.Config{
		Link: redisLink, Space: c.Space, Member: c.LocalEntries > 0 || c.Bloom != nil,
		Apply: in.apply, PubSubLost: in.pubSubChanged, RestartedBy: in.recovery.RestartedBy,
	}
	if c.Reader {
		joining.Reader = &own
	}
	in.Fleet = fleet.New(joining)
	in.Purger = purge.New(purge.Config{
		Store: in.Store, Fleet: in.Fleet, Recovery: in.recovery, Tasks: &in.Tasks, Own: own, Backlog: in.backlogChanged,
	})
	if c.Bloom != nil {
		bloom := *c.Bloom
		bloom.Own, bloom.Built, bloom.Opened, bloom.Trouble = own, in.filterBuilt, in.filterOpened, in.filterFailed
		bloom.Recovering, bloom.Announce = in.recovery.Recovering, in.Purger.Announce
		in.Filter = filter.New(in.Context, bloom, in.Store, in.Fleet, &in.UserCode)
	}
	return in, nil
}

// Start joins the fleet. wake is told when the leases on some keys, or with none on any, may have ended.
func (in *Instance) Start(wake func(hashes []uint64)) {
	in.wake = wake
	in.cache = &recovery.Cache{
		Space: in.Store.Space, Void: in.Purger.VoidOps, Repeat: in.Purger.Repeat, LastWrite: in.Purger.LastWrite,
		Notify: in.recoveryChanged,
	}
	in.recovery.Attach(in.cache)
	in.waits.join.wait(min(in.Store.Link.Timeout(), closeStep), func(ctx context.Context) {
		var marking sync.WaitGroup
		marking.Go(func() { in.Follower.Mark(ctx) })
		in.Fleet.Join(ctx)
		marking.Wait()
	})
	in.Tasks.Go(func() { in.Purger.Run(in.Context) })
	if in.Filter != nil {
		in.Tasks.Go(in.Filter.Run)
	}
}

// Close stops the instance, and reports invalidations that it could not deliver. It may be repeated.
func (in *Instance) Close() error { return in.close() }

func (in *Instance) shutDown() error {
	in.Tasks.Wait(2 * closeStep)
	var err error
	in.waits.drain.wait(closeStep+closeStep/2, func(ctx context.Context) { err = in.Purger.Drain(ctx) })
	in.recovery.Detach(in.cache)
	in.waits.leave.wait(closeStep, in.Fleet.Close)
	in.waits.leave.wait(closeStep, in.Dependencies.Close)
	in.waits.leave.wait(closeStep, in.Follower.Release)
	in.waits.leave.wait(closeStep, in.recovery.Release)
	in.Store.Link.Close()
	in.UserCode.Wait(closeStep / 2)
	if err != nil {
		in.Meter.Log(slog.LevelError, "closed with invalidations undelivered", "count", in.Purger.Pending())
		return in.Meter.Wrap("Close", err)
	}
	return nil
}

// Closed reports whether Close has been called.
func (in *Instance) Closed() bool { return in.closed.Load() }

// Usable returns why a call with ctx cannot go on, or nil.
func (in *Instance) Usable(ctx context.Context) error {
	if in.closed.Load() {
		return ErrClosed
	}
	return ctx.Err()
}

// apply takes a message from the fleet, or an invalidation by this instance.
func (in *Instance) apply(m fleet.Message) {
	switch m.Kind {
	case fleet.Keys, fleet.Tags, fleet.Reloaded:
		in.Fence.Bump(m.Hashes)
	case fleet.All:
		in.Fence.BumpAll()
	case fleet.Wake:
		in.wake(m.Hashes)
	}
	if m.AsksForBeat() {
		in.recovery.BeatNow()
	}
	if in.Filter != nil {
		in.Filter.Apply(m)
	}
}

// recoveryChanged drops what is in memory when Redis may have given it old rows.
func (in *Instance) recoveryChanged(e recovery.Event) {
	if e == recovery.Replaced && in.Filter != nil {
		in.Filter.ServerReplaced()
	}
	in.apply(fleet.Message{Kind: fleet.All})
	in.Follower.Doubt()
	if e == recovery.Voided {
		in.Fleet.Tell(fleet.Message{Kind: fleet.All}) // members of an earlier version do not read the record
	}
	in.reportRecovery(e)
}
