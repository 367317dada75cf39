package corral_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral"
)

func readsThrough(w *world) {
	a, b := w.instance(), w.instance()
	equal(w, "source of a miss", w.sees(a, 1, 1).Source, corral.FromLoad)
	equal(w, "source of a hit", w.sees(b, 1, 1).Source, corral.FromRedis)
	for range 3 {
		_, err := a.Get(ctx, 5000)
		w.is(err, corral.ErrNotFound)
		w.is(err, sql.ErrNoRows)
	}
	equal(w, "loads of a row", w.db.loadsOf(1), 1)
	w.atMost("loads of a missing row", w.db.loadsOf(5000), 1)
}

func oneLoadForTheFleet(w *world) {
	const callers = 25
	g := w.db.hold(w.T, 1)
	var instances []*loader
	var replies []<-chan reply
	for range 4 {
		instances = append(instances, w.instance())
	}
	for range callers {
		for _, l := range instances {
			replies = append(replies, start(ctx, l, 1))
		}
	}
	for _, l := range instances {
		w.eventually("every caller waiting", func() bool { return l.Stats().Misses == callers })
	}
	g.open()
	for _, ch := range replies {
		w.gives(ch, 1)
	}
	equal(w, "loads", w.db.loadsOf(1), 1)
}

// oldRowIsNotWrittenBack crosses every way to load with every way to invalidate.
func oldRowIsNotWrittenBack(w *world) {
	a, b := w.instance(corral.WithTags[row](byParity)), w.instance(corral.WithTags[row](byParity))
	loads := []func(id int){
		func(id int) { _, _ = a.Get(ctx, id) },
		func(id int) { _, _ = a.GetMany(ctx, []int{id}) },
		func(id int) { _ = a.Warm(ctx, corral.KeysOf(id)) },
		func(id int) { _ = a.Refresh(ctx, corral.KeysOf(id)) },
	}
	invalidations := []func(id int) error{
		func(id int) error { return b.Invalidate(ctx, id) },
		func(id int) error { return b.InvalidateTags(ctx, byParity(id)...) },
		func(int) error { return b.Clear(ctx) },
	}
	id := 0
	for _, null := range []bool{false, true} {
		for _, load := range loads {
			for _, invalidate := range invalidations {
				id++
				want := 2
				if null {
					w.db.remove(id)
					w.ok(b.Invalidate(ctx, id)) // so that a Bloom filter lets it through
					want = 1
				}
				g, done := w.db.hold(w.T, 1), make(chan struct{})
				go func() { load(id); close(done) }()
				select {
				case <-g.arrived:
				case <-done: // a filter built since the delete has rejected it
				}
				w.db.write(id)
				w.ok(invalidate(id))
				g.open()
				<-done
				w.sees(b, 900+id, 1) // makes new generations, which the old row must not pass for
				w.sees(a, id, want)
				w.sees(b, id, want)
			}
		}
	}
}

func invalidationInMidLoad(w *world) {
	a, b := w.instance(), w.instance()
	g := w.db.hold(w.T, 1)
	first := start(ctx, a, 1)
	g.await(w.T)
	joined, elsewhere := start(ctx, a, 1), start(ctx, b, 1)
	w.eventually("both waiting", func() bool { return a.Stats().SharedLoads == 1 && b.Stats().Waits == 1 })

	w.db.write(1)
	w.ok(b.Invalidate(ctx, 1))
	w.sees(a, 1, 2) // while the old load is still running
	w.gives(elsewhere, 2)
	g.open()
	w.gives(first, 1)
	w.gives(joined, 1)
	w.sees(a, 1, 2)
	equal(w, "revoked fills", a.Stats().RevokedFills, 1)
}

// laterCallerRejectsAnEarlierRead joins a flight that has read the old row from Redis, and has yet to end.
func laterCallerRejectsAnEarlierRead(w *world) {
	var armed atomic.Bool
	decoding, resume := make(chan struct{}), make(chan struct{})
	a := w.instance(corral.WithCodec(json.Marshal, json.Unmarshal), corral.WithSharedValues())
	b := w.instance(corral.WithCodec(json.Marshal, func(data []byte, into any) error {
		if armed.Swap(false) {
			close(decoding)
			<-resume
		}
		return json.Unmarshal(data, into)
	}))
	g := w.db.hold(w.T, 1)
	holder := start(ctx, a, 1)
	g.await(w.T)
	waiter := start(ctx, b, 1)
	w.eventually("the wait", func() bool { return b.Stats().Waits == 1 })
	armed.Store(true)
	g.open()
	w.gives(holder, 1)
	receive(w.T, decoding)

	w.db.write(1)
	w.ok(a.Invalidate(ctx, 1))
	later := start(ctx, b, 1)
	w.eventually("the later caller joining", func() bool { return b.Stats().SharedLoads == 1 })
	close(resume)
	w.gives(waiter, 1)
	w.gives(later, 2)
}

func otherInstancesSeeTheWrite(w *world) {
	reader := w.instance(corral.WithLocal(100), corral.WithTags[row](byParity))
	writer, err := corral.NewInvalidator[int](w.connect(), w.name, corral.WithRedisTimeout(patience))
	w.ok(err)
	defer func() { w.ok(writer.Close()) }()
	for version := 1; version < 30; version++ {
		w.settlesOn(corral.FromLocal, reader, 1, version)
		w.db.write(1)
		switch version % 3 {
		case 0:
			w.ok(writer.Invalidate(ctx, 1))
		case 1:
			w.ok(writer.InvalidateTags(ctx, "parity:1"))
		case 2:
			w.ok(writer.Clear(ctx))
		}
	}
}

func nullDoesNotHideAnInsert(w *world) {
	a, b := w.instance(), w.instance()
	for id := 2001; id < 2020; id++ {
		w.sees(a, id, 0)
		w.sees(b, id, 0)
		w.db.write(id)
		w.ok(a.Invalidate(ctx, id))
		w.sees(b, id, 1)
		w.sees(a, id, 1)
	}
}

func cancelledCallerFailsAlone(w *world) {
	l, g := w.instance(), w.db.hold(w.T, 1)
	leaderCtx, cancel := context.WithCancel(ctx)
	leader := start(leaderCtx, l, 1)
	g.await(w.T)
	follower := start(ctx, l, 1)
	w.eventually("the follower waiting", func() bool { return l.Stats().SharedLoads == 1 })
	cancel()
	w.is(receive(w.T, leader).err, context.Canceled)
	g.open()
	w.gives(follower, 1)
	equal(w, "loads", w.db.loadsOf(1), 1)
}

func valuesArePrivate(w *world) {
	l := w.instance()
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 20 {
				r, err := l.Get(ctx, 1)
				rows, manyErr := l.GetMany(ctx, []int{1})
				if err != nil || manyErr != nil || r.Labels[0] != "as loaded" || rows[1].Labels[0] != "as loaded" {
					w.Errorf("got %v, %v and %v, %v", r, err, rows, manyErr)
					return
				}
				r.Labels[0], rows[1].Labels[0] = "changed", "changed"
			}
		})
	}
	callers.Wait()
}

func batchesOfAnySize(w *world) {
	l := w.instance()
	for _, ids := range [][]int{nil, {1}, {2, 2, 5000, 3, 2}, slices.Concat(span(900, 1150), span(950, 1000))} {
		rows, err := l.GetMany(ctx, ids)
		w.ok(err)
		present := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id int) bool { return id > 1000 })
		equal(w, "rows", len(rows), len(present))
		for _, id := range present {
			equal(w, "id", rows[id].ID, id)
			equal(w, "loads", w.db.loadsOf(id), 1)
		}
		w.ok(l.Invalidate(ctx, ids...))
	}
}

func overlappingBatches(w *world) {
	instances := []*loader{w.instance(), w.instance()}
	w.db.on(func(context.Context, []int) error { time.Sleep(time.Millisecond); return nil })
	var callers sync.WaitGroup
	for i := range 6 {
		callers.Go(func() {
			ids := span(1+10*i, 120)
			if i%2 == 0 {
				slices.Reverse(ids)
			}
			rows, err := instances[i%2].GetMany(ctx, ids)
			if err != nil || len(rows) != len(ids) {
				w.Errorf("got %d of %d rows: %v", len(rows), len(ids), err)
			}
		})
		callers.Go(func() { _, _ = instances[i%2].Get(ctx, 100+i) })
	}
	callers.Wait()
	equal(w, "loads", w.db.loadsOf(span(1, 120)...), 120)
}

func oddKeys(w *world) {
	keys := []string{"", " ", "{", "}", "{}", "{a}1", "{a}2", "a:b", "a\r\nFLUSHALL\r\n", "\x00\xff", "*", "穿透"}
	var version atomic.Int64
	l := open(w.T, w.connect(), w.name, func(_ context.Context, key string) (string, error) {
		return fmt.Sprint(key, version.Load()), nil
	}, corral.WithTags[string](func(key string) []string { return []string{key} }))
	for _, invalidate := range []func() error{
		func() error { return l.Invalidate(ctx, keys...) },
		func() error { return l.InvalidateTags(ctx, keys...) },
		func() error { return l.Clear(ctx) },
	} {
		version.Add(1)
		w.ok(invalidate())
		values, err := l.GetMany(ctx, keys)
		w.ok(err)
		for _, key := range keys {
			value, info, err := l.GetInfo(ctx, key)
			w.ok(err)
			equal(w, "value", value, fmt.Sprint(key, version.Load()))
			equal(w, "value in a batch", values[key], value)
			equal(w, "source", info.Source, corral.FromRedis)
		}
	}
}

func warmAndRefresh(w *world) {
	a, b := w.instance(), w.instance()
	ids := span(1, 150)
	done := make(chan error)
	go func() { done <- b.Warm(ctx, corral.KeysOf(ids...)) }()
	w.ok(a.Warm(ctx, corral.KeysOf(ids...)))
	w.ok(receive(w.T, done))
	w.sees(b, 1, 1)
	equal(w, "loads after two warm-ups", w.db.loadsOf(ids...), len(ids))

	w.db.write(1)
	w.db.remove(2)
	g := w.db.hold(w.T, 1)
	go func() { done <- a.Refresh(ctx, corral.KeysOf(1)) }()
	g.await(w.T)
	w.sees(b, 1, 1) // never cold
	g.open()
	w.ok(receive(w.T, done))
	w.sees(b, 1, 2)

	w.ok(a.Refresh(ctx, corral.KeysOf(ids...)))
	w.sees(b, 2, 0)
	equal(w, "loads after a refresh", w.db.loadsOf(ids[1:]...), 2*len(ids[1:]))
}

// mutexIsNeverLeftBehind uses a lease that outlasts the test, so a mutex left behind would hang it.
func mutexIsNeverLeftBehind(w *world) {
	const notCached = 6
	options := []option{
		corral.WithMutex(time.Hour), corral.WithMaxWait(time.Hour), corral.WithNullTTL(0),
		corral.WithLifetime(func(id int, _ row) corral.Lifetime { return corral.Lifetime{NoCache: id == notCached} }),
	}
	a, b := w.instance(options...), w.instance(options...)
	for id, ending := range map[int]func() error{
		1: func() error { return errDown },
		2: func() error { return sql.ErrNoRows },
		3: func() error { panic("in the load function") },
		4: func() error { runtime.Goexit(); return nil },
		5: func() error { panic(sql.ErrNoRows) },
		6: func() error { return nil },
	} {
		w.db.on(func(context.Context, []int) error { return ending() })
		err := receive(w.T, start(ctx, a, id)).err
		equal(w, fmt.Sprint("an error for case ", id), err != nil, id != notCached)
		equal(w, fmt.Sprint("not found for case ", id), errors.Is(err, corral.ErrNotFound), id == 2)
		if id == 3 {
			w.mentions(err, "reads_test.go") // the stack
		}
		w.db.on(nil)
		w.gives(start(ctx, b, id), 1)
		equal(w, "loads", w.db.loadsOf(id), 2)
	}
}
