package main

import (
	"context"
	_ "embed"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed minimal_fill.lua
	minimalFill string
	//go:embed minimal_wait.lua
	minimalWait string
)

type commandKind uint8

const (
	lookUp commandKind = iota
	claim
	markWaited
	fill
	acknowledge // row is the writer's place in the fleet
)

type command struct {
	kind        commandKind
	row         int
	token, data []byte
}

// minimalRedis is the Redis side of minimal.
type minimalRedis struct {
	site
	client           redis.UniversalClient
	keys             []string
	fillSHA, waitSHA string
	commands         *batcher[command]
	unfilled         atomic.Int64
	failure          atomic.Pointer[error] // fails every later call

	// Only with a local tier.
	subscription *redis.PubSub
	listening    sync.WaitGroup
	writes       *batcher[int]
	acks         chan struct{}
	written      func(row int)
	mu           sync.Mutex
	waiting      map[string]chan struct{} // by key
}

func openMinimalRedis(s site, keys []string, written func(row int)) (*minimalRedis, error) {
	ctx := context.Background()
	r := &minimalRedis{
		site: s, client: s.goRedis(0), keys: keys, written: written,
		acks: make(chan struct{}, 256), waiting: map[string]chan struct{}{},
	}
	const lanes, batch = 3, 128
	r.commands, r.writes = newBatcher(lanes, batch, r.send), newBatcher(1, batch, r.write)
	var fillErr, waitErr error
	r.fillSHA, fillErr = r.client.ScriptLoad(ctx, minimalFill).Result()
	r.waitSHA, waitErr = r.client.ScriptLoad(ctx, minimalWait).Result()
	r.fail(errors.Join(fillErr, waitErr, r.client.Set(ctx, r.channel("generation"), "a generation", 0).Err()))
	if s.local {
		r.subscription = r.client.Subscribe(ctx, r.channel("wake"), r.channel("written"), r.inbox(s.member))
		_, err := r.subscription.Receive(ctx)
		r.fail(err)
		r.listening.Go(r.listen)
	}
	if err := r.err(); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *minimalRedis) channel(name string) string { return r.fleet + ":" + name }
func (r *minimalRedis) inbox(member int) string    { return r.channel("inbox" + strconv.Itoa(member)) }

func (r *minimalRedis) fail(err error) {
	if err != nil {
		r.failure.Store(&err)
	}
}

func (r *minimalRedis) err() error {
	if err := r.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// ask returns the value under a key, or for another command whether it succeeded: "" if not.
func (r *minimalRedis) ask(c command) string { return r.commands.ask(c) }

func (r *minimalRedis) fill(row int, token, data []byte) {
	r.unfilled.Add(1)
	r.commands.tell(command{fill, row, token, data})
}

func (r *minimalRedis) awaitFills() {
	for r.unfilled.Load() > 0 {
		time.Sleep(100 * time.Microsecond)
	}
}

// send makes one round trip. The lookups share an MGET, which also reads a generation, and the fills share a script.
func (r *minimalRedis) send(commands []command, reply func(int, string)) {
	ctx, pipe := context.Background(), r.client.Pipeline()
	lookups := append(make([]any, 0, 2+len(commands)), "mget", r.channel("generation"))
	var filled []string
	var fills []any
	var outcomes []*redis.BoolCmd
	for _, c := range commands {
		switch c.kind {
		case lookUp:
			lookups = append(lookups, r.keys[c.row])
		case claim:
			outcomes = append(outcomes, pipe.SetNX(ctx, r.keys[c.row], c.token, bareLease))
		case markWaited:
			outcomes = append(outcomes, redis.NewBoolCmd(ctx, "evalsha", r.waitSHA, 1, r.keys[c.row], c.token))
			r.fail(pipe.Process(ctx, outcomes[len(outcomes)-1]))
		case fill:
			filled, fills = append(filled, r.keys[c.row]), append(fills, c.token, c.data)
		case acknowledge:
			pipe.Publish(ctx, r.inbox(c.row), "")
		}
	}
	if filled != nil {
		pipe.EvalSha(ctx, r.fillSHA, filled, append([]any{r.lifetime().Milliseconds(), r.channel("wake")}, fills...)...)
	}
	found := redis.NewStringSliceCmd(ctx, lookups...)
	if len(lookups) > 2 {
		r.fail(pipe.Process(ctx, found))
	}
	_, err := pipe.Exec(ctx)
	r.fail(err)
	r.unfilled.Add(-int64(len(filled)))

	texts := found.Val()
	for n, c := range commands {
		var text string
		switch {
		case err != nil:
		case c.kind == lookUp:
			text, texts = texts[1], texts[1:]
		case c.kind == claim || c.kind == markWaited:
			if outcomes[0].Val() {
				text = "done"
			}
			outcomes = outcomes[1:]
		}
		reply(n, text)
	}
}

// awaitMutex returns when the mutex may have ended. A message can be missed, so it does not wait for long.
func (r *minimalRedis) awaitMutex(row int, held string) {
	r.mu.Lock()
	ended := r.waiting[r.keys[row]]
	if ended == nil {
		ended = make(chan struct{})
		r.waiting[r.keys[row]] = ended
	}
	r.mu.Unlock()
	stands := strings.HasSuffix(held, "W") || r.ask(command{kind: markWaited, row: row, token: []byte(held)}) != ""
	if stands {
		select {
		case <-ended:
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (r *minimalRedis) wake(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ended := r.waiting[key]; ended != nil {
		close(ended)
		delete(r.waiting, key)
	}
}

func (r *minimalRedis) invalidate(row int) error {
	r.writes.ask(row)
	return r.err()
}

// write deletes rows, names them in one message, and waits until every instance has dropped them.
func (r *minimalRedis) write(rows []int, reply func(int, string)) {
	ctx, pipe := context.Background(), r.client.Pipeline()
	keys, message := make([]string, len(rows)), strconv.Itoa(r.member)
	for n, row := range rows {
		keys[n], message = r.keys[row], message+" "+strconv.Itoa(row)
	}
	pipe.Del(ctx, keys...)
	listeners := pipe.Publish(ctx, r.channel("written"), message)
	_, err := pipe.Exec(ctx)
	r.fail(err)
	for range listeners.Val() {
		<-r.acks
	}
	for n := range rows {
		reply(n, "")
	}
}

func (r *minimalRedis) listen() {
	wake, written := r.channel("wake"), r.channel("written")
	for {
		message, err := r.subscription.ReceiveMessage(context.Background())
		switch {
		case err != nil:
			return
		case message.Channel == wake:
			r.wake(message.Payload)
		case message.Channel == written:
			r.apply(strings.Fields(message.Payload))
		default:
			r.acks <- struct{}{}
		}
	}
}

// apply takes the words of a message from write, which are all numbers.
func (r *minimalRedis) apply(words []string) {
	for _, word := range words[1:] {
		row, _ := strconv.Atoi(word)
		r.written(row)
		r.wake(r.keys[row])
	}
	if writer, _ := strconv.Atoi(words[0]); writer != r.member {
		r.commands.tell(command{kind: acknowledge, row: writer})
	} else {
		r.acks <- struct{}{}
	}
}

func (r *minimalRedis) close() {
	if r.subscription != nil {
		r.subscription.Close()
	}
	r.listening.Wait()
	r.writes.close()
	r.commands.close()
	r.client.Close()
}
