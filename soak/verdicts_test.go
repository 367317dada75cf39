package soak

import (
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

func ms(n int) instant { return instant(time.Duration(n) * time.Millisecond) }

func TestVerdicts(t *testing.T) {
	const (
		kept     = 0 // always has a row
		inserted = 3 // has one at version 2 only
		reader   = 1
	)
	call := func(k kind, s scope, begin, end int) event {
		return event{Kind: k, Scope: s, Begin: ms(begin), End: ms(end)}
	}
	read := func(key, version, at int, source corral.Source) event {
		e := event{Instance: reader, Key: key, Begin: ms(at), End: ms(at + 1), Info: corral.Info{Source: source}}
		if version > 0 {
			e.Row = newRow(key, version, 0, ms(50))
		}
		return e
	}
	with := func(e event, change func(*event)) event {
		change(&e)
		return e
	}
	old := func(at int) event { return read(kept, 1, at, corral.FromLocal) }
	// In every case both keys get version 2 between 100 and 110 ms.
	writes := []event{
		{Kind: wrote, Key: kept, Row: row{Version: 2}, Begin: ms(100), End: ms(110)},
		{Kind: wrote, Key: inserted, Row: row{Version: 2}, Begin: ms(100), End: ms(110)},
	}
	done, pending := call(invalidated, keyScope(kept), 120, 130), call(postponed, keyScope(kept), 120, 130)
	failover := []window{{everyone, ms(500), ms(2000)}}
	stale := func(e *event) { e.Info.Stale = true }

	for name, c := range map[string]struct {
		calls     []event
		failovers []window
		read      event
		want      verdict
	}{
		"new row":                      {[]event{done}, nil, read(kept, 2, 140, corral.FromRedis), sound},
		"old row during the write":     {[]event{done}, nil, old(105), sound},
		"old row during Invalidate":    {[]event{done}, nil, old(125), notInvalidated},
		"old row after Invalidate":     {[]event{done}, nil, old(131), oldRow},
		"old row after InvalidateTags": {[]event{call(invalidated, scope{Tag: tagsOf(kept)[1]}, 120, 130)}, nil, old(131), oldRow},
		"old row after Clear":          {[]event{call(invalidated, scope{}, 120, 130)}, nil, old(131), oldRow},
		"another key invalidated":      {[]event{call(invalidated, keyScope(inserted), 120, 130)}, nil, old(131), notInvalidated},
		"invalidated before the write": {[]event{call(invalidated, keyScope(kept), 90, 135)}, nil, old(140), notInvalidated},
		"an earlier call ends later":   {[]event{done, call(invalidated, keyScope(kept), 90, 135)}, nil, old(140), oldRow},
		"row from the future":          {nil, nil, read(kept, 2, 90, corral.FromLoad), invented},
		"row never written":            {nil, nil, read(kept, 3, 200, corral.FromLoad), invented},
		"another key's row":            {nil, nil, with(old(60), func(e *event) { e.Row.Key = 4 }), invented},
		"row changed by a caller":      {nil, nil, with(old(60), func(e *event) { e.Row.scribble() }), invented},
		"absence that never was":       {nil, nil, read(kept, 0, 60, corral.FromRedis), hiddenRow},
		"absence before Invalidate":    {nil, nil, read(inserted, 0, 140, corral.FromRedis), notInvalidated},
		"absence after Invalidate": {
			[]event{call(invalidated, keyScope(inserted), 120, 130)}, nil, read(inserted, 0, 140, corral.FromFilter), hiddenRow,
		},
		"absence past the null TTL":  {nil, nil, read(inserted, 0, 611, corral.FromLocal), tooOld},
		"row at its TTL":             {nil, nil, old(3050), notInvalidated},
		"row past its TTL":           {nil, nil, old(3051), tooOld},
		"stale row within its bound": {nil, nil, with(old(4050), stale), notInvalidated},
		"stale row past its bound":   {nil, nil, with(old(4051), stale), tooOld},
		"pending elsewhere":          {[]event{pending}, nil, old(140), stillPending},
		"pending here":               {[]event{with(pending, func(e *event) { e.Instance = reader })}, nil, old(140), oldRow},
		"pending, then replayed":     {[]event{pending, call(invalidated, keyScope(kept), 120, 500)}, nil, old(501), oldRow},
		"old row marked stale":       {[]event{done}, nil, with(old(140), stale), oldRow},
		"before a failover":          {[]event{done}, failover, old(498), oldRow},
		"answered in a failover":     {[]event{done}, failover, old(499), failingOver},
		"in a failover":              {[]event{done}, failover, old(2000), failingOver},
		"after a failover":           {[]event{done}, failover, old(2001), oldRow},
		"hidden after a failover": {
			[]event{call(invalidated, keyScope(inserted), 120, 130)}, failover, read(inserted, 0, 2001, corral.FromFilter), hiddenRow,
		},
		"past its TTL in a failover": {[]event{done}, []window{{everyone, ms(3000), ms(4000)}}, old(3051), tooOld},
		"invented in a failover":     {[]event{done}, failover, read(kept, 3, 600, corral.FromRedis), invented},
	} {
		limits := lifetimes{TTL: 3 * time.Second, NullTTL: 500 * time.Millisecond, LogicalExpiry: time.Second}
		history := slices.Values(slices.Concat(writes, c.calls))
		if got := newChecker(history, map[int]int{kept: 2, inserted: 2}, limits, c.failovers).judge(c.read); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestReportGivesSharesAndTheStoryOfABreach(t *testing.T) {
	read := func(key, version, at int) event {
		return event{Instance: 1, Key: key, Row: newRow(key, version, 0, ms(1)), Begin: ms(at), End: ms(at + 1)}
	}
	first, repeated, otherKey, fresh, breach := read(0, 1, 10), read(0, 1, 115), read(4, 1, 20), read(0, 2, 140), read(0, 1, 300)
	write := event{Kind: wrote, Row: row{Version: 2}, Begin: ms(100), End: ms(110)}
	invalidation := event{Kind: invalidated, Scope: keyScope(0), Begin: ms(120), End: ms(130)}
	restart := event{Kind: noted, Text: "restart", Begin: ms(200), End: ms(200)}
	history := slices.Values([]event{breach, first, repeated, otherKey, fresh, write, invalidation})
	r := newChecker(history, map[int]int{0: 2, 4: 1}, lifetimes{TTL: time.Hour}, nil).check(history)

	for _, want := range []string{"1  20.000% " + string(notInvalidated), "0   0.000% " + string(failingOver), "1  20.000% " + string(oldRow)} {
		if !strings.Contains(r.shares(), want) {
			t.Errorf("no %q in:%s", want, r.shares())
		}
	}
	var want []string
	for _, e := range []event{first, write, invalidation, fresh, restart} {
		want = append(want, "   "+e.String())
	}
	want = append(want, "=> "+breach.String())
	if story := r.story(r.unsound[oldRow][0], []event{restart}); !slices.Equal(strings.Split(story, "\n")[1:], want) {
		t.Errorf("got %s\nwant:\n%s", story, strings.Join(want, "\n"))
	}
}

func TestWrongBulkIsNotIntact(t *testing.T) {
	s, r := setup{Large: true}, newRow(1, 2, 0, 0)
	for version, want := range map[int]bool{1: false, 2: true} {
		r.Bulk = s.bulkOf(r.Key, version)
		if got := s.withoutBulk(r).intact(r.Key); got != want {
			t.Errorf("version 2 with the bulk of version %d: intact is %t", version, got)
		}
	}
}

func TestOnlyAPromotionExcusesOldRows(t *testing.T) {
	shareMachine(t)
	servers := manage(t, testenv.Redis(t), testenv.Redis(t))
	primary, standby := servers[0], servers[1]
	w := watchFailovers(t, servers, slog.New(slog.DiscardHandler))
	attach := func() {
		standby.follow(primary)
		w.look(standby)
	}

	attach()
	standby.Restart() // as a primary
	primary.Restart()
	w.look(standby)
	w.look(primary)
	if got := w.windows(); got != nil {
		t.Fatalf("restarts excuse %v", got)
	}

	w.join("stays")
	w.join("leaves")
	before := now()
	attach()
	standby.Promote()
	client := endpoint{Addrs: []string{standby.Addr}, ClientName: "stays"}.connect()
	defer client.Close()
	must(t, client.Ping(ctx).Err())
	w.look(standby)
	w.leave("leaves")
	if w.allReached() == nil {
		t.Fatal("a PING counts as using the new primary")
	}

	earliest := now()
	must(t, client.Set(ctx, "key", "", 0).Err())
	w.look(standby)
	latest := now()
	got := w.windows()
	if len(got) != 1 || got[0].begin < before || got[0].end < earliest.add(time.Second) || got[0].end > latest.add(time.Second) {
		t.Errorf("got %v; want one window from after %v to a second after a time from %v to %v", got, before, earliest, latest)
	}
}
