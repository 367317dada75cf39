package link

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/tasks"
)

// trip is one round trip: the ops it carries and the commands made of them. Its memory is reused.
type trip struct {
	brief   bool
	ops     []*Op
	replies []replyAt // where the reply to each op is
	cmds    []redis.Cmder

	readKeys []any
	readAt   map[string]int
	merged   []mergedScript

	ctx     context.Context
	ctxSpan time.Duration
	ctxEnds time.Duration
	cancel  context.CancelFunc
}

// replyAt is a position in the reply to a command. A negative index stands for the whole reply.
type replyAt struct{ cmd, index int }

type mergedScript struct {
	script     *Script
	cmd        int
	keys, args []any
	sendSource bool
}

var trips = sync.Pool{New: func() any { return new(trip) }}

// go-redis would resend a command on its own, also one that has been applied. Here the node decides.
type (
	command   struct{ *redis.Cmd }
	readOne   struct{ *redis.StringCmd }
	readBatch struct{ *redis.StringSliceCmd }
)

func (command) NoRetry() bool   { return true }
func (readOne) NoRetry() bool   { return true }
func (readBatch) NoRetry() bool { return true }

func (t *trip) run(n *Node, start time.Duration) {
	client, timeout := n.client, n.link.timeout
	if t.brief {
		client, timeout = n.brief, briefTrip
	}
	ctx := t.context(timeout, start)
	t.compose(ctx, n)
	switch err := n.exchange(ctx, client, t.cmds); {
	case err != nil && t.brief && isTimeout(err):
		n.lastTook.Store(int64(briefTrip))
		n.requeue(t.ops)
	case err != nil:
		n.failed(t.ops, start, err)
	default:
		n.answered(start)
		t.deliver(n)
	}
	clear(t.ops)
	clear(t.cmds)
}

// context bounds dialling and waiting for a connection, which the client's timeouts do not. One
// context serves the round trips of a short while, which saves a timer on each.
func (t *trip) context(timeout, now time.Duration) context.Context {
	if span := timeout + timeout/16; t.ctxSpan != span || now+timeout > t.ctxEnds {
		if t.cancel != nil {
			t.cancel()
		}
		t.ctx, t.cancel = context.WithTimeout(redis.WithoutCache(context.Background()), span)
		t.ctxSpan, t.ctxEnds = span, now+span
	}
	return t.ctx
}

func (t *trip) compose(ctx context.Context, n *Node) {
	t.cmds, t.replies, t.merged = t.cmds[:0], t.replies[:0], t.merged[:0]
	t.readKeys = nil
	oneKey, readCmd := n.oneKey.Load(), -1
	for _, op := range t.ops {
		at := replyAt{len(t.cmds), -1}
		switch {
		case op.isRead() && oneKey:
			if at.cmd = t.share(op.Key, at.cmd); at.cmd == len(t.cmds) {
				t.cmds = append(t.cmds, readOne{redis.NewStringCmd(ctx, n.readCommand, op.Key)})
			}
		case op.isRead():
			if readCmd < 0 {
				readCmd, t.cmds = at.cmd, append(t.cmds, nil)
				t.readKeys = append(make([]any, 0, len(t.ops)+1), "mget")
			}
			next := len(t.readKeys) - 1
			if at = (replyAt{readCmd, t.share(op.Key, next)}); at.index == next {
				t.readKeys = append(t.readKeys, op.Key)
			}
		case op.script != nil:
			at = t.mergeScript(op, oneKey)
		default:
			t.cmds = append(t.cmds, command{redis.NewCmd(ctx, op.args...)})
		}
		t.replies = append(t.replies, at)
	}
	if readCmd >= 0 {
		t.cmds[readCmd] = readBatch{redis.NewStringSliceCmd(ctx, t.readKeys...)}
	}
	for i := range t.merged {
		t.cmds[t.merged[i].cmd] = t.merged[i].command(ctx)
	}
	clear(t.merged)
	if len(t.readAt) > 0 {
		clear(t.readAt)
	}
}

// share returns the place of an earlier read of key in this trip, or else gives it the next one.
func (t *trip) share(key string, next int) int {
	if len(t.ops) <= 3 { // a lone call, which repeats no key
		return next
	}
	if at, ok := t.readAt[key]; ok {
		return at
	}
	if t.readAt == nil {
		t.readAt = make(map[string]int)
	}
	t.readAt[key] = next
	return next
}

func (t *trip) mergeScript(op *Op, oneKey bool) replyAt {
	var m *mergedScript
	if !oneKey && !op.script.alone {
		for i := range t.merged {
			if t.merged[i].script == op.script {
				m = &t.merged[i]
				break
			}
		}
	}
	if m == nil {
		t.merged = append(t.merged, mergedScript{script: op.script, cmd: len(t.cmds)})
		t.cmds = append(t.cmds, nil)
		m = &t.merged[len(t.merged)-1]
	}
	m.keys, m.args = append(m.keys, op.Key), append(m.args, op.args...)
	m.sendSource = m.sendSource || op.sendSource
	return replyAt{m.cmd, len(m.keys) - 1}
}

func (m *mergedScript) command(ctx context.Context) redis.Cmder {
	args := append(make([]any, 0, 3+len(m.keys)+len(m.args)), "evalsha", m.script.digest, len(m.keys))
	if m.sendSource {
		args[0], args[1] = "eval", m.script.source
	}
	return command{redis.NewCmd(ctx, append(append(args, m.keys...), m.args...)...)}
}

// exchange sends cmds and returns an error if Redis did not answer all of them.
func (n *Node) exchange(ctx context.Context, client redis.UniversalClient, cmds []redis.Cmder) error {
	if n.raw != nil {
		return send(ctx, client, cmds)
	}
	// The cluster client has no clone with shorter timeouts, so it is left behind if it is late.
	done, own := make(chan error, 1), append([]redis.Cmder(nil), cmds...)
	n.link.tasks.Go(func() { done <- send(ctx, client, own) })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func send(ctx context.Context, client redis.UniversalClient, cmds []redis.Cmder) error {
	return tasks.Protect(func() (err error) { // the client's hooks are user code
		if _, direct := client.(*redis.Client); direct && len(cmds) == 1 {
			err = client.Process(ctx, cmds[0])
		} else {
			pipe := client.Pipeline()
			_ = pipe.BatchProcess(ctx, cmds...) // only queues
			_, err = pipe.Exec(ctx)
		}
		if err == nil || !Refused(err) {
			return err
		}
		for _, cmd := range cmds {
			if err := cmd.Err(); err != nil && !Refused(err) {
				return err
			}
		}
		return nil
	})
}

// Refused reports whether err is a reply from Redis, as opposed to the lack of one.
func Refused(err error) bool {
	if err == redis.Nil { //nolint:errorlint // the common case, which go-redis never wraps
		return true
	}
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// deliver gives each op its reply, or sends it again if Redis said that it did not run it.
func (t *trip) deliver(n *Node) {
	var again, redirected []*Op
	reads, bytes := 0, 0
	for i, op := range t.ops {
		err := op.take(t.cmds[t.replies[i].cmd], t.replies[i].index)
		if op.isRead() {
			reads, bytes = reads+1, bytes+len(op.Text)
		}
		switch {
		case err == nil:
			op.finish(nil)
		case redis.HasErrorPrefix(err, "NOSCRIPT") && !op.sendSource:
			op.sendSource = true
			again = append(again, op)
		case redis.HasErrorPrefix(err, "CROSSSLOT") && op.attempts == 0:
			n.oneKey.Store(true) // a sharded service behind one address
			op.attempts++
			again = append(again, op)
		case isRedirect(err) && n.link.detour != nil && n != n.link.detour:
			redirected = append(redirected, op)
		default:
			n.refused(err)
			op.finish(err)
		}
	}
	if reads > 0 {
		mean := int64(bytes / reads)
		n.replySize.Store(max(mean, (mean+n.replySize.Load())/2))
	}
	if again != nil {
		n.requeue(again)
	}
	if redirected != nil {
		n.link.detour.requeue(redirected)
	}
}

func isRedirect(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, ask := redis.IsAskError(err)
	return moved || ask
}

// take copies the op's part of the reply to cmd.
func (o *Op) take(cmd redis.Cmder, index int) error {
	if err := cmd.Err(); err != nil {
		if errors.Is(err, redis.Nil) || o.isRead() && redis.HasErrorPrefix(err, "WRONGTYPE") {
			return nil
		}
		return err
	}
	switch cmd := cmd.(type) {
	case readOne:
		o.Text = cmd.Val()
	case readBatch:
		if index >= len(cmd.Val()) {
			return fmt.Errorf("MGET gave %d replies, too few", len(cmd.Val()))
		}
		o.Text = cmd.Val()[index]
	case command:
		reply := cmd.Val()
		if index >= 0 {
			replies, _ := reply.([]any)
			if index >= len(replies) {
				return fmt.Errorf("a script gave %d replies, too few", len(replies))
			}
			reply = replies[index]
		}
		if err, failed := reply.(error); failed {
			return err
		}
		o.Reply = reply
		o.Text, _ = reply.(string)
	}
	return nil
}
