package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/link"
)

const deniedRetry = 500 * time.Millisecond

// client holds the trackers on one go-redis client. Each prefix has its own, with its own records,
// because a Redis user may have no rights outside it.
type client struct {
	link *link.Link

	mu       sync.Mutex
	trackers []*Tracker // never changed in place; one that is closing stays until it has left its records
}

// Open returns the tracker of l's client for a prefix. Each call needs a Release, before l closes.
func Open(l *link.Link, prefix string) *Tracker {
	c := link.Shared(l, func(own *link.Link) *client {
		c := &client{link: own}
		own.Client().OnConnect(c.check)
		return c
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.trackers {
		if t.prefix == prefix && t.users > 0 {
			t.users++
			return t
		}
	}
	t := newTracker(c, prefix)
	c.trackers = append(slices.Clip(c.trackers), t)
	c.link.Client().Recheck()
	return t
}

// Release undoes Open. The last takes the client off the records, so that no failover waits for it.
func (t *Tracker) Release(ctx context.Context) {
	c := t.client
	c.mu.Lock()
	t.users--
	last := t.users == 0
	c.mu.Unlock()
	if !last {
		return
	}
	t.leave(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trackers = slices.DeleteFunc(slices.Clone(c.trackers), func(other *Tracker) bool { return other == t })
}

// Close is for link.Shared.
func (*client) Close() {}

// check runs on each connection before it carries anything else, and again after a Recheck.
func (c *client) check(_ context.Context, conn *link.Conn) error {
	c.mu.Lock()
	trackers := c.trackers
	c.mu.Unlock()
	for _, t := range trackers {
		err := t.check(conn)
		if redis.IsPermissionError(err) {
			err = t.excuseIfLockedOut(conn, err)
		}
		if err != nil {
			for _, each := range trackers {
				each.noteFailedCheck(conn.Node())
			}
			return fmt.Errorf("checking whether Redis has lost data: %w", err)
		}
	}
	return nil
}

func (t *Tracker) noteFailedCheck(node *link.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.watches {
		w.checkFailed = w.checkFailed || w.node == node
	}
}

func (t *Tracker) check(conn *link.Conn) error {
	if !t.link.Sharded() {
		return t.watchFor(conn, 0).check(conn, 0)
	}
	index, err := t.findRecord(conn)
	switch {
	case err == nil:
		return t.watchFor(conn, index).check(conn, index)
	case errors.Is(err, errNoRecordKey) && startedEmpty(conn):
		return nil // a new node, which is being given its first slots
	}
	return err
}

// excuseIfLockedOut returns nil if the user may no more read the caches than their record. They then
// get no old row, and need not stop the caches of other prefixes.
func (t *Tracker) excuseIfLockedOut(conn *link.Conn, refusal error) error {
	var reads []link.Op
	t.mu.Lock()
	for c := range t.caches {
		reads = append(reads, link.Command(c.Space.Generation(0), "get", c.Space.Generation(0)))
	}
	if t.lockedOut == nil {
		t.lockedOut = time.AfterFunc(deniedRetry, func() { // the right may be granted
			t.mu.Lock()
			defer t.mu.Unlock()
			t.lockedOut = nil
			t.link.Client().Recheck()
		})
	}
	t.mu.Unlock()
	conn.Run(reads)
	if slices.ContainsFunc(reads, func(op link.Op) bool { return !redis.IsPermissionError(op.Err) }) {
		return refusal
	}
	return nil
}
