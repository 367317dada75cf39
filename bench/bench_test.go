package main

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv"
)

func TestMain(m *testing.M) {
	silenceLibraries()
	m.Run()
}

// brief runs a workload for a moment, and returns what it printed.
func brief(t *testing.T, w workload, contenders string) (string, error) {
	t.Helper()
	testenv.Redis(t).Kill() // skips the test where there is no server
	var out strings.Builder
	s := &session{out: &out, contenders: regexp.MustCompile(contenders), rounds: 1, turn: 5 * time.Millisecond, maxKeys: 120}
	w.callers = min(w.callers, 32)
	w.contenders = slices.Clone(w.contenders)
	for i := range w.contenders {
		w.contenders[i].redisTimeout = 3 * time.Second
	}
	err := s.run(w)
	s.printSummary()
	return out.String(), err
}

func named(name string) workload {
	all := workloads()
	return all[slices.IndexFunc(all, func(w workload) bool { return w.name == name })]
}

func TestEveryWorkloadRuns(t *testing.T) {
	for _, w := range workloads() {
		t.Run(w.name, func(t *testing.T) {
			t.Parallel()
			switch w.name {
			case "headline/expiry": // each contender has to sit out the TTL
				w.contenders = w.contenders[:1]
			case "wide/value-1MB", "drill/loads":
				w.keys = 2
			case "drill/old-read", "drill/write-back": // each key takes some milliseconds
				w.keys = 10
			case "headline/service-http":
				testenv.MySQL(t).Kill()
			}
			out, err := brief(t, w, "")
			if err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			for _, c := range w.contenders {
				if !regexp.MustCompile(`(?m)^\| ` + regexp.QuoteMeta(c.name) + `( †)? \| -?\d`).MatchString(out) {
					t.Errorf("no figure for %s:\n%s", c.name, out)
				}
			}
		})
	}
}

// tampered is a table whose instances are changed after they are opened.
type tampered struct {
	opener
	change func(site, *instance)
}

func (t tampered) open(s site) (*instance, error) {
	in, err := t.opener.open(s)
	if err == nil {
		t.change(s, in)
	}
	return in, err
}

func TestCheatsAreVoid(t *testing.T) {
	answering := func(answer func(s site, i int) stamp) opener {
		return tampered{plainRows, func(s site, in *instance) {
			in.read = func(_ context.Context, i int) (stamp, error) { return answer(s, i), nil }
		}}
	}
	fromNowhere := answering(func(_ site, i int) stamp { return stamp{id: int64(i)} })
	fromDatabase := answering(func(s site, i int) stamp { return s.db.load(i) })
	anotherRow := answering(func(_ site, i int) stamp { return stamp{id: int64(i) + 1} })
	noDeletes := tampered{plainRows, func(_ site, in *instance) {
		in.remove = func(context.Context, int) error { return nil }
	}}
	unsteady := plainRows
	unsteady.build = func(s stamp) row {
		r := plainRows.build(s)
		r.Created = time.Now().UTC()
		return r
	}

	for _, c := range []struct {
		cheat, workload string
		table           opener
		want            string
	}{
		{"another row", "headline/redis", anotherRow, "wrong answer"},
		{"another row on a miss", "headline/cold", anotherRow, "wrong answer"},
		{"a field that differs", "headline/redis", unsteady, "wrong answer"},
		{"a database hit", "headline/redis", fromDatabase, "reached the database"},
		{"a hit without Redis", "headline/redis", fromNowhere, "lookups in Redis"},
		{"a miss without a fill", "headline/cold", fromDatabase, "keys in Redis"},
		{"a lost delete", "wide/writes", noDeletes, "old row"},
		{"a lost delete that is timed", "wide/delay-invalidate", noDeletes, "old row"},
		{"a single miss without a load", "wide/delay-miss", fromNowhere, "0 loads"},
	} {
		t.Run(c.cheat, func(t *testing.T) {
			t.Parallel()
			w := named(c.workload)
			w.table = c.table
			if c.workload == "wide/writes" {
				// The only caller's first call is a write of the only row.
				w.keys, w.callers = 1, 1
				w.measure = func(s *session, l *lab, w workload) error {
					s.turn = 500 * time.Millisecond
					return writes(s, l, w)
				}
			}
			out, err := brief(t, w, "^corral$")
			if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(out, "| corral | void |") {
				t.Errorf("got %v, want a void run and %q\n%s", err, c.want, out)
			}
		})
	}
}

func TestSummaryNamesTheBestPeer(t *testing.T) {
	peer := func(name, aside string, figures ...float64) result {
		r := result{contender: contender{name: name, library: libGoZero, aside: aside}}
		for _, figure := range figures {
			r.samples = append(r.samples, sample{figure})
		}
		return r
	}
	ours := result{contender: corralPlain, samples: []sample{{1}, {600}, {9000}}}
	all := []result{ours, peer("slow", "", 100), peer("fast", "", 200, 400), peer("aside", "weaker", 5000)}
	void := result{contender: contender{name: "broken", library: libGoZero}, void: errors.New("wrong rows")}
	for _, c := range []struct {
		all            []result
		lower, noRatio bool
		peer, ratio    string
	}{
		{all, false, false, "fast, 300", "2.00x"},
		{all, true, false, "slow, 100", "0.17x"},
		{all, true, true, "slow, 100", ""},
		{append(all, void), false, false, "unknown: broken is void", ""},
	} {
		got := compare(workload{noRatio: c.noRatio}, column{format: plain, lowerIsBetter: c.lower}, ours, c.all)
		if want := (outcome{"", "600", c.peer, c.ratio}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSummaryNamesEachRival(t *testing.T) {
	scored := func(c contender, figure float64) result {
		c.aside = "weaker"
		return result{contender: c, samples: []sample{{figure}}}
	}
	ours := result{contender: corralLocal, samples: []sample{{600}}}
	all := []result{ours, scored(rueidisLocal, 200), scored(sturdycLocal, 900), scored(sturdycGet, 1200), scored(cacheLocal, 5000)}
	got := outcomes(workload{title: "W", rivals: []library{libRueidis, libSturdyc, libGoZero}}, column{format: plain}, ours, all)
	want := []outcome{
		{"W, against rueidisaside", "600", "rueidisaside, 200", "3.00x"},
		{"W, against sturdyc", "600", "sturdyc, Get first, 1200", "0.50x"},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestValuesHaveTheirDependencies(t *testing.T) {
	for _, f := range []features{{dependencies: 1}, {dependencies: 1000}, {dependencies: 1, nestedReads: true}, {dependencies: 1000, nestedReads: true}} {
		ctx, db := t.Context(), newDatabase(1)
		s := site{contender: contender{features: f, redisTimeout: 3 * time.Second}, addrs: []string{testenv.Redis(t).Addr}, fleet: "rows", db: db}
		in, err := plainRows.open(s)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(in.close)
		client := s.goRedis(0)
		t.Cleanup(func() { client.Close() })
		p, err := openParts(client, s)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { p.loader.Close() })
		err = errors.Join(in.keep([]int{0}), p.loader.Invalidate(ctx, f.dependencies-1), in.verify(ctx, 0))
		if err != nil || db.loads() != 2 {
			t.Errorf("%+v: %d loads, want 2; error %v", f, db.loads(), err)
		}
	}
}

func TestCommandDrawsTheChart(t *testing.T) {
	testenv.Redis(t).Kill()
	file := filepath.Join(t.TempDir(), "chart.svg")
	if err := run([]string{"-workloads", "drill", "-chart", file}, io.Discard); err == nil {
		t.Error("a chart was accepted without its workload")
	}
	err := run([]string{"-workloads", "service$", "-contenders", "sturdyc|go-zero", "-rounds", "1", "-seconds", "0.01",
		"-keys", "100", "-chart", file}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	var chart struct {
		Labels []string `xml:"g>text"`
	}
	data, err := os.ReadFile(file)
	err = errors.Join(err, xml.Unmarshal(data, &chart))
	if err != nil || len(chart.Labels) != 4 || !slices.Contains(chart.Labels, "sturdyc") || !strings.HasSuffix(chart.Labels[1], " old rows") {
		t.Errorf("got the labels %q and the error %v", chart.Labels, err)
	}
}

func TestCommandWritesProfiles(t *testing.T) {
	testenv.Redis(t).Kill()
	cpu, mem := filepath.Join(t.TempDir(), "cpu"), filepath.Join(t.TempDir(), "mem")
	var out strings.Builder
	err := run([]string{"-workloads", "headline/redis", "-contenders", "^corral$", "-rounds", "2", "-seconds", "0.01",
		"-keys", "100", "-cpuprofile", cpu, "-memprofile", mem}, &out)
	if err != nil || !strings.Contains(out.String(), "/s | none |") {
		t.Fatalf("%v\n%s", err, &out)
	}
	for _, name := range []string{cpu, mem} {
		if data, err := os.ReadFile(name); len(data) == 0 {
			t.Errorf("%s is empty: %v", name, err)
		}
	}
}
