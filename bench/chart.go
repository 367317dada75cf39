package main

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
)

const chartedWorkload = "headline/service"

// bar is one contender in the chart.
type bar struct {
	contender
	perSecond, oldRows float64
}

// barsOf returns corral's results, and then each peer's fastest, from the fastest down.
func barsOf(columns []column, results []result) (bars []bar) {
	oldRows := slices.IndexFunc(columns, func(c column) bool { return c.title == oldRowsTitle })
	var peers []bar
	for _, r := range results {
		if r.void != nil || r.library == libMinimal {
			continue
		}
		b := bar{r.contender, median(r.column(0)), median(r.column(oldRows))}
		if r.library == libCorral {
			bars = append(bars, b)
		} else {
			b.name, _, _ = strings.Cut(b.name, ",")
			peers = append(peers, b)
		}
	}
	slices.SortFunc(peers, func(a, b bar) int { return cmp.Compare(b.perSecond, a.perSecond) })
	for _, peer := range peers {
		if !slices.ContainsFunc(bars, func(b bar) bool { return b.library == peer.library }) {
			bars = append(bars, peer)
		}
	}
	return bars
}

// drawChart writes bars as SVG. It has no background, and its colours show on both white and black.
func drawChart(out io.Writer, bars []bar) error {
	const (
		width, top, rowHeight = 720, 58, 30
		left, longest         = 200, 310
		grey, blue            = "#767e89", "#2f7de1"
		title                 = "Calls a second in a service"
		subtitle              = "4 instances, Zipf reads, 1% writes, a 1 ms query. Longer is better."
	)
	if len(bars) == 0 {
		return errors.New("the chart has no results to show")
	}
	most := slices.MaxFunc(bars, func(a, b bar) int { return cmp.Compare(a.perSecond, b.perSecond) }).perSecond
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img"
  font-family="Helvetica, Arial, sans-serif" font-size="14" fill="%[3]s">
<title>%[4]s</title>
<text x="8" y="20" font-size="16" font-weight="bold">%[4]s</text>
<text x="8" y="40">%[5]s</text>
`, width, top+rowHeight*len(bars), grey, title, subtitle)
	for n, b := range bars {
		colour, weight, oldRows := grey, "normal", "no"
		if b.library == libCorral {
			colour, weight = blue, "bold"
		}
		if b.oldRows > 0 {
			oldRows = percent(b.oldRows)
		}
		length := max(int(longest*b.perSecond/most), 1)
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)" fill="%s" font-weight="%s">
  <text x="-10" y="15" text-anchor="end">%s</text>
  <rect width="%d" height="20" rx="2"/>
  <text x="%d" y="15">%s, %s old rows</text>
</g>
`, left, top+n*rowHeight, colour, weight, html.EscapeString(b.name), length, length+8, rate(b.perSecond), oldRows)
	}
	_, err := io.WriteString(out, svg.String()+"</svg>\n")
	return err
}
