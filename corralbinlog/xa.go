package corralbinlog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// preparedXA holds the changes of XA transactions: their rows are logged at PREPARE, and their COMMIT later.
type preparedXA struct {
	// xid is that of the transaction that is being read.
	xid     string
	changes map[string]changes
	size    int
}

// hold forgets what does not fit. Its COMMIT is then unknown, and clears.
func (p *preparedXA) hold(c changes) {
	p.take(p.xid)
	if p.size+c.size+transactionOverhead > maxChanges {
		return
	}
	if p.changes == nil {
		p.changes = map[string]changes{}
	}
	p.changes[p.xid] = c
	p.size += c.size + transactionOverhead
}

func (p *preparedXA) take(xid string) (changes, bool) {
	c, known := p.changes[xid]
	if known {
		delete(p.changes, xid)
		p.size -= c.size + transactionOverhead
	}
	return c, known
}

// readXA takes a statement that the server has written itself, such as "xa commit x'61',x”,1".
func (r *reader) readXA(text string) (ends bool) {
	verb, xid, _ := strings.Cut(strings.TrimPrefix(text, "xa "), " ")
	switch verb {
	case "end":
		r.prepared.xid = xid
		return false
	case "rollback":
		r.prepared.take(xid)
		return true
	}
	held, known := r.prepared.take(xid)
	r.current.merge(&held)
	r.current.xid = xid
	if !known {
		r.current.clear(unknownXA, r.schema.rules...)
	}
	return true
}

// finishedXA returns how many of the transactions come before the first XA COMMIT that is still under
// way. MariaDB, and MySQL before 8.0.30, make its rows visible only after it has passed the other fences.
func (c *conn) finishedXA(ctx context.Context, transactions []*transaction) (int, error) {
	if !slices.ContainsFunc(transactions, func(t *transaction) bool { return t.xid != "" }) {
		return len(transactions), nil
	}
	rows, err := c.query(ctx, "XA RECOVER")
	if code := errorCode(err); code == mysql.ER_XAER_RMERR || code == mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR {
		return len(transactions), nil // MySQL wants XA_RECOVER_ADMIN, which only its old versions need here
	}
	unfinished := map[string]bool{}
	for _, row := range rows {
		format, split, data := row[0], min(int(number(row[1])), len(row[3])), row[3]
		unfinished[fmt.Sprintf("x'%x',x'%x',%s", data[:split], data[split:], format)] = true
	}
	return leading(transactions, func(t *transaction) bool { return !unfinished[t.xid] }), err
}
