package corralbinlog

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// A server sends a transaction before its rows can be read; under semi-sync, for as long as no replica
// confirms it. An invalidation in between would let the old row be cached again.
//
// A fence returns how many of the first transactions in the queue are visible to a new query.
type fence interface {
	visible(ctx context.Context, queued []*transaction) (int, error)
}

func newFence(c *conn, s server) fence {
	if s.mariaDB {
		return &mariaDBFence{conn: c}
	}
	return mySQLFence{c}
}

// leading counts the transactions before the first that fails the test.
func leading(transactions []*transaction, test func(*transaction) bool) int {
	for i, t := range transactions {
		if !test(t) {
			return i
		}
	}
	return len(transactions)
}

// mySQLFence finds a transaction's GTID in gtid_executed.
//
// For one without a GTID, it counts. A transaction owns a GTID, or counts as anonymous, from when it is
// logged until it is visible, and transactions become visible in the order of the log. So if n are under
// way, one that has n others behind it in the log is not among them.
type mySQLFence struct{ conn *conn }

func (f mySQLFence) visible(ctx context.Context, queued []*transaction) (int, error) {
	var executed, owned string
	var ordered bool
	row := f.conn.QueryRowContext(ctx, "SELECT @@GLOBAL.gtid_executed, @@GLOBAL.gtid_owned, @@GLOBAL.binlog_order_commits")
	if err := row.Scan(&executed, &owned, &ordered); err != nil {
		return 0, err
	}
	if queued[0].gtid != nil {
		return inGTIDSet(queued, executed)
	}
	status, err := f.conn.show(ctx, "SESSION STATUS", "Ongoing_anonymous_transaction_count")
	if err != nil {
		return 0, err
	}
	anonymous, ok := status["ongoing_anonymous_transaction_count"]
	if !ok {
		return 0, errors.New("the server does not say how many commits are under way")
	}
	underWay := strings.Count(owned, "#") + int(number(anonymous))
	if underWay > 0 && !ordered {
		return 0, nil
	}
	visible := len(queued)
	for ; visible > 0 && underWay > 0; visible-- {
		if queued[visible-1].isCommit {
			underWay--
		}
	}
	return visible, nil
}

func inGTIDSet(queued []*transaction, text string) (int, error) {
	parsed, err := mysql.ParseMysqlGTIDSet(text)
	if err != nil {
		return 0, err
	}
	set := *parsed.(*mysql.MysqlGTIDSet)
	return leading(queued, func(t *transaction) bool {
		g := t.gtid
		return g != nil && set[[16]byte(g.SID)][g.Tag].Contain(mysql.IntervalSlice{{Start: g.GNO, Stop: g.GNO + 1}})
	}), nil
}

// calmPeriod is how long MariaDB must show no stalled commit, when nothing better proves one visible.
const calmPeriod = 50 * time.Millisecond

// mariaDBFence reads the snapshot position, which each commit sets to its own end as it becomes visible.
//
// Being past a transaction is not enough: a rotation of the log also moves that position, even past a
// commit that is stalled. So the position must be exactly the end of a transaction. Failing that, as when
// the follower is far behind, the transactions are put on probation.
type mariaDBFence struct {
	conn *conn
	// proven is the sequence number of the last transaction that is known to be visible.
	proven uint64
	// previous is the last snapshot position, whose transaction may have been read only since.
	previous  position
	probation probation
}

// probation covers the transactions that had been read when it began.
type probation struct {
	last      uint64
	end       position
	groups    uint64
	calmSince time.Time
}

func (f *mariaDBFence) visible(ctx context.Context, queued []*transaction) (int, error) {
	status, err := f.conn.show(ctx, "SESSION STATUS",
		"Binlog_snapshot_file", "Binlog_snapshot_position", "Binlog_group_commits", "Rpl_semi_sync_master_wait_sessions")
	if err != nil {
		return 0, err
	}
	snapshot := position{status["binlog_snapshot_file"], number(status["binlog_snapshot_position"])}
	groups, stalled := number(status["binlog_group_commits"]), number(status["rpl_semi_sync_master_wait_sessions"]) > 0

	for _, t := range queued {
		if t.isCommit && (t.end.position == snapshot || t.end.position == f.previous) {
			f.proven = max(f.proven, t.sequence)
		}
	}
	f.previous = snapshot
	f.probation.observe(snapshot, stalled)
	if f.probation.isOver(groups) {
		f.proven = max(f.proven, f.probation.last)
	}
	if f.probation.last <= f.proven {
		last := queued[len(queued)-1]
		f.probation = probation{last: last.sequence, end: last.end.position, groups: groups}
		f.probation.observe(snapshot, stalled)
	}
	return leading(queued, func(t *transaction) bool { return t.sequence <= f.proven }), nil
}

func (p *probation) observe(snapshot position, stalled bool) {
	if stalled || snapshot.compare(p.end) < 0 {
		p.calmSince = time.Time{}
	} else if p.calmSince.IsZero() {
		p.calmSince = time.Now()
	}
}

func (p *probation) isOver(groups uint64) bool {
	// Of the groups of commits that are logged, at most two are not yet visible.
	return groups >= p.groups+2 || !p.calmSince.IsZero() && time.Since(p.calmSince) >= calmPeriod
}
