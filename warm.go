package corral

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	// maxFailedKeys is how many keys may fail before Warm or Refresh gives up.
	maxFailedKeys = 10_000
	// announceBatch is how many keys the fleet is told of at once.
	announceBatch = 1000
)

// Keys lists keys one at a time, so that there may be any number. An error ends the list.
type Keys[K comparable] func(context.Context) iter.Seq2[K, error]

// KeysOf returns a Keys that lists copies of these.
func KeysOf[K comparable](keys ...K) Keys[K] {
	cloner := keytext.NewCloner[K]()
	keys = slices.Clone(keys)
	for i := range keys {
		keys[i] = cloner.Clone(keys[i])
	}
	return func(context.Context) iter.Seq2[K, error] {
		return func(yield func(K, error) bool) {
			for _, key := range keys {
				if !yield(key, nil) {
					return
				}
			}
		}
	}
}

// Progress says how far a Warm or a Refresh has come.
type Progress struct {
	// Done counts the keys dealt with, of which Missing have no row and Failed gave an error.
	Done, Missing, Failed int
}

type progressKey struct{}

// ReportProgress returns a context on which Warm and Refresh call report after each group of keys,
// one call at a time.
func ReportProgress(ctx context.Context, report func(Progress)) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

// Warm loads into Redis those of keys that are absent or due, using at most half of the load cap.
// Instances that warm the same keys share the work. Keys pass the Bloom filter, and are added to it
// if they exist.
//
// It goes on past keys that fail, up to 10,000, and returns them in a KeyErrors[K]. It stops when ctx ends.
func (l *Loader[K, V]) Warm(ctx context.Context, keys Keys[K]) error {
	return newWarmer(l.instance, l.misses, l.keys, flight.Warm).run(ctx, keys)
}

// Refresh is Warm, but reloads every key. Readers get the old value until the new one is stored, so
// a hot key is never cold. It is no substitute for Invalidate after a write.
func (l *Loader[K, V]) Refresh(ctx context.Context, keys Keys[K]) error {
	return newWarmer(l.instance, l.misses, l.keys, flight.Refresh).run(ctx, keys)
}

// news is keys that the fleet has yet to hear of. Values that were built from the changed ones are invalidated.
type news struct{ changed, unchanged []uint64 }

// warmer is one Warm or Refresh.
type warmer[K comparable] struct {
	instance *instance.Instance
	misses   *flight.Engine
	keys     *keyEncoder[K]
	policy   flight.Policy

	mu          sync.Mutex
	progress    Progress
	report      func(Progress)
	failed      KeyErrors[K]
	unannounced news
}

func newWarmer[K comparable](in *instance.Instance, misses *flight.Engine, keys *keyEncoder[K], policy flight.Policy) *warmer[K] {
	return &warmer[K]{instance: in, misses: misses, keys: keys, policy: policy, failed: KeyErrors[K]{}}
}

func (w *warmer[K]) run(ctx context.Context, keys Keys[K]) error {
	m := w.instance.Meter
	if keys == nil {
		return m.Wrap("warming", errors.New("the keys function is nil"))
	}
	if err := w.instance.Usable(ctx); err != nil {
		return err
	}
	w.report, _ = ctx.Value(progressKey{}).(func(Progress))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(flight.ParallelChunks)
	listErr := w.eachChunk(groupCtx, keys, func(chunk []K) {
		group.Go(func() error { return tasks.Protect(func() error { return w.loadChunk(groupCtx, chunk) }) })
	})
	if listErr != nil {
		listErr = m.Wrap("listing the keys", listErr)
	}
	loadErr := group.Wait()
	err := cmp.Or(loadErr, ctx.Err(), listErr, w.announce(w.unannounced))
	switch {
	case len(w.failed) == 0:
		return err
	case err == nil:
		return w.failed
	default:
		return errors.Join(err, w.failed)
	}
}

// eachChunk passes on all the keys that are listed, even if the list ends in an error.
func (w *warmer[K]) eachChunk(ctx context.Context, keys Keys[K], take func([]K)) error {
	size := w.misses.ChunkSize(w.policy)
	chunk := make([]K, 0, size)
	err := tasks.Protect(func() error {
		for key, err := range keys(ctx) {
			if err != nil || ctx.Err() != nil {
				return err
			}
			chunk = append(chunk, w.keys.cloner.Clone(key)) // the list may reuse its buffer
			if len(chunk) == size {
				take(chunk)
				chunk = make([]K, 0, size)
			}
		}
		return nil
	})
	if len(chunk) > 0 {
		take(chunk)
	}
	return err
}

func (w *warmer[K]) loadChunk(ctx context.Context, keys []K) error {
	if err := w.instance.Usable(ctx); err != nil {
		return err
	}
	scratch := newRead()
	defer scratch.release()
	var reads []*flight.Read
	failed := KeyErrors[K]{}
	done := Progress{Done: len(keys)}
	for _, key := range keys {
		valid, err := w.keys.passesCheck(key)
		if valid {
			err = w.keys.describe(key, scratch)
		}
		switch {
		case err != nil:
			failed[key] = err
			done.Failed++
		case !valid:
			done.Missing++
		default:
			reads = append(reads, w.keys.backgroundRead(key, scratch))
		}
	}
	if err := w.misses.Ensure(ctx, reads, w.policy); err != nil {
		return err
	}
	var found news
	for _, r := range reads {
		exists := r.Result.Value != nil
		if err := cmp.Or(r.Result.Err, r.Result.Unstored); err != nil {
			failed[r.Key.(K)] = err
			done.Failed++
			continue
		}
		if !exists {
			done.Missing++
		}
		switch {
		case w.policy.Reload && !r.Result.Unchanged:
			found.changed = append(found.changed, r.Hash)
		case w.policy.Reload || exists && !w.inFilter(r.Hash):
			found.unchanged = append(found.unchanged, r.Hash)
		}
	}
	due, err := w.count(done, failed, found)
	if err != nil {
		return w.instance.Meter.Wrap("warming", err)
	}
	return w.announce(due)
}

func (w *warmer[K]) inFilter(hash uint64) bool {
	filter, now := w.instance.Filter, mono.Now()
	return filter != nil && filter.Ready(now) && !filter.Rejects(hash, nil, now)
}

// count adds up one chunk, and returns keys to announce when there are enough.
func (w *warmer[K]) count(done Progress, failed KeyErrors[K], found news) (due news, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p := &w.progress
	p.Done, p.Missing, p.Failed = p.Done+done.Done, p.Missing+done.Missing, p.Failed+done.Failed
	maps.Copy(w.failed, failed)
	all := &w.unannounced
	all.changed, all.unchanged = append(all.changed, found.changed...), append(all.unchanged, found.unchanged...)
	if w.report != nil {
		w.report(*p)
	}
	if len(w.failed) >= maxFailedKeys {
		return news{}, fmt.Errorf("gave up after %d keys, of which %d failed", p.Done, p.Failed)
	}
	if len(all.changed)+len(all.unchanged) >= announceBatch {
		due, *all = *all, news{}
	}
	return due, nil
}

// announce adds keys to every Bloom filter and, after a reload, drops them from every local tier.
func (w *warmer[K]) announce(n news) error {
	kind := fleet.Found
	if w.policy.Reload {
		kind = fleet.Reloaded
	}
	return cmp.Or(w.instance.Announce(fleet.Keys, n.changed), w.instance.Announce(kind, n.unchanged))
}
