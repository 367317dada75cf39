package corral

import (
	"context"
	"errors"
)

// lookupWindow is how many keys of one call are looked up together. It bounds the call's working memory.
const lookupWindow = 1024

// GetMany returns the values for keys, which may repeat. Missing rows are left out. Only the misses
// reach the database: through the batch function if there is one, and otherwise a few at a time.
//
// If some keys fail it returns the rows it has, and a KeyErrors[K] with the rest.
func (l *Loader[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if err := l.usable(ctx); err != nil {
		return nil, err
	}
	out := gathered[K, V]{rows: make(map[K]V, len(keys)), notFound: l.nulls.err}
	if bypassed(ctx) {
		l.loadManyDirectly(ctx, keys, &out)
		return out.finish()
	}
	w := l.windows.Get().(*window[K, V])
	defer l.recycle(w)
	for i, key := range keys {
		var a answer[V]
		if l.answerFromMemory(ctx, key, &a) {
			out.add(key, &a)
		} else {
			w.add(l, key, wantMany)
		}
		if len(w.reads) == lookupWindow || i == len(keys)-1 && len(w.reads) > 0 {
			if err := w.resolve(ctx, l, wantMany, func(r *read[K, V]) { out.add(r.key, &r.answer) }); err != nil {
				return out.abandon(keys, i, w, err)
			}
		}
	}
	return out.finish()
}

// window is reads that go to Redis together.
type window[K comparable, V any] struct {
	reads, open []*read[K, V]
	made        []*read[K, V] // reads is always the start of this
}

func (w *window[K, V]) add(l *Loader[K, V], key K, want goal) *read[K, V] {
	if len(w.reads) == len(w.made) {
		w.made = append(w.made, new(read[K, V]))
	}
	r := w.made[len(w.reads)]
	if w.reads = w.made[:len(w.reads)+1]; l.prepare(r, key, want) {
		w.open = append(w.open, r)
	}
	return r
}

// resolve answers the reads, passes each to done, and empties the window.
func (w *window[K, V]) resolve(ctx context.Context, l *Loader[K, V], want goal, done func(*read[K, V])) error {
	if err := l.resolve(ctx, w.open, want); err != nil {
		return err
	}
	for _, r := range w.reads {
		done(r)
		r.reset()
	}
	w.reads, w.open = w.reads[:0], w.open[:0]
	return nil
}

// recycle keeps a window for another call, unless its reads were cut short.
func (l *Loader[K, V]) recycle(w *window[K, V]) {
	if len(w.reads) == 0 {
		l.windows.Put(w)
	}
}

// gathered collects the answers of a GetMany.
type gathered[K comparable, V any] struct {
	rows     map[K]V
	failed   KeyErrors[K]
	notFound error
}

func (g *gathered[K, V]) add(key K, a *answer[V]) {
	switch {
	case a.err == nil:
		g.rows[key] = a.value
	case !errors.Is(a.err, g.notFound):
		if g.failed == nil {
			g.failed = KeyErrors[K]{}
		}
		g.failed[key] = a.err
	}
}

func (g *gathered[K, V]) finish() (map[K]V, error) {
	if g.failed != nil {
		return g.rows, g.failed
	}
	return g.rows, nil
}

// abandon fails the keys that had no answer when the call was cut short at keys[at].
func (g *gathered[K, V]) abandon(keys []K, at int, w *window[K, V], err error) (map[K]V, error) {
	cutShort := &answer[V]{err: err}
	for _, r := range w.reads {
		if r.info.Source != 0 || r.err != nil {
			g.add(r.key, &r.answer)
		} else {
			g.add(r.key, cutShort)
		}
	}
	for _, key := range keys[at+1:] {
		if _, have := g.rows[key]; !have {
			g.add(key, cutShort)
		}
	}
	return g.finish()
}
