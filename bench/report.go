package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/cpuid/v2"
)

type column struct {
	title         string
	format        func(float64) string
	lowerIsBetter bool
}

// ratio returns how many times better one result's first column, which c must be, is than another's.
func (c column) ratio(ours, theirs result) float64 {
	if c.lowerIsBetter {
		ours, theirs = theirs, ours
	}
	return median(ours.column(0)) / median(theirs.column(0))
}

// outcome is a line of the summary.
type outcome struct{ workload, ours, bestPeer, ratio string }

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
	compared := (w.summarized || w.variants) && !w.noRatio && ours.library == libCorral && ours.void == nil
	if compared {
		titles = append(titles, "Ratio of "+ours.name+" to it")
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
			cells = append(cells, plain(columns[0].ratio(ours, r))+"x")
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
		if w.summarized && r.library == libCorral {
			s.outcomes = append(s.outcomes, outcomes(w, columns[0], r, results)...)
		}
	}
	if w.name == chartedWorkload {
		s.bars = barsOf(columns, results)
	}
}

// outcomes returns the summary's lines for one of corral's results.
func outcomes(w workload, main column, ours result, all []result) []outcome {
	if w.rivals == nil {
		return []outcome{compare(w, main, ours, all)}
	}
	var lines []outcome
	for _, rival := range w.rivals {
		var variants []result
		for _, r := range all {
			if r.library == rival {
				r.aside = ""
				variants = append(variants, r)
			}
		}
		if len(variants) > 0 {
			line := compare(w, main, ours, variants)
			name, _, _ := strings.Cut(variants[0].name, ",")
			line.workload += ", against " + name
			lines = append(lines, line)
		}
	}
	return lines
}

// compare sets one of corral's results against the best peer's.
func compare(w workload, main column, ours result, all []result) outcome {
	o := outcome{workload: w.title, ours: "void", bestPeer: "none"}
	if _, variant, ok := strings.Cut(ours.name, ", "); ok {
		o.workload += " (" + variant + ")"
	}
	if ours.void != nil {
		return o
	}
	o.ours = main.format(median(ours.column(0)))
	peers := slices.DeleteFunc(slices.Clone(all), func(r result) bool { return r.library == libCorral || r.aside != "" })
	if len(peers) == 0 {
		return o
	}
	if i := slices.IndexFunc(peers, func(r result) bool { return r.void != nil }); i >= 0 {
		o.bestPeer = "unknown: " + peers[i].name + " is void"
		return o
	}
	pick := slices.MaxFunc[[]result]
	if main.lowerIsBetter {
		pick = slices.MinFunc
	}
	best := pick(peers, func(a, b result) int { return cmp.Compare(median(a.column(0)), median(b.column(0))) })
	o.bestPeer = best.name + ", " + main.format(median(best.column(0)))
	if !w.noRatio {
		o.ratio = plain(main.ratio(ours, best)) + "x"
	}
	return o
}

func (s *session) printSummary() {
	if len(s.outcomes) == 0 {
		return
	}
	fmt.Fprint(s.out, "\n### Summary\n\nA ratio below 1 means that corral is behind.\n\n")
	s.printHead("Workload", "corral", "Best peer", "Ratio")
	for _, o := range s.outcomes {
		s.printRow(o.workload, o.ours, o.bestPeer, o.ratio)
	}
}
