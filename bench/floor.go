package main

import "context"

// bareBatcher is what is left of a Redis hit with no cache around it: each caller hands its key to a
// goroutine that sends one MGET for all who wait, and gets bytes back. It decodes nothing, and has no
// generation, time limit, cancellation or counter. A lone caller sends its own GET.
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
	ask, setup := b.ask, "callers' keys gathered into MGETs"
	if s.callers == 1 {
		ask, setup = func(i int) string { return client.Get(ctx, keys[i]).Val() }, "one GET"
	}
	in := t.reading(setup+"; the bytes are not decoded", func(_ context.Context, i int) (V, error) {
		if len(ask(i)) != sizes[i] {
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
