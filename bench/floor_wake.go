package main

import (
	"context"
	"errors"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"
)

// bareWaiters is what is left of waiting for another instance's load: the holder of the mutex sends its
// fill and a PUBLISH together, and every other instance hears that, sends one GET and wakes its callers.
type bareWaiters struct {
	site
	client redis.UniversalClient
	keys   []string
	fill   bareFill
	rows   []bareRow
}

// bareRow is one instance's wait for one row.
type bareRow struct {
	start, end sync.Once
	done       chan struct{}
	err        error
}

func (r *bareRow) finish(err error) {
	r.end.Do(func() {
		r.err = err
		close(r.done)
	})
}

func (t table[K, V]) bareWake(s site) (*instance, error) {
	ctx := context.Background()
	b := &bareWaiters{site: s, client: s.goRedis(0), keys: t.texts(s), rows: make([]bareRow, len(s.db.rows))}
	for i := range b.rows {
		b.rows[i].done = make(chan struct{})
	}
	in := t.reading("a fenced fill and a PUBLISH, then one GET on each other instance; nothing is encoded or decoded",
		func(_ context.Context, i int) (V, error) {
			v, r := t.build(stamp{id: int64(i)}), &b.rows[i]
			r.start.Do(func() { go b.claim(i) })
			<-r.done
			return v, r.err
		})
	subscription := b.client.Subscribe(ctx, s.fleet)
	in.close = func() {
		subscription.Close()
		b.client.Close()
	}
	_, err := subscription.Receive(ctx)
	if err == nil {
		b.fill, err = t.newBareFill(s, b.client)
	}
	if err != nil {
		in.close()
		return nil, err
	}
	go b.listen(subscription)
	return in, nil
}

// claim loads the row if no other instance has its mutex.
func (b *bareWaiters) claim(i int) {
	ctx := context.Background()
	won, err := b.client.SetNX(ctx, b.keys[i], bareMutex, bareLease).Result()
	if err != nil {
		b.rows[i].finish(err)
	}
	if !won {
		return
	}
	b.db.load(i)
	pipe := b.client.Pipeline()
	b.fill.send(pipe, b.keys[i])
	pipe.Publish(ctx, b.fleet, i)
	_, err = pipe.Exec(ctx)
	b.rows[i].finish(err)
}

func (b *bareWaiters) listen(subscription *redis.PubSub) {
	ctx := context.Background()
	for {
		message, err := subscription.ReceiveMessage(ctx)
		if err != nil {
			return
		}
		i, _ := strconv.Atoi(message.Payload) // only claim publishes here
		select {
		case <-b.rows[i].done: // this instance loaded it
			continue
		default:
		}
		text, err := b.client.Get(ctx, b.keys[i]).Result()
		if len(text) != len(b.fill.value) {
			err = errors.Join(err, wrongAnswer(i))
		}
		b.rows[i].finish(err)
	}
}
