package doctor

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/corral/corral/cmd/corral/internal/show"
)

const (
	maxIntervalRows = 10
	maxPrefixRows   = 10
	barWidth        = 20
)

var headlines = map[Verdict]string{
	RedisDown:       "REDIS DOWN OR TIMING OUT",
	Avalanche:       "AVALANCHE",
	Breakdown:       "BREAKDOWN",
	Penetration:     "PENETRATION",
	AvalancheToCome: "AVALANCHE TO COME",
	Inconclusive:    "INCONCLUSIVE",
	Healthy:         "HEALTHY",
}

// Print writes the report for a person. The verdict comes last, next to the prompt.
func (r *Report) Print(w io.Writer) {
	r.printTraffic(w)
	r.printSample(w)
	r.printQueries(w)
	for _, note := range r.Notes {
		show.Paragraph(w, "Note: ", note)
	}
	for _, skipped := range r.Skipped {
		show.Paragraph(w, "Not checked: ", skipped)
	}
	for _, f := range r.Findings {
		fmt.Fprintf(w, "\n%s: %s\n", headlines[f.Verdict], f.Summary)
		printList(w, "  Evidence  ", f.Evidence)
		printList(w, "  Cure      ", f.Cures)
	}
}

func printList(w io.Writer, label string, items []string) {
	for _, item := range items {
		show.Paragraph(w, label, item)
		label = strings.Repeat(" ", len(label))
	}
}

// printTable writes a title, and rows whose cells are separated by tabs.
func printTable(w io.Writer, title string, rows []string) {
	fmt.Fprintln(w, title)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, "  "+row)
	}
	table.Flush()
	fmt.Fprintln(w)
}

func (r *Report) printTraffic(w io.Writer) {
	if len(r.Intervals) == 0 {
		return
	}
	first, sum := r.Nodes[0], total(r.Intervals)
	title := fmt.Sprintf("Redis %s at %s, answering in %.1f ms", first.Version, first.Addr, first.MedianMS)
	if len(r.Nodes) > 1 {
		title = fmt.Sprintf("Redis Cluster with %d primaries", len(r.Nodes))
	}
	if sum.reads()+sum.lost() == 0 {
		printTable(w, title, []string{"no reads, expiries or evictions seen in " + show.Span(r.Intervals[len(r.Intervals)-1].EndMS)})
		return
	}
	rows := []string{"TIME\tHITS\tMISSES\tEXPIRED\tEVICTED\tKEYS\tHIT RATE"}
	if r.servesCorral() {
		rows[0] += ", WITH BOOKKEEPING"
	}
	for group := range slices.Chunk(r.Intervals, (len(r.Intervals)+maxIntervalRows-1)/maxIntervalRows) {
		c, rate := total(group), "   -"
		if c.reads() > 0 {
			rate = fmt.Sprintf("%4s %s", show.Percent(c.hitRate()), strings.Repeat("█", int(math.Round(c.hitRate()*barWidth))))
		}
		rows = append(rows, strings.Join([]string{show.Span(group[len(group)-1].EndMS), show.Count(c.Hits), show.Count(c.Misses),
			show.Count(c.Expired), show.Count(c.Evicted), show.Count(c.Keys), rate}, "\t"))
	}
	printTable(w, title, rows)
}

func (r *Report) printSample(w io.Writer) {
	s := r.Sample
	if s == nil {
		return
	}
	if s.Keys == 0 {
		printTable(w, "Expiry by key prefix", []string{"no keys found"})
		return
	}
	title := fmt.Sprintf("Expiry by key prefix, from a sample of %s keys", show.Count(s.Keys))
	if s.Complete {
		title = fmt.Sprintf("Expiry by key prefix, from all %s keys", show.Count(s.Keys))
	}
	rows := []string{"PREFIX\tKEYS\tNO TTL\tBUSIEST SECOND\tFROM NOW TO THE LAST EXPIRY"}
	for _, p := range s.Prefixes[:min(len(s.Prefixes), maxPrefixRows)] {
		expiry := "-\t-"
		if p.Peak > 0 {
			expiry = fmt.Sprintf("%s in %s\t|%s| %s", show.Count(p.Peak), show.Span(p.PeakInMS), sparkline(p.Histogram), show.Span(p.LastInMS))
		}
		rows = append(rows, strings.Join([]string{p.Prefix, show.Count(p.Keys), show.Count(p.NoTTL), expiry}, "\t"))
	}
	if more := len(s.Prefixes) - maxPrefixRows; more > 0 {
		rows = append(rows, fmt.Sprintf("and %s smaller prefixes, which --json lists", show.Count(more)))
	}
	printTable(w, title, rows)
}

func sparkline(counts []int) string {
	levels, tallest := []rune(" ▁▂▃▄▅▆▇█"), slices.Max(counts)
	line := make([]rune, len(counts))
	for i, count := range counts {
		line[i] = levels[(count*(len(levels)-1)+tallest-1)/tallest]
	}
	return string(line)
}

func (r *Report) printQueries(w io.Writer) {
	if r.MySQL == nil {
		return
	}
	rows := []string{"no read was seen running"}
	if len(r.MySQL.Top) > 0 {
		rows = []string{"AT ONCE\tIDENTICAL QUERY"}
	}
	for _, q := range r.MySQL.Top {
		rows = append(rows, show.Count(q.Copies)+"\t"+show.Text(q.Text, 88))
	}
	printTable(w, fmt.Sprintf("MySQL at %s, in %d looks at its process list", r.MySQL.Addr, r.MySQL.Snapshots), rows)
}
