package doctor

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// series makes a watch from hit rates in percent, with 1,000 reads an interval, after a good day.
func series(rates []int64, change func(i int, c *Counters)) *Report {
	r := &Report{Before: Counters{Hits: 99_000, Misses: 1000, Keys: 1000}}
	for i, rate := range rates {
		c := Counters{Hits: 10 * rate, Misses: 1000 - 10*rate, Keys: 1000}
		change(i, &c)
		r.Intervals = append(r.Intervals, Interval{int64(i+1) * 1000, c})
	}
	return r
}

func TestTrafficVerdicts(t *testing.T) {
	steady := func(int, *Counters) {}
	burstAt := func(at int) func(int, *Counters) {
		return func(i int, c *Counters) {
			if i == at {
				c.Expired = 300
			}
		}
	}
	low, dip := []int64{30, 31, 29, 30, 32, 30}, []int64{99, 99, 41, 90, 99, 99}
	for name, test := range map[string]struct {
		report *Report
		want   Verdict
		text   string
	}{
		"expiry with no cliff":       {series([]int64{99, 99, 98, 99, 99, 99}, burstAt(2)), Healthy, ""},
		"a dip with no expiry":       {series(dip, steady), Healthy, ""},
		"a cliff with expiry":        {series(dip, burstAt(2)), Avalanche, "from 99% to 41% as 300 keys expired"},
		"expiry noticed later":       {series(dip, burstAt(3)), Avalanche, ""},
		"a cliff as the watch opens": {series([]int64{41, 90, 99, 99, 99, 99}, burstAt(0)), Avalanche, ""},
		"a flood that begins":        {series([]int64{99, 99, 30, 30, 30, 30}, steady), Penetration, ""},
		"a flood of expiring nulls":  {series(low, func(_ int, c *Counters) { c.Expired = 700 }), Penetration, ""},
		"too little memory":          {series(low, func(_ int, c *Counters) { c.Evicted = 700 }), Penetration, "maxmemory"},
		"a cache that refills": {
			series([]int64{20, 40, 55, 65, 75, 80}, func(i int, c *Counters) { c.Keys += int64(i) * 500 }), Avalanche, "refilling"},
	} {
		test.report.judge()
		if got := fmt.Sprint(test.report.Findings); test.report.Verdict != test.want || !strings.Contains(got, test.text) {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestBunchedExpiry(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, test := range map[string]struct {
		keys           int
		latest, spread int64
		scale          float64
		want           bool
	}{
		"written together":            {300, 3_600_000, 900, 1, true},
		"jittered":                    {10_000, 600_000, 60_000, 100, false},
		"a handful":                   {20, 60_000, 1, 1, false},
		"locks":                       {500, 3000, 3000, 1, false},
		"a slow warm-up of a million": {10_000, 3_600_000, 10_000, 100, true},
	} {
		times := make([]int64, test.keys)
		for i := range times {
			times[i] = test.latest - random.Int64N(test.spread)
		}
		if p := measure("k:*", times, 0); p.bunched(test.scale) != test.want {
			t.Errorf("%s: %+v", name, p)
		}
	}
}

func TestPrefixes(t *testing.T) {
	keys := expiries{"lonely:1": noTTL}
	for i := range 10 {
		name := string(rune('a' + i))
		for _, key := range []string{
			fmt.Sprint("v2:user:", i, ":profile"), "team:" + name + ":members", fmt.Sprint("policy_", i),
			"mail:" + name + "@example.com:seen", "corral:a:b:{}:x:" + name, "corral:{a#3}:" + name, name,
		} {
			keys[key] = noTTL
		}
	}
	var sample Sample
	sample.summarize(keys, 0)
	var got []string
	for _, p := range sample.Prefixes {
		got = append(got, fmt.Sprint(p.Prefix, " ", p.Keys))
	}
	want := []string{"(other) 11", "corral:a:b:* 10", "corral:{* 10", "mail:* 10", "policy_* 10", "team:* 10", "v2:user:* 10"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestStatements(t *testing.T) {
	for text, want := range map[string]string{
		"-- name: Get\nSELECT a1\n  FROM `t 2` WHERE id=42 # x":     "SELECT a1 FROM `t 2` WHERE id=?",
		`select 'it''s', 'a\'b' x, "q" y, 0xFF z, 1.5e3 /* user */`: "select ?, ? x, ? y, ? z, ?",
		"SELECT 1 FROM t WHERE id IN (1, 2,3, 4)":                   "SELECT ? FROM t WHERE id IN (?, …)",
		"SELECT '?' FROM t WHERE token = 'cut short\\":              "SELECT ? FROM t WHERE token = ?",
	} {
		if s := parseStatement(text); s.masked != want || s.prepared || !s.isRead() {
			t.Errorf("%q gave %+v", text, s)
		}
	}
	if parseStatement("COMMIT").isRead() || !parseStatement("SELECT ?").prepared {
		t.Error("COMMIT is no read, and ? is a placeholder")
	}
}

func TestPreparedStatementsNeedMoreCopies(t *testing.T) {
	for copies, want := range map[int]Verdict{29: Healthy, 30: Breakdown} {
		r := &Report{MySQL: &Queries{Top: []Query{{"SELECT ?", copies, true}}}}
		r.judge()
		if r.Verdict != want {
			t.Errorf("%d copies: %s", copies, r.Verdict)
		}
	}
}

func TestOnlyNewOrVeryManyNullsAreAFlood(t *testing.T) {
	for name, test := range map[string]struct {
		nulls int
		ageMS int64
		want  Verdict
	}{
		"new":             {1000, 2000, Penetration},
		"old":             {1000, 30_000, Inconclusive},
		"over the budget": {40_000, 30_000, Penetration},
	} {
		r := series([]int64{60, 60, 60, 60, 60, 60}, func(_ int, c *Counters) { c.calls.mgets = 500 })
		r.Sample = &Sample{Keys: 50_000, corral: 50_000, scale: 1, nullAges: slices.Repeat([]int64{test.ageMS}, test.nulls)}
		r.judge()
		if r.Verdict != test.want {
			t.Errorf("%s: %v", name, r.Findings)
		}
	}
}
