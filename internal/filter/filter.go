// Package filter is a Bloom filter that a fleet shares: a snapshot in Redis, made by one instance's
// scan, and a log of the keys written since before that scan began. Members also hear of each write
// as it happens. Whenever one cannot be sure that it has heard of all, it lets every key through.
package filter

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/changelog"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

// MaxCapacity is the most keys that a filter is sized for.
const MaxCapacity = 500_000_000

const (
	syncInterval = 500 * time.Millisecond
	buildLease   = 5 * time.Second
)

// Config describes one instance's filter.
type Config struct {
	Capacity       uint64
	FalsePositives float64
	RebuildEvery   time.Duration
	// ProbeEvery is the least time between two rejected keys that are looked for; zero for none.
	ProbeEvery time.Duration
	// Scan passes the hash of every key in the database to add.
	Scan func(ctx context.Context, add func(hash uint64)) error
	// Announce logs a message, and brings it to every instance.
	Announce func(context.Context, fleet.Message) error
	// Own is this instance's key spelling and replica lag.
	Own fleet.Profile
	// Recovering reports that the log in Redis may lack keys, after a failover.
	Recovering func() bool
	// Built is told of each scan that this instance has made, Opened of a filter that is given up,
	// as after a Clear, and Trouble of all that goes wrong.
	Opened  func(cause error)
	Built   func(keys uint64, took time.Duration)
	Trouble func(what string, cause error)
}

// Shared is one instance's copy of the fleet's filter.
type Shared struct {
	Config
	ctx    context.Context
	store  *store.Store
	fleet  *fleet.Fleet
	tasks  *tasks.Group
	wakeUp chan struct{}

	// epoch counts the moments at which a write may have gone unheard.
	epoch   atomic.Uint64
	current atomic.Pointer[bits]
	// next is being built or fetched. It hears of writes too, so it takes over without a gap.
	next atomic.Pointer[bits]
	// serverReplaced says that positions in the log may have changed their meaning.
	serverReplaced atomic.Bool
	probes

	// The rest belongs to Run.
	build     *build
	unusable  uint64        // the id of a snapshot that could not be used, or is older than this instance's scan
	rebuildAt time.Duration // on the mono clock
	nextScan  time.Duration
	failures  int
}

// New returns a filter that lets every key through until Run has built or fetched it. Its scans
// run in group and end with ctx.
func New(ctx context.Context, config Config, entries *store.Store, f *fleet.Fleet, group *tasks.Group) *Shared {
	s := &Shared{Config: config, ctx: ctx, fleet: f, tasks: group, wakeUp: make(chan struct{}, 1)}
	s.store = store.New(store.Config{
		Link: entries.Link, Space: entries.Space, Shape: config.Own.KeyEncoding, Lease: buildLease, LoadTime: scanLimit,
	})
	s.epoch.Store(1)
	return s
}

// life is how long a snapshot stays in Redis.
func (s *Shared) life() time.Duration { return 2*s.RebuildEvery + time.Minute }

func (s *Shared) usable(now time.Duration) *bits {
	// Trust comes first: a renewal that reveals a gap moves the epoch before it extends the trust.
	if !s.fleet.Trusted(now) {
		return nil
	}
	if b := s.current.Load(); b != nil && b.epoch.Load() == s.epoch.Load() {
		return b
	}
	return nil
}

// Ready reports whether the filter is in force. now is on the mono clock.
func (s *Shared) Ready(now time.Duration) bool { return s.usable(now) != nil }

// Rejects reports that the key is certainly not one that the fleet knows of. An invalidated tag may
// stand for new rows, so it is added like a key, and lets its keys through until the next build.
func (s *Shared) Rejects(hash uint64, tags []uint64, now time.Duration) bool {
	b := s.usable(now)
	// A filter that has just been replaced may lack a key that only its successor heard of.
	return b != nil && !b.has(hash) && !slices.ContainsFunc(tags, b.has) && s.current.Load() == b
}

// LogID returns the id of the change log that the filter in force follows, or zero.
func (s *Shared) LogID() uint64 {
	if b := s.current.Load(); b != nil {
		return b.logID
	}
	return 0
}

// Apply takes a message from the fleet.
func (s *Shared) Apply(m fleet.Message) {
	switch m.Kind {
	case fleet.Keys, fleet.Tags, fleet.Found, fleet.Reloaded:
		// next comes first: it may become current in between.
		for _, b := range [...]*bits{s.next.Load(), s.current.Load()} {
			if b != nil {
				b.add(m.Hashes)
			}
		}
		if m.Kind == fleet.Keys {
			s.noteAnnounced(m.Hashes)
		}
	case fleet.All:
		s.epoch.Add(1)
		tasks.Signal(s.wakeUp)
	case fleet.Filter:
		tasks.Signal(s.wakeUp)
	}
}

// ServerReplaced makes the instance take the filter from Redis again.
func (s *Shared) ServerReplaced() {
	s.serverReplaced.Store(true)
	s.Apply(fleet.Message{Kind: fleet.All})
}

// Run keeps the filter current until the context ends.
func (s *Shared) Run() {
	for {
		pause := syncInterval
		s.dropIfServerReplaced()
		if s.fleet.Trusted(mono.Now()) && !s.Recovering() {
			s.sync()
		} else {
			pause /= 10
		}
		if s.build != nil {
			s.renew()
		}
		if !tasks.Sleep(s.ctx, pause, s.wakeUp) {
			break
		}
	}
	if s.build != nil {
		s.endBuild()
	}
}

func (s *Shared) dropIfServerReplaced() {
	replaced := s.serverReplaced.Swap(false)
	if !replaced {
		return
	}
	s.current.Store(nil)
	s.unusable = 0
	if s.build != nil {
		s.endBuild()
	}
}

func (s *Shared) sync() {
	s.withdrawIfRowHidden()
	if b := s.current.Load(); b != nil {
		err := s.catchUp(b)
		if errors.Is(err, changelog.ErrLost) {
			s.current.Store(nil)
			s.Opened(err)
		} else if err != nil {
			return
		}
	}
	if s.build != nil {
		s.advanceBuild()
		return
	}

	view := &store.View{Key: s.store.Space.Home("bloom"), Contested: true}
	if err := s.store.Lookup(s.ctx, []*store.View{view}); err != nil || view.Err != nil {
		return
	}
	if m, ok := parseManifest(view.Record()); ok && m.id != s.unusable {
		if b := s.current.Load(); b == nil || b.id != m.id {
			err := s.adopt(&m, view.Record().LoadedAt)
			if errors.Is(err, changelog.ErrLost) || errors.Is(err, errSnapshotLost) {
				s.unusable = m.id
			} else if err != nil {
				return
			}
		}
	}
	b := s.current.Load()
	due := b == nil || b.overfull() || mono.Now() >= s.rebuildAt
	if due && view.Holder() == 0 && !view.BackingOff() && mono.Now() >= s.nextScan {
		s.startBuild(view)
	}
}

func (s *Shared) adopt(m *manifest, builtAt int64) error {
	b, err := s.download(m, builtAt)
	if err != nil {
		return err
	}
	s.next.Store(b)
	defer s.next.Store(nil)
	return s.promote(b)
}

// promote makes b, which is s.next, the filter in force.
func (s *Shared) promote(b *bits) error {
	if err := s.catchUp(b); err != nil {
		return err
	}
	// A date in the future, from a clock that was ahead, counts as now.
	s.rebuildAt = mono.Now() + s.RebuildEvery - max(0, time.Since(time.UnixMilli(b.builtAt)))
	replaced := s.current.Swap(b)
	if replaced == nil {
		s.nextProbe.Store(int64(mono.Now() + s.ProbeEvery))
	}
	return nil
}
