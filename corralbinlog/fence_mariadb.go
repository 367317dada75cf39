package corralbinlog

import (
	"context"
	"time"
)

const (
	// calmPeriod is how long a commit that waits for neither the disk nor a replica may take to become visible.
	calmPeriod = 100 * time.Millisecond
	// longCalmPeriod applies while the snapshot position is before the end of the log. Usually a commit
	// is then under way, but one that was overtaken by a checkpoint event leaves it there for good.
	longCalmPeriod = 10 * calmPeriod
)

// mariaDBFence reads the snapshot position, which each commit sets to its own end as it becomes visible.
//
// Being past a transaction is not enough: a rotation or a checkpoint event moves that position too, even
// past a commit that is stalled. So it must be exactly the end of a transaction. Failing that, as when the
// follower is far behind, the fence sets a barrier.
type mariaDBFence struct {
	conn   *conn
	server server
	// proven is a position before which everything is visible.
	proven position
	// previous is the last sample, whose transaction may have been read only since.
	previous sample
	// A commit sets only the offset. So one that is overtaken by a rotation leaves the old file's offset
	// beside the new file's name, where a later commit may end. trustFrom is the count of groups from
	// which that is over.
	trustFrom uint64
	barrier   *barrier
}

// sample is the state of the server's commits at one moment.
type sample struct {
	snapshot position
	groups   uint64 // of commits, that have become visible
	stalled  bool   // by semi-sync
	trusted  bool   // the snapshot's offset belongs to its file
	taken    time.Time
}

// barrier covers the log up to end. Reading its end takes the log's lock, which a group of commits holds
// through all its disk writes, and until it is the next to become visible. So after that at most one
// group before end is not visible, and it waits for nothing but semi-sync and the processor.
type barrier struct {
	end    position
	groups uint64
	calm   time.Duration
}

func (f *mariaDBFence) visible(ctx context.Context, queued []*transaction) (int, error) {
	now, err := f.sample(ctx)
	if err != nil {
		return 0, err
	}
	before := f.previous
	if now.snapshot.File != before.snapshot.File {
		f.trustFrom = now.groups + 2 // the next group may be the one that was overtaken
	}
	now.trusted = now.groups >= f.trustFrom
	f.previous = now

	for _, t := range queued {
		if now.proves(t) || before.proves(t) {
			f.prove(t.end.position)
		}
	}
	f.watchBarrier(before, now)
	n := leading(queued, func(t *transaction) bool { return t.empty() || t.end.compare(f.proven) <= 0 })

	newFile := f.trustFrom > now.groups+1
	missed := n < len(queued) && (!queued[n].isCommit || queued[n].end.compare(before.snapshot) <= 0)
	// A long stall may hold the log's lock.
	blocked := now.stalled && now.groups == before.groups
	if f.barrier == nil && (newFile || missed) && !blocked {
		err = f.setBarrier(ctx)
	}
	return n, err
}

func (f *mariaDBFence) sample(ctx context.Context) (sample, error) {
	status, err := f.conn.show(ctx, "SESSION STATUS",
		"Binlog_snapshot_file", "Binlog_snapshot_position", "Binlog_group_commits", "Rpl_semi_sync_master_wait_sessions")
	return sample{
		snapshot: position{status["binlog_snapshot_file"], number(status["binlog_snapshot_position"])},
		groups:   number(status["binlog_group_commits"]),
		stalled:  number(status["rpl_semi_sync_master_wait_sessions"]) > 0,
		taken:    time.Now(),
	}, err
}

func (s sample) proves(t *transaction) bool {
	return s.trusted && t.isCommit && t.end.position == s.snapshot
}

func (f *mariaDBFence) prove(p position) {
	if p.compare(f.proven) > 0 {
		f.proven = p
	}
}

func (f *mariaDBFence) setBarrier(ctx context.Context) error {
	log, err := f.conn.logStatus(ctx, f.server)
	if err != nil {
		return err
	}
	after, err := f.sample(ctx)
	f.barrier = &barrier{end: log.end, groups: after.groups}
	return err
}

// watchBarrier ends the barrier when another group has become visible. On a server where none does,
// nothing tells a finished commit from one that is about to finish, and time must stand in for proof.
func (f *mariaDBFence) watchBarrier(before, now sample) {
	b := f.barrier
	if b == nil {
		return
	}
	// A long gap counts for little, since the whole server may have been paused.
	b.calm += min(now.taken.Sub(before.taken), maxPollInterval)
	if now.stalled {
		b.calm = 0
	}
	enough := calmPeriod
	if now.snapshot.compare(b.end) < 0 {
		enough = longCalmPeriod
	}
	if now.groups == b.groups && b.calm < enough {
		return
	}
	f.prove(b.end)
	if b.end.File == now.snapshot.File {
		f.trustFrom = min(f.trustFrom, now.groups+1)
	}
	f.barrier = nil
}
