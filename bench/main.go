// Command bench measures corral beside other Go read-through caches, on private Redis servers that it
// starts, and prints the results as Markdown. Run it with -h for the flags.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"time"
)

// session is one run of the command.
type session struct {
	out        io.Writer
	contenders *regexp.Regexp
	rounds     int
	turn       time.Duration // one contender's share of a round
	maxKeys    int           // unless zero, shrinks every workload
	profiler   profiler
	outcomes   []outcome
	bars       []bar // for the chart
}

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(args []string, out io.Writer) error {
	s := &session{out: out}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	picked := regexp.MustCompile("")
	s.contenders = picked
	flags.Func("workloads", "run the workloads whose names match this `regexp`, such as headline, wide, features, memory or drill", compileInto(&picked))
	flags.Func("contenders", "run the contenders whose names match this `regexp`, such as ^corral$", compileInto(&s.contenders))
	flags.IntVar(&s.rounds, "rounds", 0, "rounds of each workload (default 5 for headline, 3 for wide and features, 1 for expiry)")
	seconds := flags.Float64("seconds", 0.3, "seconds that each contender runs in a round; twice that in the service workloads")
	flags.IntVar(&s.maxKeys, "keys", 0, "use at most this many keys in a workload")
	flags.StringVar(&s.profiler.cpuFile, "cpuprofile", "", "write a CPU profile of the timed parts to this `file`")
	flags.StringVar(&s.profiler.memFile, "memprofile", "", "write a profile of the timed parts' allocations to this `file`")
	chartFile := flags.String("chart", "", "write a bar chart of "+chartedWorkload+" to this SVG `file`")
	list := flags.Bool("list", false, "list the workloads and run nothing")
	if err := flags.Parse(args); err != nil {
		return err
	}
	s.turn = time.Duration(*seconds * float64(time.Second))
	chosen := slices.DeleteFunc(workloads(), func(w workload) bool { return !picked.MatchString(w.name) })
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: pick workloads with -workloads", flags.Arg(0))
	case s.rounds < 0 || s.maxKeys < 0 || s.turn <= 0:
		return errors.New("-rounds, -keys and -seconds must be positive")
	case len(chosen) == 0:
		return fmt.Errorf("no workload matches %q: -list names them", picked)
	case *chartFile != "" && !picked.MatchString(chartedWorkload):
		return fmt.Errorf("-chart needs the workload %s", chartedWorkload)
	case *list:
		for _, w := range chosen {
			fmt.Fprintf(out, "%-32s %s\n", w.name, w.title)
		}
		return nil
	}

	silenceLibraries()
	s.profiler.prepare()
	if err := s.printMachine(); err != nil {
		return err
	}
	var failures []error
	for _, w := range chosen {
		if err := s.run(w); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", w.name, err))
		}
	}
	s.printSummary()
	if *chartFile != "" {
		failures = append(failures, writeFile(*chartFile, func(w io.Writer) error { return drawChart(w, s.bars) }))
	}
	return errors.Join(append(failures, s.profiler.write())...)
}

// run measures one workload on servers of its own, and prints its table.
func (s *session) run(w workload) error {
	w.contenders = slices.DeleteFunc(slices.Clone(w.contenders), func(c contender) bool {
		return !s.contenders.MatchString(c.name)
	})
	if len(w.contenders) == 0 {
		return nil
	}
	w.rounds = cmp.Or(s.rounds, w.rounds)
	if s.maxKeys > 0 {
		w.keys = min(w.keys, s.maxKeys)
	}
	fmt.Fprintf(s.out, "\n### %s\n\n`%s`\n\n", w.title, w.name)
	return withLab(w.topology, func(l *lab) error {
		if w.topology.delay() > 0 {
			fmt.Fprintf(s.out, "The delay is a proxy in this process, set to %v each way. An idle round trip through it takes %s.\n\n",
				w.topology.delay(), millis(l.pingMillis()))
		}
		return w.measure(s, l, w)
	})
}

func compileInto(target **regexp.Regexp) func(string) error {
	return func(pattern string) (err error) {
		*target, err = regexp.Compile(pattern)
		return err
	}
}
