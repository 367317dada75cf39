package corral

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/tasks"
)

type bypassKey struct{}

// Bypass returns a context on which Get, GetInfo and GetMany call the load function directly, with
// that context, and share and cache nothing. Use it inside a transaction, whose reads must see its
// own writes and must not reach other callers. Such reads skip the guards: the transaction has its
// connection already, and waiting for a slot while holding it could deadlock the pool.
func Bypass(ctx context.Context) context.Context { return context.WithValue(ctx, bypassKey{}, true) }

func bypassed(ctx context.Context) bool { return ctx.Value(bypassKey{}) != nil }

func (l *Loader[K, V]) loadDirectly(ctx context.Context, key K, a *answer[V]) {
	if l.check != nil && l.rejectKey(key, a) {
		return
	}
	var h held[V]
	err := tasks.Protect(func() error { return l.askOne(ctx, key, &h) })
	l.answerDirectly(&h, err, a)
}

func (l *Loader[K, V]) answerDirectly(h *held[V], err error, a *answer[V]) {
	if err != nil {
		a.err = l.wrap("load", err)
		return
	}
	if a.value, a.info.Source = h.value, FromLoad; h.null {
		a.err = l.nulls.err
	}
}

// loadManyDirectly makes one query at a time, as a transaction requires.
func (l *Loader[K, V]) loadManyDirectly(ctx context.Context, keys []K, out *gathered[K, V]) {
	var batched []K
	seen := make(map[K]bool, len(keys))
	for _, key := range keys {
		var a answer[V]
		switch {
		case seen[key]:
			continue
		case l.batch == nil:
			l.loadDirectly(ctx, key, &a)
			out.add(key, &a)
		case l.check != nil && l.rejectKey(key, &a):
			out.add(key, &a)
		default:
			batched = append(batched, key)
		}
		seen[key] = true
	}
	for chunk := range slices.Chunk(batched, l.batchSize) {
		outcomes := make([]outcome[V], len(chunk))
		err := tasks.Protect(func() error { return l.askBatch(ctx, chunk, outcomes) })
		for i, key := range chunk {
			var a answer[V]
			if outcomes[i].unsure {
				l.loadDirectly(ctx, key, &a)
			} else {
				l.answerDirectly(&outcomes[i].held, err, &a)
			}
			out.add(key, &a)
		}
	}
}
