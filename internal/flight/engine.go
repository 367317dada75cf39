// Package flight is what happens after a miss. A flight is this process's attempt to get one key, on
// behalf of every caller who may share it. Callers enter through fetch.go, and flight.go has the states.
//
// The package does not know the types of keys and values: it holds them as any, for its Source.
package flight

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/depend"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/store"
)

// Source is the typed side of a Loader. All but Keep and Drop run the user's code.
type Source interface {
	// Load calls the load function for the row's key, and sets its Value.
	Load(ctx context.Context, row *Row) error
	// LoadBatch calls the batch function, and sets the Value or Unsure of each row.
	LoadBatch(ctx context.Context, rows []Row) error
	// Encode readies a loaded row for its callers and for Redis.
	Encode(row *Row) error
	// Decode reads a record at the Unix millisecond now, and reports whether it was sound.
	Decode(key any, record *entry.Record, now int64) (value any, _ Deadlines, ok bool)
	// Keep puts a value in the local tier, if there is one.
	Keep(key, value any, _ Validity)
	// Drop takes a key out of the local tier.
	Drop(key any)
}

// Row is what the database said of one key.
type Row struct {
	// Value is nil if there is no such row.
	Key, Value any
	// Unsure marks a key that a batch left out in a way that does not prove it absent.
	Unsure bool

	// HoldUntil is the Unix millisecond until which the load may have read an old row, as from a replica.
	HoldUntil int64
	// FromStale says that it was built from another Loader's stale answer.
	FromStale bool

	// Encode sets the rest, but for Record.LoadedAt. Record and Deadlines count only if the row is Cacheable.
	Record                entry.Record
	Deadlines             Deadlines
	Cacheable, Uncopyable bool
}

// Deadlines is the life of a record as this Loader sees it, in Unix milliseconds.
type Deadlines struct {
	Loaded   int64
	Refresh  int64 // from here a read starts a refresh
	Expires  int64 // from here it is stale
	Ends     int64 // from here it is not served
	Fallback int64 // until here it stands in for a load that fails
}

// Validity says how long a copy in the local tier may be served.
type Validity struct {
	Deadlines
	// Mark is from before the value was fetched.
	Mark fence.Mark
	// Dependencies is nil if it has none.
	Dependencies *depend.Set
}

// Config is a Loader's options, as far as they concern a miss.
type Config struct {
	// BatchSize is zero without a batch function.
	BatchSize, MaxLoads                      int
	LoadTimeout, MaxWait, FirstPoll, NullTTL time.Duration
	Patience, OutageTTL                      time.Duration

	// Carry is the function given to WithLoadContext, or nil.
	Carry     func(load, caller context.Context) context.Context
	Observers []Observer
	// Guards follow the breaker.
	Guards []admit.Guard
}

// Engine runs one Loader's flights.
type Engine struct {
	config   Config
	source   Source
	instance *instance.Instance
	meter    *meter.Meter
	store    *store.Store
	guards   *admit.Chain

	flights   table
	looks     looks
	merger    merger
	refreshes refreshQueue
	failing   failingKeys
	good      goodKey
	nulls     *store.NullBudget

	earlyFills atomic.Int32 // those on their way whose callers have been answered

	// ticks orders reads and loads in this process: a load is new enough for a read if it drew a
	// tick after the read began.
	ticks atomic.Uint64
}

// New returns an engine whose background work runs until the instance closes.
func New(config Config, source Source, in *instance.Instance) *Engine {
	e := &Engine{
		config: config, source: source, instance: in, meter: in.Meter, store: in.Store,
		failing: failingKeys{fence: in.Fence}, nulls: in.Store.NewNullBudget(config.NullTTL),
		refreshes: refreshQueue{known: map[uint64]struct{}{}, arrived: make(chan struct{}, 1)},
	}
	check := func(parent *admit.Scope) admit.Health { return e.checkDatabase(parent, false) }
	e.guards = admit.NewChain(in.Meter, check, config.Guards)
	in.Tasks.Go(e.renewLeases)
	in.Tasks.Go(e.runRefreshes)
	return e
}

// Guards returns what stands before the database.
func (e *Engine) Guards() *admit.Chain { return e.guards }

// Wake tells the flights of these keys, or with none all flights, to look at Redis again.
func (e *Engine) Wake(hashes []uint64) { e.flights.wake(hashes) }
