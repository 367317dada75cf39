package corral

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/internal/filter"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	// maxFailedKeys is how many keys may fail before Warm or Refresh gives up.
	maxFailedKeys = 10_000
	// spreadBatch is how many keys the fleet is told of at once.
	spreadBatch = 1000
)

// Keys lists keys one at a time, so that there may be any number. An error ends the list.
type Keys[K comparable] func(context.Context) iter.Seq2[K, error]

// KeysOf returns a Keys that lists these.
func KeysOf[K comparable](keys ...K) Keys[K] {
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
	return l.sweep(ctx, keys, wantWarm)
}

// Refresh is Warm, but reloads every key. Readers get the old value until the new one is stored, so
// a hot key is never cold. It is no substitute for Invalidate after a write.
func (l *Loader[K, V]) Refresh(ctx context.Context, keys Keys[K]) error {
	return l.sweep(ctx, keys, wantReload)
}

// sweeping is the account of one Warm or Refresh.
type sweeping[K comparable] struct {
	mu       sync.Mutex
	progress Progress
	report   func(Progress)
	failed   KeyErrors[K]
	untold   []uint64 // keys that the fleet has yet to hear of
}

func (l *Loader[K, V]) sweep(ctx context.Context, keys Keys[K], want goal) error {
	if keys == nil {
		return l.wrap("warming", errors.New("the keys function is nil"))
	}
	if err := l.usable(ctx); err != nil {
		return err
	}
	s := &sweeping[K]{failed: KeyErrors[K]{}}
	s.report, _ = ctx.Value(progressKey{}).(func(Progress))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelChunks)

	size := l.chunkSize(want)
	chunk := make([]K, 0, size)
	launch := func() {
		keys := chunk
		chunk = make([]K, 0, size)
		group.Go(func() error {
			return tasks.Protect(func() error { return l.sweepChunk(groupCtx, s, keys, want) })
		})
	}
	listErr := tasks.Protect(func() error {
		for key, err := range keys(groupCtx) {
			if err != nil || groupCtx.Err() != nil {
				return err
			}
			if chunk = append(chunk, key); len(chunk) == size {
				launch()
			}
		}
		return nil
	})
	if len(chunk) > 0 {
		launch()
	}
	err := group.Wait()
	if err == nil {
		err = ctx.Err()
	}
	if err == nil && listErr != nil {
		err = l.wrap("listing the keys", listErr)
	}
	if spreadErr := l.spread(s.untold, want); err == nil {
		err = spreadErr
	}
	switch {
	case len(s.failed) == 0:
		return err
	case err == nil:
		return s.failed
	default:
		return errors.Join(err, s.failed)
	}
}

func (l *Loader[K, V]) sweepChunk(ctx context.Context, s *sweeping[K], keys []K, want goal) error {
	if err := l.usable(ctx); err != nil {
		return err
	}
	w := l.windows.Get().(*window[K, V])
	defer l.recycle(w)
	var done Progress
	failed := KeyErrors[K]{}
	tally := func(key K, err error) {
		if done.Done++; errors.Is(err, l.nulls.err) {
			done.Missing++
		} else if err != nil {
			failed[key] = err
			done.Failed++
		}
	}
	for _, key := range keys {
		var a answer[V]
		if l.check != nil && l.rejectKey(key, &a) {
			tally(key, a.err)
		} else {
			w.add(l, key, want)
		}
	}
	var news []uint64
	err := w.resolve(ctx, l, want, func(r *read[K, V]) {
		tally(r.key, r.err)
		if want == wantReload && (r.err == nil || errors.Is(r.err, l.nulls.err)) || r.err == nil && !l.inFilter(r.hash) {
			news = append(news, r.hash)
		}
	})
	if err != nil {
		return err
	}
	if news, err = s.add(done, failed, news); err != nil {
		return l.wrap("warming", err)
	}
	return l.spread(news, want)
}

func (l *Loader[K, V]) inFilter(hash uint64) bool {
	now := mono.Now()
	return l.filter != nil && l.filter.Ready(now) && !l.filter.Rejects(hash, nil, now)
}

// add enters one chunk in the account, and returns keys for the fleet when there are enough.
func (s *sweeping[K]) add(done Progress, failed KeyErrors[K], news []uint64) (tell []uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress = Progress{s.progress.Done + done.Done, s.progress.Missing + done.Missing, s.progress.Failed + done.Failed}
	for key, err := range failed {
		s.failed[key] = err
	}
	if s.untold = append(s.untold, news...); s.report != nil {
		s.report(s.progress)
	}
	if len(s.failed) >= maxFailedKeys {
		return nil, fmt.Errorf("gave up after %d keys, of which %d failed", s.progress.Done, s.progress.Failed)
	}
	if len(s.untold) >= spreadBatch {
		tell, s.untold = s.untold, nil
	}
	return tell, nil
}

// spread adds keys to every Bloom filter and, after a reload, drops them from every local tier.
func (l *Loader[K, V]) spread(hashes []uint64, want goal) error {
	if len(hashes) == 0 {
		return nil
	}
	kind := fleet.Found
	if want == wantReload {
		kind = fleet.Reloaded
	}
	if err := filter.Spread(l.ctx, l.store, l.fleet, kind, hashes); err != nil {
		return l.wrap("telling the fleet", err)
	}
	return nil
}
