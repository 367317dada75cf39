package link

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/tasks"
)

// trip is one round trip: the ops it carries and the commands made of them. Its memory is reused.
type trip struct {
	queue   *queue
	ops     []*Op
	replies []replyAt // where the reply to each op is
	cmds    []redis.Cmder

	readKeys      []any
	readAt, ttlAt places
	merged        []mergedScript

	// For the node's inspections, and guarded by its mu.
	cancelled                  <-chan struct{} // of a caller who makes the round trip itself
	age, silence               time.Duration
	sentBefore, receivedBefore int64
	received                   int64 // by the last inspection
}

// places says where in a round trip each key is read.
type places map[string]int

// replyAt is a position in the reply to a command. A negative index stands for the whole reply.
type replyAt struct{ cmd, index int }

type mergedScript struct {
	script     *Script
	cmd        int
	keys, args []any
	sendSource bool
	open       bool // to further calls
}

var trips = sync.Pool{New: func() any { return new(trip) }}

// command tells go-redis, and hooks that retry, not to send it again: it may have been applied.
type command struct{ *redis.Cmd }

func (command) NoRetry() bool { return true }

// begin puts t under inspection. The node's mu is held.
func (t *trip) begin(l lane, now time.Duration) {
	c := l.conn
	c.trip, c.lastUsed = t, now
	t.queue, t.age, t.silence, t.received = l.queue, 0, 0, 0
	t.sentBefore, t.receivedBefore = c.socket.sent.Load(), c.socket.received.Load()
}

func (t *trip) end() {
	clear(t.ops)
	clear(t.cmds)
	t.queue, t.cancelled = nil, nil
}

// exchange sends the ops, if the user's Limiter lets it.
func (t *trip) exchange(c *Conn, now time.Duration) error {
	t.compose(c.ctx, c.node.merging(now))
	limiter := c.node.endpoint.options.Limiter
	if limiter == nil {
		return c.exchange(t.cmds)
	}
	return tasks.Protect(func() error {
		if err := limiter.Allow(); err != nil {
			return unserved{err}
		}
		err := c.exchange(t.cmds)
		if serversFault(err) {
			limiter.ReportResult(err)
		} else {
			limiter.ReportResult(nil) // that this process gave up says nothing about Redis
		}
		return err
	})
}

func (t *trip) compose(ctx context.Context, merge merging) {
	t.cmds, t.replies, t.merged = t.cmds[:0], t.replies[:0], t.merged[:0]
	t.readKeys = nil
	readCmd := -1
	for _, op := range t.ops {
		if op.asking {
			t.cmds = append(t.cmds, redis.NewCmd(ctx, "asking"))
		}
		at := replyAt{len(t.cmds), -1}
		switch {
		case op.isRead() && (op.alone || op.asking):
			t.cmds = append(t.cmds, redis.NewStringCmd(ctx, "get", op.Key))
		case op.isRead() && merge == mergeNone:
			at.cmd = t.share(&t.readAt, op.Key, at.cmd)
			if at.cmd == len(t.cmds) {
				t.cmds = append(t.cmds, redis.NewStringCmd(ctx, "get", op.Key))
			}
		case op.isRead():
			if readCmd < 0 {
				readCmd, t.cmds = at.cmd, append(t.cmds, nil)
				t.readKeys = append(make([]any, 0, len(t.ops)+1), "mget")
			}
			next := len(t.readKeys) - 1
			at = replyAt{readCmd, t.share(&t.readAt, op.Key, next)}
			if at.index == next {
				t.readKeys = append(t.readKeys, op.Key)
			}
		case op.ttl:
			if !op.asking {
				at.cmd = t.share(&t.ttlAt, op.Key, at.cmd)
			}
			if at.cmd == len(t.cmds) {
				t.cmds = append(t.cmds, command{redis.NewCmd(ctx, "pttl", op.Key)})
			}
		case op.onEach:
			script := mergedScript{script: op.script, keys: op.args, sendSource: op.sendSource}
			t.cmds = append(t.cmds, script.command(ctx))
		case op.script != nil:
			at = t.mergeScript(op, merge == mergeNone || merge == mergeRepeatable && op.once || op.alone || op.script.alone)
		default:
			t.cmds = append(t.cmds, command{redis.NewCmd(ctx, op.args...)})
		}
		t.replies = append(t.replies, at)
	}
	if readCmd >= 0 {
		t.cmds[readCmd] = redis.NewStringSliceCmd(ctx, t.readKeys...)
	}
	for i := range t.merged {
		m := &t.merged[i]
		t.cmds[m.cmd] = m.command(ctx)
		clear(m.keys)
		clear(m.args)
	}
	clear(t.readAt)
	clear(t.ttlAt)
}

// share returns the place of an earlier read of key in this trip, or else gives it the next one.
func (t *trip) share(taken *places, key string, next int) int {
	if len(t.ops) <= 3 { // a lone call, which repeats no key
		return next
	}
	if at, ok := (*taken)[key]; ok {
		return at
	}
	if *taken == nil {
		*taken = places{}
	}
	(*taken)[key] = next
	return next
}

func (t *trip) mergeScript(op *Op, alone bool) replyAt {
	var m *mergedScript
	if !alone {
		for i := range t.merged {
			if t.merged[i].script == op.script && t.merged[i].open {
				m = &t.merged[i]
				break
			}
		}
	}
	if m == nil {
		t.merged = slices.Grow(t.merged, 1)[:len(t.merged)+1]
		m = &t.merged[len(t.merged)-1]
		*m = mergedScript{script: op.script, cmd: len(t.cmds), open: !alone, keys: m.keys[:0], args: m.args[:0]}
		t.cmds = append(t.cmds, nil)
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
