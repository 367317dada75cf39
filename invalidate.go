package corral

import (
	"context"
	"errors"

	"github.com/corral/corral/internal/fleet"
)

// Invalidate makes the fleet forget these keys. Call it after the commit of an insert, an update or
// a delete. Once it has returned nil, no read that starts later returns what was there before.
//
// An error that matches ErrPending means that the invalidation is queued in this process, and will
// be delivered when Redis answers. A ctx that was cancelled before the call does not stop it.
func (l *Loader[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	return invalidateKeys(ctx, l.instance, &l.keyer, keys)
}

// InvalidateTags is Invalidate for every key that has one of these tags; see WithTags. Its cost does
// not depend on the number of keys.
func (l *Loader[K, V]) InvalidateTags(ctx context.Context, tags ...string) error {
	return l.invalidateTags(ctx, tags)
}

// Clear is Invalidate for every key, in constant time. It also opens the Bloom filter until that is
// rebuilt, so it is the call to make after a bulk import.
func (l *Loader[K, V]) Clear(ctx context.Context) error {
	return l.clear(ctx)
}

// invalidateKeys delivers the keys that can be spelled even if others cannot.
func invalidateKeys[K comparable](ctx context.Context, in *instance, k *keyer[K], keys []K) error {
	texts := make([]string, 0, len(keys))
	var buf []byte
	var bad error
	for _, key := range keys {
		var err error
		if buf, _, err = k.spell(buf[:0], key); err != nil {
			bad = err
		} else {
			texts = append(texts, string(buf))
		}
	}
	return alongside(in.invalidate(ctx, fleet.Keys, texts), bad)
}

func (in *instance) invalidateTags(ctx context.Context, tags []string) error {
	texts := make([]string, 0, len(tags))
	var bad error
	for i, tag := range tags {
		if err := checkTags(tags[i : i+1]); err != nil {
			bad = in.wrap("InvalidateTags", err)
		} else {
			texts = append(texts, tag)
		}
	}
	return alongside(in.invalidate(ctx, fleet.Tags, texts), bad)
}

func (in *instance) clear(ctx context.Context) error {
	return in.invalidate(ctx, fleet.All, []string{""})
}

func (in *instance) invalidate(ctx context.Context, kind fleet.Kind, texts []string) error {
	in.tasks.Enter() // before the check, so that Close finds whatever this call leaves pending
	defer in.tasks.Leave()
	if in.closed.Load() {
		return ErrClosed
	}
	in.count(EventInvalidation, len(texts))
	err := in.purger.Invalidate(ctx, kind, texts)
	if err == nil {
		return nil
	}
	if errors.Is(err, ErrPending) {
		in.emit(Event{Kind: EventPending, Count: 1, Err: err})
	}
	return in.wrap("invalidating", err)
}

func alongside(err, other error) error {
	if other == nil {
		return err
	}
	return errors.Join(err, other)
}
