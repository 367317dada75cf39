package corral

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// parallelChunks is how many parts of one large call go to the database at once.
const parallelChunks = 4

var errCycle = errors.New("the load function asked for the key that it is loading")

// chunkSize is how many keys of one call take their leases and load together.
func (l *Loader[K, V]) chunkSize(want goal) int {
	switch {
	case l.batch != nil:
		return l.batchSize
	case want.background():
		return max(1, min(l.maxLoads/(2*parallelChunks), 16))
	default:
		return max(1, min(l.maxLoads/parallelChunks, 16))
	}
}

// fetch answers reads that Redis could not. It returns those that must start again.
func (l *Loader[K, V]) fetch(ctx context.Context, reads []*read[K, V], want goal) (again []*read[K, V], err error) {
	size := l.chunkSize(want)
	if len(reads) <= size {
		return l.fetchChunk(ctx, reads, want)
	}
	return l.fetchChunks(ctx, slices.Collect(slices.Chunk(reads, size)), want)
}

func (l *Loader[K, V]) fetchChunks(ctx context.Context, chunks [][]*read[K, V], want goal) (again []*read[K, V], err error) {
	var group errgroup.Group
	var mu sync.Mutex
	group.SetLimit(parallelChunks)
	for _, chunk := range chunks {
		group.Go(func() error {
			rest, err := l.fetchChunk(ctx, chunk, want)
			mu.Lock()
			defer mu.Unlock()
			again = append(again, rest...)
			return err
		})
	}
	err = group.Wait()
	return again, err
}

func (l *Loader[K, V]) fetchChunk(ctx context.Context, reads []*read[K, V], want goal) (again []*read[K, V], err error) {
	if err := l.usable(ctx); err != nil {
		return nil, err
	}
	parent := frameOf(ctx)
	var launched []*flight[K, V]
	var boarded int
	mayBlock := ctx.Done() == nil
	for _, r := range reads {
		_, cycle, underBatch := parent.nesting(l.instance, r.view.Key)
		if r.flight = nil; cycle {
			r.err = l.wrap("load", errCycle)
			continue
		}
		if boarded++; l.flights.board(ctx, r, want, parent, !underBatch) {
			launched = append(launched, r.flight)
		}
		mayBlock = mayBlock && !l.hasFallback(r, want)
	}
	if joined := boarded - len(launched); joined > 0 && !want.background() {
		l.count(EventShared, joined)
	}
	switch {
	case launched == nil:
	case mayBlock: // nothing could call this caller away, so it saves a goroutine
		l.tasks.Enter()
		l.fly(launched)
		l.tasks.Leave()
	default:
		l.tasks.Go(func() { l.fly(launched) })
	}

	var patience time.Time
	if l.patience > 0 {
		patience = time.Now().Add(l.patience)
	}
	again = reads[:0]
	for _, r := range reads {
		if r.flight == nil {
			continue
		}
		answered, err := l.await(ctx, r, want, patience)
		if err != nil {
			return nil, err
		}
		if !answered {
			again = append(again, r)
		}
	}
	return again, nil
}

// await waits for r's flight, and reports whether r has its answer.
func (l *Loader[K, V]) await(ctx context.Context, r *read[K, V], want goal, patience time.Time) (bool, error) {
	fallback := l.hasFallback(r, want)
	if fallback && l.outlasts(ctx, r.flight, patience) && l.answerStale(ctx, r) {
		return true, nil
	}
	select {
	case <-r.flight.done:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	res := r.flight.result
	switch {
	case !r.accepts(res, want):
		return false, nil
	case res.err != nil:
		if !fallback || !l.answerStale(ctx, r) {
			r.err = res.err
		}
		return true, nil
	case want.background():
		if r.err = res.unstored; r.err == nil && res.null {
			r.err = l.nulls.err
		}
		return true, nil
	case res.uncopyable == nil:
		l.handOver(&res.held, &r.answer)
	case res.uncopyable.TryLock():
		r.value = res.value
	default:
		r.wantsOwn = true
		return false, nil
	}
	r.info = Info{Source: res.source, Age: max(0, time.Since(res.loaded))}
	return true, nil
}
