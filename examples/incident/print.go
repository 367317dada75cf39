package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
)

const barWidth = 14

// warnings prints each of the Loaders' warnings once, not once for each instance.
type warnings struct {
	slog.Handler
	seen sync.Map
}

func (*warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (w *warnings) WithAttrs([]slog.Attr) slog.Handler             { return w }

func (w *warnings) Handle(_ context.Context, record slog.Record) error {
	if _, seen := w.seen.LoadOrStore(record.Message, true); !seen {
		fmt.Fprintf(os.Stderr, "[%s]\n\n", record.Message)
	}
	return nil
}

func newTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

func printStage(out io.Writer, s *stage) {
	redis := fmt.Sprintf("%s, keys *%s*", s.redis.Addr, s.id)
	if s.embedded != nil {
		redis = "an embedded stand-in, much slower than Redis (-redis names a real one)"
	}
	table := newTable(out)
	fmt.Fprintf(table, "Redis:\t%s\nDatabase:\t%s\n\n", redis, s.db.describe())
	table.Flush()
}

func printReplayPlan(out io.Writer, s *stage) {
	fmt.Fprintf(out, "%d policies are written together with a TTL of %v, which stands for an hour.\n"+
		"Every cache gets: %d instances with %d database connections each, a query of %v, and the same\n"+
		"%s reads a second, %.0f%% of them for one region.\n",
		regions, s.ttl, instances, connections, queryTime, commas(s.rate), 100*hotShare)
}

func printChart(out io.Writer, naive, corral timeline) {
	row := func(label string, left, right string) { fmt.Fprintf(out, "%6s  %-44s │ %s\n", label, left, right) }
	columns := func(queries, copies, hits, p99 string) string {
		return fmt.Sprintf("%-*s %6s %7s %8s", barWidth+6, queries, copies, hits, p99)
	}
	scale := max(naive.peak, corral.peak, 1)
	cells := func(queries, copies int, hitRate float64, p99 time.Duration) string {
		bar := strings.Repeat("█", (queries*barWidth+scale-1)/scale)
		return columns(fmt.Sprintf("%5s %s", commas(queries), bar), commas(copies), percent(hitRate, 1), millis(p99))
	}
	second := func(s span) string { return cells(s.queries, s.mostCopies, s.hitRate(), s.p99) }
	worst := func(t timeline) string {
		hitRate, p99 := t.worst()
		return cells(t.peak, t.total.mostCopies, hitRate, p99)
	}

	row("", "naive cache-aside", "corral")
	heading := columns("queries", "copies", "hits", "p99")
	row("second", heading, heading)
	for i := range naive.perSecond {
		row(strconv.Itoa(i+1), second(naive.perSecond[i]), second(corral.perSecond[i]))
	}
	row("worst", worst(naive), worst(corral))
	row("total", fmt.Sprintf("%5s", commas(naive.total.queries)), fmt.Sprintf("%5s", commas(corral.total.queries)))
	fmt.Fprint(out, "\ncopies: the most of one query at once, running or waiting for a connection.\n"+
		"worst: its queries are those of the busiest second, wherever that starts.\n")
}

func printFloods(out io.Writer, labels []string, floods ...flooded) {
	table := newTable(out)
	fmt.Fprintln(table, "\treads\tqueries\tshare\tmost nulls in Redis")
	for i, f := range floods {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", labels[i], commas(f.ids), commas(f.queries), percent(f.share(), 2), commas(f.mostNulls))
	}
	table.Flush()
}

func printSummary(out io.Writer, r findings) {
	table := newTable(out)
	fmt.Fprintln(table, "\n\tnaive\tcorral")
	row := func(label string, naive, corral int) {
		fmt.Fprintf(table, "%s\t%s\t%s\n", label, commas(naive), commas(corral))
	}
	row("queries in the busiest second", r.naive.peak, r.corral.peak)
	row("most copies of one query at once", r.naive.total.mostCopies, r.corral.total.mostCopies)
	row("most keys that expire in one second (1 h TTL, default jitter)", r.naiveExpiring, r.corralExpiring)
	table.Flush()
	fmt.Fprintf(out, "\nWith a batch function, %d cold keys cost %d queries for %s Gets at once, and %d for %d GetManys.\n",
		regions, r.rebuildByGet, commas(regions*instances), r.rebuildByGetMany, instances)
}

func printAudited(out io.Writer, w forgotten) {
	fmt.Fprintf(out, "\nMeanwhile, someone set a cached rate to %d in the database, and did not call Invalidate.\n"+
		"The next read gave %d, with an hour to live. After %.1f s, WithAudit(1) logged:\n  %sReads then gave %d.\n",
		w.written, w.readAtOnce, w.repairedAfter.Seconds(), w.log, w.readLater)
}

func printFollowed(out io.Writer, w followed) {
	if w.unavailable != nil {
		fmt.Fprintf(out, "\nA binlog follower would have prevented that. None was run: %v\n", w.unavailable)
		return
	}
	fmt.Fprintf(out, "\nWith a binlog follower, and no audit, the rate was set to %d in the same way.\n"+
		"Another instance read it %s after the commit.\n", w.written, millis(w.freshAfter))
}

func commas(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", commas(n/1000), n%1000)
}

func percent(share float64, decimals int) string { return fmt.Sprintf("%.*f%%", decimals, 100*share) }

func millis(d time.Duration) string { return fmt.Sprintf("%.0f ms", d.Seconds()*1000) }
