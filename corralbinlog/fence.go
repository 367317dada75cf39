package corralbinlog

import (
	"context"
	"errors"
	"strings"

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
		return &mariaDBFence{conn: c, server: s}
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
