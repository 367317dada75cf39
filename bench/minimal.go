package main

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/value"
)

// minimal is the least cache that gives corral's answers while nothing fails: one load for a key, no old row after a write,
// no value past its time, a copy for each caller, and a load that has a goroutine and a time limit of its own. It uses
// corral's codec. It has no guards, counters, cancellation, eviction or recovery, and knows all its keys beforehand.
type minimal[K comparable, V any] struct {
	*minimalRedis
	table  table[K, V]
	plan   *value.Plan[V]
	slots  map[K]*minimalSlot[V] // it does not change
	tokens atomic.Uint64
}

// minimalSlot is one key in the local tier.
type minimalSlot[V any] struct {
	writes atomic.Uint64
	entry  atomic.Pointer[minimalEntry[V]]

	mu     sync.Mutex
	latest *minimalEntry[V] // it may still be on its way
}

type minimalEntry[V any] struct {
	writes uint64 // before it was fetched
	ends   time.Duration
	value  V
	err    error
	ready  chan struct{}
}

const minimalMutex = "mutex:" // no value starts like this

func (t table[K, V]) minimal(s site) (*instance, error) {
	plan, err := value.NewPlan[V]()
	if err != nil {
		return nil, err
	}
	m := &minimal[K, V]{table: t, plan: plan, slots: map[K]*minimalSlot[V]{}}
	keys := make([]K, len(s.db.rows))
	for i := range keys {
		keys[i] = t.key.of(i)
		if s.local {
			m.slots[keys[i]] = new(minimalSlot[V])
		}
	}
	m.minimalRedis, err = openMinimalRedis(s, t.texts(s), func(i int) { m.slots[keys[i]].writes.Add(1) })
	if err != nil {
		return nil, err
	}
	get := func(_ context.Context, i int) (v V, err error) {
		err = m.fetch(i, &v)
		return v, err
	}
	if s.local {
		get = func(_ context.Context, i int) (v V, err error) {
			e := m.current(m.slots[keys[i]], i)
			if s.shared || e.err != nil {
				return e.value, e.err
			}
			err = plan.Copy(&v, &e.value)
			return v, err
		}
	}
	in := t.reading("what corral's answers take while nothing fails, with corral's codec", get)
	in.remove = func(_ context.Context, i int) error { return m.invalidate(i) }
	in.settle, in.close = m.awaitFills, m.close
	return in, nil
}

// current returns the slot's entry, which it fetches, or waits for, if there has been a write.
func (m *minimal[K, V]) current(slot *minimalSlot[V], i int) *minimalEntry[V] {
	now, writes := time.Since(startup), slot.writes.Load()
	if e := slot.entry.Load(); e != nil && e.writes == writes && now < e.ends {
		return e
	}
	slot.mu.Lock()
	if e := slot.latest; e != nil && e.writes >= writes && now < e.ends {
		slot.mu.Unlock()
		<-e.ready
		return e
	}
	e := &minimalEntry[V]{writes: writes, ends: now + m.lifetime(), ready: make(chan struct{})}
	slot.latest = e
	slot.mu.Unlock()
	e.err = m.fetch(i, &e.value)
	slot.entry.Store(e)
	close(e.ready)
	return e
}

// fetch reads a row from Redis, or takes its mutex and loads it, or waits for whoever has.
func (m *minimal[K, V]) fetch(i int, into *V) error {
	for m.err() == nil {
		text := m.ask(command{kind: lookUp, row: i})
		switch {
		case strings.HasPrefix(text, minimalMutex):
			m.awaitMutex(i, text)
		case text != "":
			return m.plan.Decode(into, text)
		default:
			token := strconv.AppendUint([]byte(minimalMutex), m.tokens.Add(1)<<8|uint64(m.member), 10)
			if won := m.ask(command{kind: claim, row: i, token: token}); won != "" {
				return m.load(i, token, into)
			}
		}
	}
	return m.err()
}

func (m *minimal[K, V]) load(i int, token []byte, into *V) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	loaded := new(struct {
		value V
		data  []byte
		err   error
	})
	go func() {
		defer cancel()
		const usualSize = 320
		loaded.value = m.table.build(m.db.load(i))
		loaded.data, loaded.err = m.plan.Append(make([]byte, 0, usualSize), &loaded.value)
	}()
	<-ctx.Done()
	if loaded.err != nil {
		return loaded.err
	}
	m.fill(i, token, loaded.data)
	return m.plan.Copy(into, &loaded.value)
}
