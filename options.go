package corral

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/value"
)

// Option configures a Loader[K, V]. Options that mention K or V fit only such a Loader.
type Option[K comparable, V any] func(*config)

// Setting is an option that fits every Loader. It is an alias, and so assignable to any Option.
type Setting = func(*config)

// Settings bundles settings, for several Loaders to share. A later option overrides an earlier one.
func Settings(settings ...Setting) Setting {
	return func(c *config) {
		for _, setting := range settings {
			c.apply(setting)
		}
	}
}

// Forever is a maxStale for WithLogicalExpiry or WithStaleOnError that keeps entries in Redis with no TTL.
const Forever = time.Duration(math.MaxInt64)

// maxDuration keeps sums of durations from overflowing.
const maxDuration = 50 * 365 * 24 * time.Hour

type config struct {
	ttl, nullTTL        time.Duration
	jitter              float64
	earlyRefresh        float64
	maxStale            time.Duration
	staleOnError        time.Duration
	patience            time.Duration
	lease, maxWait      time.Duration
	firstPoll           time.Duration
	outageTTL           time.Duration
	replicaLag          time.Duration
	loadTimeout         time.Duration
	redisTimeout        time.Duration
	maxLoads, batchSize int
	prefix              string
	auditShare          float64
	auditDelay          time.Duration
	mutexOff            bool
	sharedValues        bool
	local               localConfig
	bloom               bloomConfig
	notFound            []error
	notFoundFuncs       []func(error) bool
	loadContext         func(load, caller context.Context) context.Context
	userGuards          []Guard
	userCodec           *value.Codec
	typeCodecs          []*value.Codec
	logger              *slog.Logger
	observers           []Observer

	// Functions of K and V, which a config cannot name. See typed.
	batch, lifetime, keyFunc, keyCheck, tags any

	given    []string // the names of the options
	current  string   // the one that is being applied
	problems []error

	// configure sets these from the name.
	space *keyspace.Space
	meter *meter.Meter
}

// unset marks a duration whose default depends on another option.
const unset = time.Duration(math.MinInt64)

func configure[K comparable, V any](name string, options []Option[K, V]) (*config, error) {
	c := &config{
		ttl: 10 * time.Minute, nullTTL: unset, jitter: 0.1, earlyRefresh: 0.2,
		lease: 3 * time.Second, maxWait: unset, firstPoll: flight.FirstPoll, auditDelay: uncertainHold,
		maxLoads: 64, batchSize: 100, loadTimeout: 10 * time.Second, redisTimeout: 200 * time.Millisecond,
		logger: slog.Default(),
	}
	for _, o := range options {
		c.apply(o)
	}
	if c.nullTTL == unset {
		c.nullTTL = min(time.Minute, c.ttl)
	}
	c.require(c.nullTTL <= c.ttl, "WithNullTTL: %v is above the TTL of %v", c.nullTTL, c.ttl)
	if c.mutexOff {
		c.maxWait = 0
	}
	if c.maxWait == unset {
		c.maxWait = c.loadTimeout
	}
	space, err := keyspace.New(c.prefix, name)
	if err := errors.Join(err, errors.Join(c.problems...)); err != nil {
		return nil, err
	}
	c.space, c.meter = space, newMeter(name, c)
	return c, nil
}

func (c *config) instanceConfig() instance.Config {
	return instance.Config{
		Space: c.space, Meter: c.meter,
		RedisTimeout: c.redisTimeout, Lease: c.lease, LoadTimeout: c.loadTimeout, ReplicaLag: c.replicaLag,
	}
}

func (c *config) flightConfig(in *instance.Instance) flight.Config {
	config := flight.Config{
		MaxLoads: c.maxLoads, LoadTimeout: c.loadTimeout, MaxWait: c.maxWait, FirstPoll: c.firstPoll, NullTTL: c.nullTTL,
		Patience: c.patience, OutageTTL: c.outageTTL, Carry: c.loadContext, Observers: loadObservers(c.observers),
		Guards: guardsOf(c, &in.UserCode),
	}
	if c.batch != nil {
		config.BatchSize = c.batchSize
	}
	return config
}

// option gives a setting its name, for errors and for the log.
func option(name string, set Setting) Setting {
	return func(c *config) {
		outer := c.current
		c.current, c.given = name+": ", append(c.given, name)
		set(c)
		c.current = outer
	}
}

func (c *config) apply(setting Setting) {
	c.require(setting != nil, "an option is nil")
	if setting != nil {
		setting(c)
	}
}

func (c *config) require(ok bool, format string, args ...any) {
	if !ok {
		c.problems = append(c.problems, fmt.Errorf(c.current+format, args...))
	}
}

// typed recovers a function stored by an Option[K, V]. The compiler has checked its type, unless
// the option was passed through Settings.
func typed[F any](c *config, stored any) F {
	fn, ok := stored.(F)
	c.require(ok || stored == nil, "an option holds a %T, but this Loader needs a %T", stored, fn)
	return fn
}

// span describes the durations that an option takes.
type span struct {
	least   time.Duration
	zero    bool
	forever bool
}

var (
	positive   = span{least: time.Millisecond}
	orZero     = span{least: time.Millisecond, zero: true}
	staleBound = span{least: time.Millisecond, zero: true, forever: true}
)

func (s span) check(d time.Duration) error {
	switch {
	case d == 0 && s.zero, d == Forever && s.forever:
		return nil
	case d == Forever:
		return errors.New("only a maxStale can be Forever")
	case d > 0 && d < s.least:
		return fmt.Errorf("%v is below %v (a bare number counts nanoseconds)", d, s.least)
	case d < s.least || d > maxDuration:
		return fmt.Errorf("%v is not between %v and 50 years", d, s.least)
	}
	return nil
}

func (c *config) duration(d time.Duration, s span) time.Duration {
	err := s.check(d)
	c.require(err == nil, "%v", err)
	return d
}

func (c *config) share(share float64) float64 {
	c.require(share >= 0 && share < 1, "%v is not from 0 to below 1 (a tenth is 0.1)", share)
	return share
}

// WithPrefix puts prefix before every Redis key and channel, for a Redis that is shared or that grants
// rights by prefix. Loaders and Invalidators share their entries only if they have the same prefix.
func WithPrefix(prefix string) Setting {
	return option("WithPrefix", func(c *config) { c.prefix = prefix })
}

// WithRedisTimeout sets how long Redis may stay silent before the node counts as down and reads go to
// the database. A transfer may take longer while its bytes keep arriving. The default is 200 ms. It
// applies whatever timeouts the client has.
func WithRedisTimeout(d time.Duration) Setting {
	return option("WithRedisTimeout", func(c *config) { c.redisTimeout = c.duration(d, positive) })
}

// WithReplicaLag is for load functions that read a replica which may be up to d behind. Nothing
// loaded within d after an invalidation then stays cached beyond that time. Allow in d for the
// difference between the instances' clocks. Writers learn d from the fleet's Loaders.
func WithReplicaLag(d time.Duration) Setting {
	return option("WithReplicaLag", func(c *config) { c.replicaLag = c.duration(d, orZero) })
}
