package corral

import (
	"context"
	"errors"
	"sync"

	"github.com/corral/corral/internal/depend"
	"github.com/corral/corral/internal/flight"
)

// lookupSize is how many keys of one call are looked up together. It bounds the call's working memory.
const lookupSize = 1024

// GetMany returns the values for keys, which may repeat. Missing rows are left out. Only the misses
// reach the database: through the batch function if there is one, and otherwise a few at a time.
//
// If some keys fail it returns the rows it has, and a KeyErrors[K] with the rest.
func (l *Loader[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if err := l.instance.Usable(ctx); err != nil {
		return nil, err
	}
	within := settingOf(ctx)
	if within.load != nil {
		l.writer.willBeRead(ctx, within.load, keys)
	}
	out := collector[K, V]{rows: make(map[K]V, len(keys)), notFound: l.source.notFound, load: within.load}
	switch {
	case within.bypasses():
		l.loadManyDirectly(ctx, keys, &out)
	case Mode(l.mode.Load()) != ModeOn:
		for key, a := range l.readFromDatabase(ctx, keys, flight.GetMany, within.load != nil) {
			out.add(key, &a)
		}
	default:
		l.readMany(ctx, keys, flight.GetMany, within.load != nil, &out)
	}
	return out.finish()
}

// readMany gives out an answer for each key.
func (l *Loader[K, V]) readMany(ctx context.Context, keys []K, policy flight.Policy, nested bool, out *collector[K, V]) {
	batch, call := readBatches.Get().(*readBatch), flight.Call{Policy: policy}
	for i, key := range keys {
		var a answer[V]
		if l.answerWithoutRedis(ctx, key, batch.next(), policy, nested, &a) {
			out.add(key, &a)
		} else {
			batch.add(i)
		}
		if len(batch.reads) < lookupSize && i < len(keys)-1 {
			continue
		}
		if err := l.resolve(ctx, keys, batch, &call, out); err != nil {
			out.failRest(keys[i+1:], err)
			return
		}
		batch.reset()
	}
	readBatches.Put(batch)
}

// answerWithoutRedis takes the steps before Lookup. If they give no answer, r is ready for it.
func (l *Loader[K, V]) answerWithoutRedis(ctx context.Context, key K, r *pooledRead, policy flight.Policy, nested bool, a *answer[V]) bool {
	if l.answerFromMemory(ctx, key, nested || policy.Uncached, a) {
		return true
	}
	if !policy.Uncached {
		return l.answerFromFilter(key, r, nested, a)
	}
	a.err = l.keys.describe(key, r)
	r.read.View.Key = string(r.redisKey)
	return a.err != nil
}

// resolve gives out an answer for each read of the batch. Those that an error cuts short get that error.
func (l *Loader[K, V]) resolve(ctx context.Context, keys []K, batch *readBatch, call *flight.Call, out *collector[K, V]) error {
	err := l.misses.Lookup(ctx, batch.reads, call.Policy)
	for i, r := range batch.reads {
		key, a := keys[batch.places[i]], answer[V]{err: err}
		switch {
		case err == nil && call.Uncached:
			l.keys.detach(key, r)
		case err != nil || l.answerFromRedis(ctx, key, r, &a):
			out.add(key, &a)
			continue
		}
		batch.missed = append(batch.missed, r)
	}
	if len(batch.missed) == 0 {
		return err
	}
	err = l.misses.Fetch(ctx, batch.missed, call)
	for i, r := range batch.reads {
		var a answer[V]
		switch {
		case r.Key == nil: // a hit
			continue
		case r.Result == nil:
			a.err = err
		default:
			l.answerFromFlight(r.Result, &a)
		}
		out.add(keys[batch.places[i]], &a)
	}
	return err
}

// readBatch is the reads of one call that go to Redis together.
type readBatch struct {
	reads, missed []*flight.Read
	places        []int         // of each read's key among the call's keys
	room          []*pooledRead // reads is always the start of this
}

var readBatches = sync.Pool{New: func() any { return new(readBatch) }}

// next returns the read that add would add.
func (b *readBatch) next() *pooledRead {
	if len(b.room) == len(b.reads) {
		b.room = append(b.room, new(pooledRead))
	}
	return b.room[len(b.reads)]
}

func (b *readBatch) add(place int) {
	b.reads, b.places = append(b.reads, &b.next().read), append(b.places, place)
}

func (b *readBatch) reset() {
	for _, r := range b.reads {
		*r = flight.Read{}
	}
	b.reads, b.missed, b.places = b.reads[:0], b.missed[:0], b.places[:0]
}

// collector collects the answers of a GetMany.
type collector[K comparable, V any] struct {
	rows     map[K]V
	failed   KeyErrors[K]
	notFound error
	load     *depend.Collector // whose function is the caller, if any
	// whole, if set, gets the answers instead.
	whole map[K]answer[V]
}

func (c *collector[K, V]) add(key K, a *answer[V]) {
	a.passTo(c.load)
	switch {
	case c.whole != nil:
		c.whole[key] = *a
	case a.err == nil:
		c.rows[key] = a.value
	case !errors.Is(a.err, c.notFound):
		if c.failed == nil {
			c.failed = KeyErrors[K]{}
		}
		c.failed[key] = a.err
	}
}

func (c *collector[K, V]) finish() (map[K]V, error) {
	if c.failed != nil {
		return c.rows, c.failed
	}
	return c.rows, nil
}

// failRest fails the keys that a call which was cut short did not come to.
func (c *collector[K, V]) failRest(keys []K, err error) {
	for _, key := range keys {
		if _, have := c.rows[key]; !have {
			c.add(key, &answer[V]{err: err})
		}
	}
}
