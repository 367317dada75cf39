package main

import (
	"context"
	"sync"
)

// batcher gathers callers' rows for a few goroutines, each of which serves all who wait.
type batcher struct {
	queue     chan request
	mailboxes sync.Pool
	senders   sync.WaitGroup
}

type request struct {
	row   int
	reply chan string
}

// newBatcher starts the senders. send must reply once for each of its rows, by its place among them.
func newBatcher(lanes, batch int, send func(rows []int, reply func(n int, text string))) *batcher {
	b := &batcher{queue: make(chan request, 4096), mailboxes: sync.Pool{New: func() any { return make(chan string, 1) }}}
	for range lanes {
		b.senders.Go(func() {
			var waiting []request
			var rows []int
			reply := func(n int, text string) { waiting[n].reply <- text }
			for first := range b.queue {
				waiting, rows = append(waiting[:0], first), append(rows[:0], first.row)
				for more := true; more && len(waiting) < batch; {
					select {
					case r := <-b.queue:
						waiting, rows = append(waiting, r), append(rows, r.row)
					default:
						more = false
					}
				}
				send(rows, reply)
			}
		})
	}
	return b
}

func (b *batcher) ask(row int) string {
	reply := b.mailboxes.Get().(chan string)
	defer b.mailboxes.Put(reply)
	b.queue <- request{row, reply}
	return <-reply
}

func (b *batcher) close() {
	close(b.queue)
	b.senders.Wait()
}

// bareBatcher is what is left of a Redis hit with no cache around it: each caller hands its key to a
// goroutine that sends one MGET for all who wait, and gets bytes back. It decodes nothing, and has no
// generation, time limit, cancellation or counter.
func (t table[K, V]) bareBatcher(s site) (*instance, error) {
	ctx, client, keys := context.Background(), s.goRedis(0), t.texts(s)
	values, sizes, fill := make([]V, len(keys)), make([]int, len(keys)), client.Pipeline()
	for i := range keys {
		values[i] = t.build(s.db.load(i))
		data, err := encode(values[i])
		if err != nil {
			return nil, err
		}
		sizes[i] = len(data)
		fill.Set(ctx, keys[i], data, s.lifetime())
	}
	if _, err := fill.Exec(ctx); err != nil {
		return nil, err
	}

	const lanes, batch = 2, 128
	b := newBatcher(lanes, batch, func(rows []int, reply func(n int, text string)) {
		texts := make([]string, len(rows))
		for n, i := range rows {
			texts[n] = keys[i]
		}
		replies := client.MGet(ctx, texts...).Val()
		for n := range rows {
			var text string
			if n < len(replies) {
				text, _ = replies[n].(string)
			}
			reply(n, text)
		}
	})
	in := t.reading("callers' keys gathered into MGETs; the bytes are not decoded", func(_ context.Context, i int) (V, error) {
		text := b.ask(i)
		if len(text) != sizes[i] {
			return values[i], wrongAnswer(i)
		}
		return values[i], nil
	})
	in.close = func() {
		b.close()
		client.Close()
	}
	return in, nil
}
