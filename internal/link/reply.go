package link

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/mono"
)

const (
	maxAttempts  = 3
	maxRedirects = 6
	// oneKeyFor is how long commands keep to one key after one of several was refused. The refusal
	// may have been a passing one.
	oneKeyFor = 10 * time.Second
)

// merging is which ops may share a command.
type merging uint8

const (
	mergeNone       merging = iota
	mergeRepeatable         // an op that is sent only once would be lost if the command were refused
	mergeAll
)

func (n *Node) merging(now time.Duration) merging {
	switch {
	case n.client.cluster != nil || int64(now) < n.oneKeyUntil.Load():
		return mergeNone
	case !n.mergesScripts.Load():
		return mergeRepeatable
	}
	return mergeAll
}

// failed handles a round trip that got no answer. Its ops are sent again if another connection may
// do better, unless that has opened the breaker. n.mu is held.
func (n *Node) failed(c *Conn, t *trip, cause error) {
	n.lastTook = inspectInterval
	if isA[brokenError](cause) {
		n.broke(c, cause)
	}
	err := n.health.explain(cause)
	if c.ctx.Err() == nil || errors.Is(cause, errTooSlow) {
		finishAll(t.ops, err)
		return
	}
	sent := c.socket.sent.Load() > t.sentBefore
	var again []*Op
	for _, op := range t.ops {
		op.attempts++
		if op.once && sent || op.attempts >= maxAttempts {
			op.finish(err)
		} else {
			again = append(again, op)
		}
	}
	n.requeue(again, t.queue)
}

// deliver gives each op its reply, or sends it again in a way that Redis may accept.
func (t *trip) deliver(c *Conn) {
	number, now := c.node.client.trips.Add(1), time.Now().UnixMilli()
	for i, op := range t.ops {
		op.trip, op.place, op.AnsweredAt = number, uint16(t.replies[i].cmd), now
		op.Err, op.Server = op.take(t.cmds[t.replies[i].cmd], t.replies[i].index), c.serverID
	}
	t.learnSizes()

	n := c.node
	var again map[*Node][]*Op
	for i, op := range t.ops {
		if op.Err == nil {
			n.accepted(op, t.cmds[t.replies[i].cmd])
			op.finish(nil)
			continue
		}
		next := n.refused(op, t.cmds[t.replies[i].cmd])
		if next == nil {
			op.finish(op.Err)
			continue
		}
		if again == nil {
			again = map[*Node][]*Op{}
		}
		op.Err, op.trip, again[next] = nil, 0, append(again[next], op)
	}
	for next, ops := range again {
		next.mu.Lock()
		next.requeue(ops, t.queue)
		next.dispatch()
		next.mu.Unlock()
	}
}

func (t *trip) learnSizes() {
	start := 0
	for i, op := range t.ops {
		if last := i == len(t.ops)-1; last || t.ops[i+1].call != op.call || t.ops[i+1].link != op.link {
			op.link.sizes.learn(t.ops[start : i+1])
			start = i + 1
		}
	}
}

// accepted learns from a success which commands the node takes.
func (n *Node) accepted(op *Op, cmd redis.Cmder) {
	switch {
	case op.alone:
		n.oneKeyUntil.Store(int64(mono.Now() + oneKeyFor))
	case op.script != nil && !n.mergesScripts.Load() && isMerged(op, cmd):
		n.mergesScripts.Store(true)
	}
}

// refused handles an op that got an error in the reply to cmd, and returns the node on which to try
// it again, or nil.
func (n *Node) refused(op *Op, cmd redis.Cmder) *Node {
	if next := n.redirect(op); next != nil {
		return next
	}
	whole := cmd.Err() != nil // not just the op's part of a script
	if whole && op.script != nil && !op.sendSource && redis.HasErrorPrefix(op.Err, "NOSCRIPT") {
		op.sendSource = true
		return n
	}
	// Sharded services refuse commands of several keys in words of their own, so any refusal is
	// worth a try with one key. Only CROSSSLOT proves that the command has not run, though.
	if whole && isMerged(op, cmd) {
		n.mergesScripts.Store(false)
		if !op.once || redis.HasErrorPrefix(op.Err, "CROSSSLOT") {
			op.alone = true
			return n
		}
	}
	if !redis.IsOOMError(op.Err) {
		n.suspectDemotion()
	}
	return nil
}

// isMerged reports whether cmd is an MGET, or a script for op and others.
func isMerged(op *Op, cmd redis.Cmder) bool {
	if op.script != nil {
		return !op.onEach && cmd.Args()[2] != 1
	}
	_, mget := cmd.(*redis.StringSliceCmd)
	return mget
}

// redirect returns the Cluster node to which op's error sends it, or nil.
func (n *Node) redirect(op *Op) *Node {
	cluster := n.client.cluster
	if cluster == nil || op.redirects == maxRedirects {
		return nil
	}
	addr, moved := redis.IsMovedError(op.Err)
	if moved {
		cluster.reload()
	} else {
		var ask bool
		addr, ask = redis.IsAskError(op.Err)
		if !ask {
			return nil
		}
	}
	op.asking = !moved
	op.redirects++
	return cluster.nodeAt(addr, n)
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
	case *redis.StringCmd:
		o.Text = cmd.Val()
	case *redis.StringSliceCmd:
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
