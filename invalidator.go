package corral

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// Invalidator is for a process that writes rows and does not read them, such as an admin tool or a
// change-data consumer. Its methods are those of a Loader with the same name.
type Invalidator[K comparable] struct {
	instance *instance
	keyer    keyer[K]
}

// NewInvalidator returns an Invalidator for the Loaders called name. Of the options it uses
// WithKeyFunc (as WithKeyFunc[any]), WithRedisTimeout, WithReplicaLag, WithLogger and WithObserver.
// If the Loaders spell their keys differently, its Invalidate says so in an error.
func NewInvalidator[K comparable](rdb redis.UniversalClient, name string, options ...Option[K, any]) (*Invalidator[K], error) {
	v := &Invalidator[K]{}
	if err := v.build(rdb, name, options); err != nil {
		return nil, fmt.Errorf("corral: NewInvalidator %q: %w", name, err)
	}
	v.instance.start()
	v.instance.attachObservers(v.Stats)
	return v, nil
}

func (v *Invalidator[K]) build(rdb redis.UniversalClient, name string, options []Option[K, any]) error {
	c, err := configure(options)
	if err != nil {
		return err
	}
	if err = v.keyer.initKeys(c); err != nil || c.problems != nil {
		return errors.Join(err, errors.Join(c.problems...))
	}
	c.local = localConfig{}
	v.instance, err = newInstance(rdb, name, c, role{spelling: v.keyer.encoder.Signature(), wake: func([]uint64) {}})
	if err == nil {
		v.keyer.prefix = v.instance.store.Space.Entries
	}
	return err
}

// Invalidate is [Loader.Invalidate].
func (v *Invalidator[K]) Invalidate(ctx context.Context, keys ...K) error {
	return invalidateKeys(ctx, v.instance, &v.keyer, keys)
}

// InvalidateTags is [Loader.InvalidateTags].
func (v *Invalidator[K]) InvalidateTags(ctx context.Context, tags ...string) error {
	return v.instance.invalidateTags(ctx, tags)
}

// Clear is [Loader.Clear].
func (v *Invalidator[K]) Clear(ctx context.Context) error { return v.instance.clear(ctx) }

// Stats is [Loader.Stats]. Only the figures about invalidations and Redis move.
func (v *Invalidator[K]) Stats() Stats { return v.instance.stats() }

// Close is [Loader.Close].
func (v *Invalidator[K]) Close() error { return v.instance.close() }
