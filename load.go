package corral

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/tasks"
	"github.com/corral/corral/internal/value"
)

const maxBatchSize = 10_000

// WithBatch gives the Loader a function that loads many keys in one query, and leaves missing rows
// out of its map. GetMany, Warm and Refresh use it, and single misses and due refreshes that coincide
// are merged into it. If a batch fails, it is split to find the key at fault.
func WithBatch[K comparable, V any](load func(context.Context, []K) (map[K]V, error)) Option[K, V] {
	return option("WithBatch", func(c *config) {
		c.require(load != nil, "the function is nil")
		c.batch = load
	})
}

// WithBatchSize sets the most keys that the batch function is given at once. The default is 100.
func WithBatchSize(keys int) Setting {
	return option("WithBatchSize", func(c *config) {
		c.require(keys > 0 && keys <= maxBatchSize, "%d is not from 1 to %d", keys, maxBatchSize)
		c.batchSize = keys
	})
}

// WithLoadTimeout bounds one call of the load or batch function, with its wait for the guards. The
// default is 10 s. Its callers get an error at that time, even if the function ignores its context.
func WithLoadTimeout(d time.Duration) Setting {
	return option("WithLoadTimeout", func(c *config) { c.loadTimeout = c.duration(d, positive) })
}

// WithLoadContext carries chosen values, such as a trace or a logger, from a caller's context to the
// load that the caller starts: carry returns load with those values added. A load has none otherwise,
// since a transaction or a tenant among them would put the wrong rows in the cache for everyone.
// carry is called before the read returns, and caller has the read's values only until then. Background
// loads, and those merged from several callers, get none.
func WithLoadContext(carry func(load, caller context.Context) context.Context) Setting {
	return option("WithLoadContext", func(c *config) {
		c.require(carry != nil, "the function is nil")
		c.loadContext = carry
	})
}

// source is the typed side of a load: the user's functions, and how their values are stored. It
// implements flight.Source, in which a key is a K and a value is a *sharedValue[V].
type source[K comparable, V any] struct {
	load       func(context.Context, K) (V, error)
	batch      func(context.Context, []K) (map[K]V, error)
	batchSize  int
	lifetimeOf func(K, V) Lifetime

	lifetimes *lifetimes
	codec     *codec[V]
	notFound  *notFoundError
	local     *localTier[K]
	meter     *meter.Meter
}

func newSource[K comparable, V any](c *config, load func(context.Context, K) (V, error)) (*source[K, V], error) {
	c.require(load != nil, "the load function is nil")
	codec, err := newCodec[V](c)
	return &source[K, V]{
		load: load, batch: typed[func(context.Context, []K) (map[K]V, error)](c, c.batch), batchSize: c.batchSize,
		lifetimeOf: typed[func(K, V) Lifetime](c, c.lifetime),
		lifetimes:  newLifetimes(c), codec: codec, notFound: newNotFoundError(c), meter: c.meter,
	}, err
}

func (s *source[K, V]) Load(ctx context.Context, row *flight.Row) error {
	value, err := s.load(ctx, row.Key.(K))
	switch {
	case err == nil:
		s.setValue(row, value)
	case !s.notFound.means(err):
		return err
	}
	return nil
}

func (s *source[K, V]) LoadBatch(ctx context.Context, rows []flight.Row) error {
	keys := make([]K, len(rows))
	for i := range rows {
		keys[i] = rows[i].Key.(K)
	}
	values, err := s.batch(ctx, keys) // it may sort or otherwise change keys
	if err != nil && !s.notFound.means(err) {
		return err
	}
	matched := 0
	for i := range rows {
		if value, ok := values[rows[i].Key.(K)]; ok && err == nil {
			s.setValue(&rows[i], value)
			matched++
		}
	}
	// "Not found" does not say which key. And a row under a key that was not asked for may be one that
	// was: MySQL finds "ABC" for "abc".
	if err != nil || matched != len(values) {
		for i := range rows {
			rows[i].Unsure = rows[i].Value == nil
		}
	}
	return nil
}

// setValue takes a nil pointer for a missing row.
func (s *source[K, V]) setValue(row *flight.Row, value V) {
	shared := &sharedValue[V]{value: value}
	if !s.codec.isNilPointer(&shared.value) {
		row.Value = shared
	}
}

func (s *source[K, V]) Encode(row *flight.Row) error {
	shared, found := row.Value.(*sharedValue[V])
	if !found {
		s.lifetimes.assignNull(row)
		return nil
	}
	var life Lifetime
	if s.lifetimeOf != nil {
		life = s.lifetimeOf(row.Key.(K), shared.value)
	}
	payload, err := s.codec.encode(shared, s.local != nil)
	if _, crashed := errors.AsType[*tasks.PanicError](err); crashed {
		return err
	}
	switch {
	case err != nil:
		row.Uncopyable = !s.codec.shareable
		s.meter.Warn(meter.Uncached, "a value is not cached: it could not be encoded", err)
	case len(payload) > maxValueSize:
		s.meter.Warn(meter.Uncached, "a value is not cached: it is too large",
			fmt.Errorf("%d bytes; the limit is %d", len(payload), maxValueSize))
	default:
		pack(&row.Record, payload)
		s.lifetimes.assign(row, life)
	}
	return nil
}

// decode reads a record, which may be nil, at a Unix millisecond. It reports whether the record is of use.
func (s *source[K, V]) decode(key K, record *entry.Record, now int64, into *sharedValue[V]) (flight.Deadlines, bool) {
	if record == nil {
		return flight.Deadlines{}, false
	}
	if record.Null {
		return s.lifetimes.deadlines(record, Lifetime{}, now), true
	}
	if err := s.codec.decodeRecord(record, into); err != nil {
		if !errors.Is(err, value.ErrUnknownType) { // that is a miss, and the load will teach the type
			s.meter.DamagedEntry(err)
		}
		return flight.Deadlines{}, false
	}
	if s.lifetimeOf == nil {
		return s.lifetimes.deadlines(record, Lifetime{}, now), true
	}
	value := into.value
	life, err := presentLifetime(func() Lifetime { return s.lifetimeOf(key, value) }, record, now)
	return s.lifetimes.deadlines(record, life, now), err == nil // the load will report a panic
}

func (s *source[K, V]) Decode(key any, record *entry.Record, now int64) (any, flight.Deadlines, bool) {
	shared := new(sharedValue[V])
	deadlines, ok := s.decode(key.(K), record, now, shared)
	if record.Null {
		return nil, deadlines, ok
	}
	return shared, deadlines, ok
}

// keep puts a value, or nil for a missing row, in the local tier, and reports whether it did. Nobody
// may change the value afterwards.
func (s *source[K, V]) keep(key K, found *sharedValue[V], validity *flight.Validity) bool {
	if found == nil {
		return s.local.put(key, new(localEntry[K]), validity)
	}
	// One allocation, so that a hit finds the value beside its entry.
	both := &struct {
		entry  localEntry[K]
		shared sharedValue[V]
	}{shared: *found}
	both.entry.value, both.entry.bytes = &both.shared, s.codec.size(&both.shared)
	return s.local.put(key, &both.entry, validity)
}

func (s *source[K, V]) Keep(key, value any, validity flight.Validity) {
	if s.local != nil {
		found, _ := value.(*sharedValue[V])
		s.keep(key.(K), found, &validity)
	}
}

func (s *source[K, V]) Drop(key any) {
	if s.local != nil {
		s.local.drop(key.(K))
	}
}
