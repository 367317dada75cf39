package instance

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/purge"
	"github.com/corral/corral/internal/store"
)

// BeforeLookup readies v for a read of Redis, and returns the mark for what that read brings.
func (in *Instance) BeforeLookup(hash uint64, v *store.View) fence.Mark {
	// The mark comes first: an invalidation that is queued after the next line then voids it.
	mark := in.Fence.Mark(hash, hashTags(v.Tags))
	v.PendingInvalidation, _ = in.Purger.PendingInvalidation(v.Key, v.Tags)
	return mark
}

// FilterRejects reports that the Bloom filter is sure that the key has no row. nested says that a
// load function is asking.
func (in *Instance) FilterRejects(key []byte, hash uint64, tags []string, nested bool) bool {
	// A pending key may be missing from a filter built since. This is asked first, because a key
	// stops being pending only after the filter has heard of it.
	if in.Purger.Pending() > 0 {
		if _, pending := in.Purger.PendingInvalidation(string(key), tags); pending {
			return false
		}
	}
	// A load takes the log up to its start for past, but the filter hears of a write a moment later.
	if nested && !in.Follower.NoNewsOf(in.Filter.LogID(), append(hashTags(tags), hash)) {
		return false
	}
	return in.Filter.Rejects(hash, hashTags(tags), mono.Now())
}

func hashTags(tags []string) (hashes []uint64) {
	for _, tag := range tags {
		hashes = append(hashes, keyspace.TagHash(tag))
	}
	return hashes
}

// Invalidate delivers Keys (Redis keys), Tags, or All (one empty text). It keeps the texts. Nothing that
// is loaded within hold stays cached beyond it.
func (in *Instance) Invalidate(ctx context.Context, kind fleet.Kind, texts []string, hold time.Duration) error {
	in.Tasks.Enter() // before the check, so that Close finds whatever this call leaves pending
	defer in.Tasks.Leave()
	if in.Closed() {
		return ErrClosed
	}
	in.Meter.Count(meter.Invalidation, len(texts))
	err := in.Purger.Invalidate(ctx, kind, texts, hold)
	if err == nil {
		return nil
	}
	if errors.Is(err, purge.ErrPending) {
		in.Meter.Emit(meter.Event{Kind: meter.Pending, Count: 1, Err: err})
	}
	return in.Meter.Wrap("invalidating", err)
}

// Announce tells the fleet of keys that a Warm or a Refresh has loaded. kind is Found, Reloaded, or Keys for
// reloaded keys whose rows have changed.
func (in *Instance) Announce(kind fleet.Kind, hashes []uint64) error {
	if len(hashes) == 0 {
		return nil
	}
	if err := in.Purger.Announce(in.Context, fleet.Message{Kind: kind, Hashes: hashes}); err != nil {
		return in.Meter.Wrap("telling the fleet", err)
	}
	return nil
}
