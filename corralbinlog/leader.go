package corralbinlog

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"golang.org/x/sync/errgroup"

	"github.com/corral/corral/internal/tasks"
)

const (
	renewInterval = 500 * time.Millisecond
	watchInterval = time.Second
)

// lead follows the binlog from stored until something fails. Every failure is mended in the same way:
// this instance gives up the lease, and the next to take it starts from the checkpoint in Redis.
func (f *Follower) lead(ctx context.Context, stored checkpoint) error {
	f.status.setLeader(true)
	defer f.status.setLeader(false)
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return f.keepLease(running) })
	group.Go(func() error {
		err := f.follow(running, stored, "")
		if errors.Is(err, errOtherFile) || errorCode(err) == mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG {
			return f.follow(running, stored, lostPosition)
		}
		return err
	})
	err := group.Wait()
	if errors.Is(err, errUnlogged) {
		f.status.restore(checkpoint{}) // a replay would miss what is written meanwhile
	}
	// This changes nothing if the checkpoint in Redis has moved.
	_ = f.store.save(context.WithoutCancel(ctx), f.status.checkpoint())
	return err
}

// keepLease renews the lease and stores the checkpoint.
func (f *Follower) keepLease(ctx context.Context) error {
	for renewed := time.Now(); tasks.Sleep(ctx, renewInterval, nil); {
		leader, err := f.store.lead(ctx)
		switch {
		case err != nil && time.Since(renewed) < leaseTime:
			continue
		case err != nil:
			return err
		case !leader:
			return errors.New("another instance has taken the lease")
		}
		renewed = time.Now()
		// After any other error Redis has an older checkpoint, which is safe.
		if err := f.store.save(ctx, f.status.checkpoint()); errors.Is(err, errCheckpointMoved) {
			return err
		}
	}
	return ctx.Err()
}

// follow delivers the transactions after from. Given a gap, or if it finds one, it starts instead at the
// end of the binlog, with a Clear.
func (f *Follower) follow(ctx context.Context, from checkpoint, gap cause) error {
	c, err := f.db.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	s, err := c.inspect(ctx, f.rules)
	if err != nil {
		return err
	}
	if gap == "" {
		gap, err = c.whyNotResume(ctx, from)
	}
	if err != nil {
		return err
	}
	if gap != "" {
		from = checkpoint{position: s.end, Server: s.identity}
	}
	tables := &schema{db: f.db, server: s, rules: f.rules}
	if _, err := tables.load(ctx); err != nil {
		return err
	}
	f.status.warn(errors.Join(s.wasteful, tables.misfits()))

	q := newQueue()
	r := newReader(tables, q, f.status, from, gap)
	d := &deliverer{conn: c, fence: newFence(c, s), queue: q, status: f.status}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return d.run(running) })
	group.Go(func() error { return f.watchServer(running, s) })
	group.Go(func() error {
		err := f.db.stream(running, s, from.position, func(e *replication.BinlogEvent) error { return r.read(running, e) })
		return fmt.Errorf("read the binlog: %w", c.explainDenial(err))
	})
	return group.Wait()
}

// watchServer fails once the DSN leads to another server, or to one that logs no changes. After a
// failover the old primary may keep its connections open, and send nothing but heartbeats.
func (f *Follower) watchServer(ctx context.Context, s server) error {
	for tasks.Sleep(ctx, watchInterval, nil) {
		c, err := f.db.connectTo(ctx, s)
		if err == nil {
			err = c.checkLogging(ctx)
			c.Close()
		}
		if errors.Is(err, errMoved) || errors.Is(err, errUnlogged) {
			return err
		}
	}
	return ctx.Err()
}
