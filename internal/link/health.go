package link

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	probeInterval = 50 * time.Millisecond
	dialAllowance = 500 * time.Millisecond
	// maxAttempts bounds how often a failure is put down to something other than the node.
	maxAttempts = 6
)

// health is a node's breaker. It opens when Redis makes no progress, and a probe closes it.
type health struct {
	down        atomic.Pointer[error]
	lastAnswer  atomic.Int64 // on the mono clock
	fastest     atomic.Int64 // the quickest round trip seen
	lastTook    atomic.Int64
	failures    atomic.Int32 // in a row; round trips that were out together count once
	lastFailure atomic.Int64
	restarts    atomic.Uint64
}

// Down reports whether the node's breaker is open.
func (n *Node) Down() bool { return n.down.Load() != nil }

// Restarts counts the signs that the node has restarted or been replaced, and may have lost writes.
func (n *Node) Restarts() uint64 { return n.restarts.Load() }

// NoteRestart records such a sign.
func (n *Node) NoteRestart() { n.restarts.Add(1) }

func (n *Node) answered(start time.Duration) {
	now := mono.Now()
	n.lastAnswer.Store(int64(now))
	took := int64(now - start)
	n.lastTook.Store(took)
	if best := n.fastest.Load(); took < best || best == 0 {
		n.fastest.Store(took)
	}
	if n.failures.Load() != 0 {
		n.failures.Store(0)
	}
}

// refused takes note of an error reply.
func (n *Node) refused(err error) {
	if redis.IsReadOnlyError(err) || redis.IsLoadingError(err) ||
		redis.IsClusterDownError(err) || redis.IsMasterDownError(err) {
		n.NoteRestart()
	}
	// A demoted primary runs a script and then refuses its write, without a redirect and in words that
	// differ between servers.
	if !redis.IsOOMError(err) {
		n.reloadLayout()
	}
}

func (n *Node) reloadLayout() {
	if n.link.cluster != nil {
		n.link.cluster.ReloadState(n.ctx) // in the background
	}
}

// failed handles a round trip that got no answer: it is tried again, or the breaker opens.
func (n *Node) failed(ops []*Op, start time.Duration, cause error) {
	err := n.noAnswer(cause)
	timeout, now := n.link.timeout, mono.Now()
	if last := n.lastFailure.Load(); int64(start) > last && n.lastFailure.CompareAndSwap(last, int64(now)) {
		n.failures.Add(1)
	}
	failures := n.failures.Load()

	var excused bool
	switch {
	case !isTimeout(cause):
		n.NoteRestart()
		excused = failures < maxAttempts // each pooled connection may be dead once
	case now-time.Duration(n.lastAnswer.Load()) < timeout/2:
		excused = true // other round trips get through: this one was too large, or unlucky
		n.replySize.Store(min(4*n.replySize.Load()+firstGuess, maxTripBytes))
	default:
		excused = failures < maxAttempts && starved(now-start, timeout)
	}
	if !excused {
		n.open(ops[0].Key, err)
		finishAll(ops, err)
		return
	}
	var again []*Op
	for _, op := range ops {
		if op.attempts++; op.once || op.attempts >= maxAttempts {
			op.finish(err)
		} else {
			again = append(again, op)
		}
	}
	n.requeue(again)
}

func (n *Node) noAnswer(cause error) error {
	return fmt.Errorf("no answer from Redis at %s: %w", n.addr, cause)
}

func isTimeout(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
}

// starved reports whether this process, paused or short of CPU, may have caused a timeout itself.
func starved(elapsed, timeout time.Duration) bool {
	before := mono.Now()
	for range 4 { // one turn through the run queue may be lucky
		if elapsed > timeout+timeout/4 || mono.Now()-before > timeout/20 {
			return true
		}
		runtime.Gosched()
	}
	return false
}

func (n *Node) open(key string, err error) {
	n.mu.Lock()
	opened := n.down.CompareAndSwap(nil, &err)
	queued := n.queue
	n.queue = nil
	n.mu.Unlock()
	finishAll(queued, err)
	if opened {
		n.NoteRestart()
		n.link.tasks.Go(func() { n.probe(key) })
	}
}

// probe closes the breaker as soon as Redis answers anything. It also finds the real cause: go-redis
// dials a refused port again and again, so a round trip's own limit shows only a timeout.
func (n *Node) probe(key string) {
	for first := true; ; first = false {
		n.reloadLayout() // a replica may have taken over
		ctx, cancel := context.WithTimeout(n.ctx, n.link.timeout+dialAllowance)
		err := n.exchange(ctx, n.client, []redis.Cmder{command{redis.NewCmd(ctx, "pttl", key)}})
		cancel()
		if err != nil && n.ctx.Err() == nil {
			n.down.Store(new(n.noAnswer(err)))
		}
		if first {
			n.link.report(n.addr, *n.down.Load())
		}
		switch {
		case err == nil:
			n.fastest.Store(0)
			n.failures.Store(0)
			n.down.Store(nil)
			n.link.report(n.addr, nil)
			return
		case errors.Is(err, redis.ErrClosed) && n.raw != nil && n.link.cluster != nil:
			n.link.nodes.Delete(n.raw) // it has left the cluster
			n.retire()
			n.link.report(n.addr, nil)
			return
		}
		if !tasks.Sleep(n.ctx, probeInterval, nil) {
			return
		}
	}
}
