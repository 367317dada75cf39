package corral

import "time"

// WithFirstPoll delays a waiter's first look at Redis, so that a test can tell a message from a poll.
func WithFirstPoll(d time.Duration) Setting { return func(c *config) { c.firstPoll = d } }

// WithAuditDelay sets how long the audit waits before it believes a difference.
func WithAuditDelay(d time.Duration) Setting { return func(c *config) { c.auditDelay = d } }
