package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed floor_fill.lua
var bareFillScript string

const (
	bareMutex = "the holder's token"
	bareLease = 9500 * time.Millisecond // not whole seconds, so go-redis sends PX
)

// bareFill is the fenced write that ends a miss. It has one value, encoded beforehand, for every row.
type bareFill struct {
	sha      string
	value    []byte
	lifetime int64
}

func (t table[K, V]) newBareFill(s site, client redis.Cmdable) (bareFill, error) {
	value, err := encode(t.build(stamp{}))
	if err != nil {
		return bareFill{}, err
	}
	sha, err := client.ScriptLoad(context.Background(), bareFillScript).Result()
	return bareFill{sha, value, s.lifetime().Milliseconds()}, err
}

func (f bareFill) send(to redis.Cmdable, keys ...string) *redis.Cmd {
	args := slices.Repeat([]any{f.value}, 2+len(keys))
	args[0], args[1] = bareMutex, f.lifetime
	return to.EvalSha(context.Background(), f.sha, keys, args...)
}

// bareMiss is what is left of a miss with a fenced mutex when there is no cache around it. For a batch
// of callers it sends one MGET, a pipeline of SET NX PX, and, after answering them, one script that fills
// the keys. It encodes nothing, and can only read keys that nobody has read before.
func (t table[K, V]) bareMiss(s site) (*instance, error) {
	client, keys := s.goRedis(0), t.texts(s)
	fill, err := t.newBareFill(s, client)
	if err != nil {
		client.Close()
		return nil, err
	}
	var (
		unfilled sync.WaitGroup
		failure  atomic.Pointer[error] // fails every later read
	)
	const lanes, batch = 4, 64 // with fewer lanes, Redis idles between their round trips
	b := newBatcher(lanes, batch, func(rows []int, reply func(int, string)) {
		unfilled.Add(1)
		defer unfilled.Done()
		texts := make([]string, len(rows))
		for n, i := range rows {
			texts[n] = keys[i]
		}
		if err := claimAll(client, texts); err != nil {
			failure.Store(&err)
		}
		for n := range rows {
			reply(n, "")
		}
		stored, err := fill.send(client, texts...).Int()
		if stored != len(texts) {
			failure.Store(new(errors.Join(fmt.Errorf("%d of %d keys were filled", stored, len(texts)), err)))
		}
	})
	in := t.reading("batches of MGET, SET NX PX and a fenced fill after the answer; nothing is encoded", func(_ context.Context, i int) (v V, err error) {
		b.ask(i)
		if err := failure.Load(); err != nil {
			return v, *err
		}
		return t.build(s.db.load(i)), nil
	})
	in.settle = unfilled.Wait
	in.close = func() {
		b.close()
		client.Close()
	}
	return in, nil
}

// claimAll looks keys up and takes their mutexes, in two round trips.
func claimAll(client redis.Cmdable, keys []string) error {
	ctx := context.Background()
	if err := client.MGet(ctx, keys...).Err(); err != nil {
		return err
	}
	pipe := client.Pipeline()
	claims := make([]*redis.BoolCmd, len(keys))
	for n, key := range keys {
		claims[n] = pipe.SetNX(ctx, key, bareMutex, bareLease)
	}
	_, err := pipe.Exec(ctx)
	if err == nil && slices.ContainsFunc(claims, func(claim *redis.BoolCmd) bool { return !claim.Val() }) {
		return errors.New("a key was not cold")
	}
	return err
}
