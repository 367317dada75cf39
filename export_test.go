package corral

import (
	"context"
	"time"
)

// WithFirstPoll delays a waiter's first look at Redis, so that a test can tell a message from a poll.
func WithFirstPoll(d time.Duration) Setting { return func(c *config) { c.firstPoll = d } }

// WithAuditDelay sets how long the audit waits before it believes a difference.
func WithAuditDelay(d time.Duration) Setting { return func(c *config) { c.auditDelay = d } }

// AwaitFills returns once Redis has answered the fills that reads of these keys have left on their way.
func (l *Loader[K, V]) AwaitFills(keys ...K) {
	for _, key := range keys {
		r := new(pooledRead)
		if err := l.keys.describe(key, r); err == nil {
			_ = l.misses.OutwaitFills(context.Background(), r.read.Alone())
		}
	}
}
