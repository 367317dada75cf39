package main

import (
	"context"
	"sync"
)

// bareBatcher is what is left of a Redis hit with no cache around it: each caller hands its key to a
// goroutine that sends one MGET for all who wait, and gets bytes back. It decodes nothing, and has no
// generation, time limit, cancellation or counter.
func (t table[K, V]) bareBatcher(s site) (*instance, error) {
	const lanes, batch = 2, 128
	type request struct {
		row   int
		reply chan string
	}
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

	queue := make(chan request, 4096)
	var senders sync.WaitGroup
	for range lanes {
		senders.Go(func() {
			var waiting []request
			var texts []string
			for first := range queue {
				waiting, texts = append(waiting[:0], first), append(texts[:0], keys[first.row])
				for more := true; more && len(waiting) < batch; {
					select {
					case r := <-queue:
						waiting, texts = append(waiting, r), append(texts, keys[r.row])
					default:
						more = false
					}
				}
				replies := client.MGet(ctx, texts...).Val()
				for n, r := range waiting {
					var text string
					if n < len(replies) {
						text, _ = replies[n].(string)
					}
					r.reply <- text
				}
			}
		})
	}
	mailboxes := sync.Pool{New: func() any { return make(chan string, 1) }}
	in := t.reading("callers' keys gathered into MGETs; the bytes are not decoded", func(_ context.Context, i int) (V, error) {
		reply := mailboxes.Get().(chan string)
		defer mailboxes.Put(reply)
		queue <- request{i, reply}
		if len(<-reply) != sizes[i] {
			return values[i], wrongAnswer(i)
		}
		return values[i], nil
	})
	in.close = func() {
		close(queue)
		senders.Wait()
		client.Close()
	}
	return in, nil
}
