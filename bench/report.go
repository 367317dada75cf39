package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/cpuid/v2"
)

const allocsTitle = "Allocs/call"

type column struct {
	title         string
	format        func(float64) string
	lowerIsBetter bool
}

// lead returns how many times better one result's first column, which c must be, is than another's.
func (c column) lead(ours, theirs result) float64 {
	if c.lowerIsBetter {
		ours, theirs = theirs, ours
	}
	return median(ours.column(0)) / median(theirs.column(0))
}

// outcome is a line of the summary.
type outcome [6]string

func plain(n float64) string {
	if n >= 100 {
		return strconv.FormatFloat(n, 'f', 0, 64)
	}
	if n >= 10 {
		return strconv.FormatFloat(n, 'f', 1, 64)
	}
	return strconv.FormatFloat(n, 'f', 2, 64)
}

func rate(n float64) string {
	switch {
	case n >= 1e6:
		return plain(n/1e6) + " M/s"
	case n >= 1e3:
		return plain(n/1e3) + " k/s"
	}
	return plain(n) + "/s"
}

func millis(n float64) string { return plain(n) + " ms" }

func percent(n float64) string {
	if n > 0 && n < 0.1 {
		return strconv.FormatFloat(n, 'g', 2, 64) + "%"
	}
	return plain(n) + "%"
}

func yesOrNo(n float64) string {
	if n > 0 {
		return "yes"
	}
	return "no"
}

func (s *session) printHead(titles ...string) {
	s.printRow(titles...)
	fmt.Fprintln(s.out, strings.Repeat("|---", len(titles))+"|")
}

func (s *session) printRow(cells ...string) {
	fmt.Fprintf(s.out, "| %s |\n", strings.Join(cells, " | "))
}

func (s *session) printMachine() error {
	return withLab(oneRedis, func(l *lab) error {
		info := l.nodes[0].InfoMap(context.Background(), "server")
		fmt.Fprintf(s.out, "- %s, %d cores shared with the server, %s/%s, GOMAXPROCS %d\n- %s, Redis %s on loopback\n",
			cpuid.CPU.BrandName, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0),
			runtime.Version(), info.Item("Server", "redis_version"))
		var versions []string
		if build, ok := debug.ReadBuildInfo(); ok {
			for _, module := range build.Deps {
				if slices.ContainsFunc([]string{"redis/", "go-zero", "sturdyc", "shamaton"}, func(part string) bool {
					return strings.Contains(module.Path, part) && !strings.Contains(module.Path, "miniredis")
				}) {
					versions = append(versions, strings.TrimPrefix(module.Path, "github.com/")+" "+module.Version)
				}
			}
		}
		fmt.Fprintf(s.out, "- %s\n- Figures are medians over interleaved rounds, of %v for each contender\n", strings.Join(versions, ", "), s.turn)
		return info.Err()
	})
}

// report prints a workload's table and set-ups, and notes its outcomes for the summary.
func (s *session) report(w workload, columns []column, results []result) {
	titles := []string{"Contender"}
	for _, c := range columns {
		titles = append(titles, c.title)
	}
	if w.rounds > 1 {
		titles = slices.Insert(titles, 2, fmt.Sprintf("Range of %d rounds", w.rounds))
	}
	// The first contender is corral, unless a flag has left it out.
	ours := results[0]
	compared := w.targets[ours.name].below == 0 && len(w.targets) > 0 && ours.library == libCorral && ours.void == nil
	if compared {
		titles = append(titles, "Lead of "+ours.name)
	}
	s.printHead(titles...)
	for _, r := range results {
		cells := []string{r.name}
		if r.aside != "" {
			cells[0] += " †"
		}
		if r.void != nil {
			s.printRow(append(cells, "void")...)
			continue
		}
		for n, c := range columns {
			figures := r.column(n)
			cells = append(cells, c.format(median(figures)))
			if n == 0 && w.rounds > 1 {
				cells = append(cells, c.format(slices.Min(figures))+" to "+c.format(slices.Max(figures)))
			}
		}
		if compared {
			cells = append(cells, plain(columns[0].lead(ours, r))+"x")
		}
		s.printRow(cells...)
	}
	fmt.Fprintln(s.out)
	for _, r := range results {
		line := fmt.Sprintf("- %s: %s.", r.name, r.setup)
		if r.aside != "" {
			line += " † Not counted: " + r.aside + "."
		}
		if r.void != nil {
			line += fmt.Sprintf(" **Void:** %q", r.void)
		}
		fmt.Fprintln(s.out, line)
	}
	for _, r := range results {
		if t, ok := w.targets[r.name]; ok {
			s.outcomes = append(s.outcomes, judge(w, t, columns, r, results))
		}
	}
}

// judge compares one of corral's results with the best peer's, and with its target.
func judge(w workload, t target, columns []column, ours result, all []result) outcome {
	title, main := w.title, columns[0]
	if _, variant, ok := strings.Cut(ours.name, ", "); ok {
		title += " (" + variant + ")"
	}
	if ours.void != nil {
		return outcome{title, "void", "", "", t.String(), "void"}
	}
	figure := median(ours.column(0))
	peer, times, ratio, peerVoid := "none", "", 0.0, false
	for _, r := range all {
		if r.library == libCorral || r.aside != "" {
			continue
		}
		if r.void != nil {
			peerVoid = true
			continue
		}
		if lead := main.lead(ours, r); times == "" || lead < ratio {
			peer, times, ratio = r.name+", "+main.format(median(r.column(0))), plain(lead)+"x", lead
		}
	}

	shown, met := main.format(figure), ratio >= t.ratio
	if t.below > 0 {
		met, times = figure < t.below, ""
	}
	if t.noAllocs {
		allocs := median(ours.column(slices.IndexFunc(columns, func(c column) bool { return c.title == allocsTitle })))
		// The count is the whole process's, with its heartbeats and timers.
		shown, met = shown+", "+plain(allocs)+" allocs", met && allocs < 0.005
	}
	verdict := "**missed**"
	switch {
	case t == target{}:
		verdict = "recorded"
	case t.ratio > 0 && peerVoid:
		verdict = "a peer is void"
	case t.ratio > 0 && times == "":
		verdict = "no peer to compare"
	case met:
		verdict = "met"
	}
	return outcome{title, shown, peer, times, t.String(), verdict}
}

func (t target) String() string {
	switch {
	case t.below > 0:
		return fmt.Sprintf("under %g%%", t.below)
	case t.noAllocs:
		return fmt.Sprintf("%gx, no allocation", t.ratio)
	case t.ratio > 0:
		return fmt.Sprintf("%gx", t.ratio)
	}
	return "none"
}

func (s *session) printSummary() {
	if len(s.outcomes) == 0 {
		return
	}
	fmt.Fprint(s.out, "\n### Summary\n\n")
	s.printHead("Workload", "corral", "Best peer", "Lead", "Target", "Verdict")
	for _, o := range s.outcomes {
		s.printRow(o[:]...)
	}
}
