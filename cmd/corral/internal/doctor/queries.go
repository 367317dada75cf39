package doctor

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/corral/corral/cmd/corral/internal/show"
	"github.com/corral/corral/cmd/corral/internal/target"
)

const (
	snapshotStep = 100 * time.Millisecond
	topQueries   = 5
	// processList bounds what one snapshot can transfer.
	processList = `SELECT IFNULL(DB, ''), LEFT(INFO, 4096) FROM information_schema.PROCESSLIST
		WHERE COMMAND IN ('Query', 'Execute') AND INFO IS NOT NULL AND ID <> CONNECTION_ID() LIMIT 5000`
)

// queryWatch counts the identical reads that MySQL runs at once.
type queryWatch struct {
	Queries
	peaks     map[string]Query // by text without literals
	failure   string
	ownerOnly bool // the user sees only its own connections
}

func (w *queryWatch) run(ctx context.Context, to *target.MySQL, span time.Duration) {
	w.Addr, w.peaks = show.Text(to.Addr(), 100), map[string]Query{}
	db, err := to.Open()
	if err != nil {
		w.failure = to.Explain(err)
		return
	}
	defer db.Close()
	for range ticks(ctx, span, snapshotStep) {
		if err := w.snapshot(ctx, db); err != nil {
			// Failed logins count against the account, and a drowning server needs no more of them.
			w.failure = to.Explain(err)
			return
		}
	}
	w.ownerOnly = lacksProcessPrivilege(ctx, db)
}

func (w *queryWatch) snapshot(ctx context.Context, db *sql.DB) error {
	rows, err := db.QueryContext(ctx, processList)
	if err != nil {
		return err
	}
	defer rows.Close()
	copies := map[[2]string]int{}
	for rows.Next() {
		var schema, text string
		if err := rows.Scan(&schema, &text); err != nil {
			return err
		}
		statement := parseStatement(text)
		if !statement.isRead() {
			continue
		}
		identity := [2]string{schema, statement.exact}
		copies[identity]++
		if copies[identity] > w.peaks[statement.masked].Copies {
			w.peaks[statement.masked] = Query{show.Text(statement.masked, 600), copies[identity], statement.prepared}
		}
	}
	if err := rows.Err(); err != nil {
		return err
	}
	w.Snapshots++
	w.keepTop()
	return nil
}

func (w *queryWatch) keepTop() {
	w.Top = slices.SortedFunc(maps.Values(w.peaks), func(a, b Query) int {
		return cmp.Or(b.Copies-a.Copies, cmp.Compare(a.Text, b.Text))
	})
	w.Top = w.Top[:min(len(w.Top), topQueries)]
	maps.DeleteFunc(w.peaks, func(_ string, q Query) bool { return !slices.Contains(w.Top, q) })
}

// lacksProcessPrivilege is false when in doubt: a server that runs without accounts has no grants to show.
func lacksProcessPrivilege(ctx context.Context, db *sql.DB) bool {
	rows, err := db.QueryContext(ctx, "SHOW GRANTS")
	if err != nil {
		return false
	}
	defer rows.Close()
	for rows.Next() {
		var grant string
		if rows.Scan(&grant) != nil {
			return false
		}
		privileges, _, global := strings.Cut(grant, " ON *.* ")
		if global && (strings.Contains(privileges, "PROCESS") || strings.Contains(privileges, "ALL PRIVILEGES")) {
			return false
		}
	}
	return rows.Err() == nil
}

func (w *queryWatch) describe(report *Report) {
	if w.Snapshots > 0 {
		report.MySQL = &w.Queries
	}
	switch {
	case w.Addr == "":
		report.Notes = append(report.Notes, "Breakdown shows only in the database: add --mysql to look for it.")
	case w.failure != "":
		report.Skipped = append(report.Skipped, fmt.Sprintf("The queries on MySQL at %s: %s", w.Addr, w.failure))
	case w.ownerOnly:
		report.Notes = append(report.Notes, "This MySQL user lacks the PROCESS privilege, so only its own queries were seen.")
	}
}
