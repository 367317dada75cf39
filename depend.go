package corral

import (
	"context"

	"github.com/corral/corral/internal/depend"
	"github.com/corral/corral/internal/keyspace"
)

// Target is a *Loader[K, V] or an *Invalidator[K].
type Target[K comparable] interface {
	invalidator() *Invalidator[K]
}

func (l *Loader[K, V]) invalidator() *Invalidator[K]   { return l.writer } //nolint:unused // called through Target
func (v *Invalidator[K]) invalidator() *Invalidator[K] { return v }        //nolint:unused // called through Target

// DependsOn says, in a load function, that the value being loaded is built from these rows of target:
// invalidating one of them also invalidates the value. It is for rows that the function reads by itself,
// as in a JOIN; a read through a Loader is a dependency without it.
//
// It may be called after the rows were read. In a batch function it applies to all of the batch's keys.
// ctx must derive from the load's; with any other, DependsOn does nothing.
func DependsOn[K comparable](ctx context.Context, target Target[K], keys ...K) {
	if load := settingOf(ctx).load; load != nil {
		v := target.invalidator()
		load.HasRead(v.instance.Follower, v.hashesOf(keys))
	}
}

// willBeRead makes keys dependencies of the load that is about to read them.
func (v *Invalidator[K]) willBeRead(ctx context.Context, load *depend.Collector, keys []K) {
	load.WillRead(ctx, v.instance.Follower, v.hashesOf(keys))
}

// hashesOf returns the hashes of keys and of their tags. A bad key has none: it cannot be invalidated either.
func (v *Invalidator[K]) hashesOf(keys []K) (hashes []uint64) {
	r := newRead()
	defer r.release()
	for _, key := range keys {
		if err := v.keys.describe(key, r); err != nil {
			continue
		}
		hashes = append(hashes, r.read.Hash)
		for _, tag := range r.read.View.Tags {
			hashes = append(hashes, keyspace.TagHash(tag))
		}
	}
	return hashes
}

// passTo tells the load that asked for this answer, if any, what the answer was built from.
func (a *answer[V]) passTo(load *depend.Collector) {
	if load != nil {
		a.built.Stale = a.info.Stale
		load.Took(a.built)
	}
}
