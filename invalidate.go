package corral

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/meter"
)

// Invalidate makes the fleet forget these keys. Call it after the commit of an insert, an update or
// a delete. Once it has returned nil, no read that starts later returns what was there before.
//
// An error that matches ErrPending means that the invalidation is queued in this process, and will
// be delivered when Redis answers. A ctx that was cancelled before the call does not stop it.
// Within a [Transaction], the invalidation waits for its end.
func (l *Loader[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	return l.writer.Invalidate(ctx, keys...)
}

// InvalidateTags is Invalidate for every key that has one of these tags; see WithTags. Its cost does
// not depend on the number of keys.
func (l *Loader[K, V]) InvalidateTags(ctx context.Context, tags ...string) error {
	return l.writer.InvalidateTags(ctx, tags...)
}

// Clear is Invalidate for every key, in constant time. It also opens the Bloom filter until that is
// rebuilt, so it is the call to make after a bulk import.
func (l *Loader[K, V]) Clear(ctx context.Context) error {
	return l.writer.Clear(ctx)
}

// Invalidator is for a process that writes rows and does not read them, such as an admin tool or a
// change-data consumer. Its methods are those of a Loader with the same name.
type Invalidator[K comparable] struct {
	instance  *instance.Instance
	keys      *keyEncoder[K]
	observers []Observer
	detach    func()
}

var invalidatorOptions = []string{"WithPrefix", "WithKeyFunc", "WithTags", "WithRedisTimeout", "WithReplicaLag", "WithLogger", "WithObserver"}

// NewInvalidator returns an Invalidator for the Loaders called name. Of the options it uses WithPrefix,
// WithKeyFunc (as WithKeyFunc[any]), WithTags (for DependsOn),
// WithRedisTimeout, WithReplicaLag, WithLogger and WithObserver.
// It takes the others, so that it can share Settings with a Loader, and logs that they have no effect.
// If the Loaders give their keys other texts, its Invalidate says so in an error.
func NewInvalidator[K comparable](rdb redis.UniversalClient, name string, options ...Option[K, any]) (*Invalidator[K], error) {
	c, err := configure(name, options)
	if err != nil {
		return nil, meter.Wrap(name, "NewInvalidator", err)
	}
	keys, err := newKeyEncoder[K](c)
	if err := errors.Join(err, errors.Join(c.problems...)); err != nil {
		return nil, meter.Wrap(name, "NewInvalidator", err)
	}
	v, err := newInvalidator(rdb, c, keys, c.instanceConfig())
	if err != nil {
		return nil, meter.Wrap(name, "NewInvalidator", err)
	}
	unused := slices.DeleteFunc(c.given, func(name string) bool { return slices.Contains(invalidatorOptions, name) })
	if len(unused) > 0 {
		c.meter.Log(slog.LevelWarn, "some options have no effect on an Invalidator", "options", unused)
	}
	v.start(func([]uint64) {}, v.Stats)
	return v, nil
}

func newInvalidator[K comparable](rdb redis.UniversalClient, c *config, keys *keyEncoder[K], joining instance.Config) (*Invalidator[K], error) {
	joining.KeyEncoding = keys.text.Signature()
	in, err := instance.New(rdb, joining)
	return &Invalidator[K]{instance: in, keys: keys, observers: c.observers}, err
}

func (v *Invalidator[K]) start(wake func(hashes []uint64), stats func() Stats) {
	v.instance.Start(wake)
	v.detach = sync.OnceFunc(attach(v.observers, v.instance.Meter, stats))
}

// Invalidate is [Loader.Invalidate].
func (v *Invalidator[K]) Invalidate(ctx context.Context, keys ...K) error {
	texts := make([]string, 0, len(keys))
	var buf []byte
	var bad error // the other keys are delivered all the same
	for _, key := range keys {
		encoded, _, err := v.keys.encode(buf, key)
		if err != nil {
			bad = err
		} else {
			texts = append(texts, string(encoded))
		}
		buf = encoded
	}
	return alongside(invalidate(ctx, v.instance, fleet.Keys, texts), bad)
}

// InvalidateTags is [Loader.InvalidateTags].
func (v *Invalidator[K]) InvalidateTags(ctx context.Context, tags ...string) error {
	texts := make([]string, 0, len(tags))
	var bad error
	for _, tag := range tags {
		if err := checkTags(tag); err != nil {
			bad = v.instance.Meter.Wrap("InvalidateTags", err)
		} else {
			texts = append(texts, strings.Clone(tag)) // it may be queued
		}
	}
	return alongside(invalidate(ctx, v.instance, fleet.Tags, texts), bad)
}

// Clear is [Loader.Clear].
func (v *Invalidator[K]) Clear(ctx context.Context) error {
	return invalidate(ctx, v.instance, fleet.All, []string{""})
}

// Stats is [Loader.Stats]. Only the figures about invalidations and Redis move.
func (v *Invalidator[K]) Stats() Stats { return statsOf(v.instance) }

// Close is [Loader.Close].
func (v *Invalidator[K]) Close() error {
	defer v.detach()
	return v.instance.Close()
}
