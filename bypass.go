package corral

import (
	"context"
	"slices"

	"github.com/corral/corral/internal/depend"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/tasks"
)

// callSetting is what a context says of the calls that are made with it.
type callSetting struct {
	load        *depend.Collector // the load whose function makes them, if any
	transaction *transaction
	bypass      bool
}

// settingOf takes one look through ctx, since every hit pays for it.
func settingOf(ctx context.Context) callSetting {
	switch found := ctx.Value(depend.ContextKey{}).(type) {
	case *depend.Collector:
		return callSetting{load: found}
	case *callSetting:
		return *found
	}
	return callSetting{}
}

func (s callSetting) on(ctx context.Context) context.Context {
	return context.WithValue(ctx, depend.ContextKey{}, &s)
}

func (s callSetting) bypasses() bool { return s.bypass || s.transaction.isOpen() }

// Bypass returns a context on which Get, GetInfo and GetMany call the load function directly, with
// that context, and share and cache nothing. [Transaction] does the same, for reads that must see
// their transaction's writes and must not reach other callers. Such reads skip the guards: the transaction has its
// connection already, and waiting for a slot while holding it could deadlock the pool.
func Bypass(ctx context.Context) context.Context {
	setting := settingOf(ctx)
	setting.bypass = true
	return setting.on(ctx)
}

func (l *Loader[K, V]) loadDirectly(ctx context.Context, key K, a *answer[V]) {
	if l.answerFromKeyCheck(key, a) {
		return
	}
	row := flight.Row{Key: key}
	err := tasks.Protect(func() error { return l.source.Load(ctx, &row) })
	l.answerDirectly(&row, err, a)
}

func (l *Loader[K, V]) answerDirectly(row *flight.Row, err error, a *answer[V]) {
	if err != nil {
		a.err = l.meter.Wrap("load", err)
		return
	}
	found, _ := row.Value.(*sharedValue[V])
	a.info.Source = FromLoad
	l.source.give(found, false, a)
}

// loadManyDirectly makes one query at a time, as a transaction requires.
func (l *Loader[K, V]) loadManyDirectly(ctx context.Context, keys []K, out *collector[K, V]) {
	var rows []flight.Row
	seen := make(map[K]bool, len(keys))
	for _, key := range keys {
		var a answer[V]
		switch {
		case seen[key]:
		case l.source.batch == nil:
			l.loadDirectly(ctx, key, &a)
			out.add(key, &a)
		case l.answerFromKeyCheck(key, &a):
			out.add(key, &a)
		default:
			rows = append(rows, flight.Row{Key: key})
		}
		seen[key] = true
	}
	for chunk := range slices.Chunk(rows, l.source.batchSize) {
		err := tasks.Protect(func() error { return l.source.LoadBatch(ctx, chunk) })
		for i := range chunk {
			var a answer[V]
			key := chunk[i].Key.(K)
			if chunk[i].Unsure {
				l.loadDirectly(ctx, key, &a)
			} else {
				l.answerDirectly(&chunk[i], err, &a)
			}
			out.add(key, &a)
		}
	}
}
