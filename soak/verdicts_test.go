package soak

import (
	"slices"
	"testing"
	"time"

	"github.com/corral/corral"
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
	outage := []window{{reader, ms(0), ms(2000)}}
	stale := func(e *event) { e.Info.Stale = true }

	for name, c := range map[string]struct {
		calls   []event
		outages []window
		read    event
		want    verdict
	}{
		"new row":                      {[]event{done}, nil, read(kept, 2, 140, corral.FromRedis), sound},
		"old row during Invalidate":    {[]event{done}, nil, old(125), sound},
		"old row after Invalidate":     {[]event{done}, nil, old(131), oldRow},
		"old row after InvalidateTags": {[]event{call(invalidated, scope{Tag: tagsOf(kept)[1]}, 120, 130)}, nil, old(131), oldRow},
		"old row after Clear":          {[]event{call(invalidated, scope{}, 120, 130)}, nil, old(131), oldRow},
		"another key invalidated":      {[]event{call(invalidated, keyScope(inserted), 120, 130)}, nil, old(131), sound},
		"invalidated before the write": {[]event{call(invalidated, keyScope(kept), 90, 135)}, nil, old(140), sound},
		"an earlier call ends later":   {[]event{done, call(invalidated, keyScope(kept), 90, 135)}, nil, old(140), oldRow},
		"row from the future":          {nil, nil, read(kept, 2, 90, corral.FromLoad), invented},
		"row never written":            {nil, nil, read(kept, 3, 200, corral.FromLoad), invented},
		"another key's row":            {nil, nil, with(old(60), func(e *event) { e.Row.Key = 4 }), invented},
		"row changed by a caller":      {nil, nil, with(old(60), func(e *event) { e.Row.scribble() }), invented},
		"absence that never was":       {nil, nil, read(kept, 0, 60, corral.FromRedis), hiddenRow},
		"absence before Invalidate":    {nil, nil, read(inserted, 0, 140, corral.FromRedis), sound},
		"absence after Invalidate": {
			[]event{call(invalidated, keyScope(inserted), 120, 130)}, nil, read(inserted, 0, 140, corral.FromFilter), hiddenRow,
		},
		"absence past the null TTL":  {nil, nil, read(inserted, 0, 611, corral.FromLocal), tooOld},
		"row at its TTL":             {nil, nil, old(3050), sound},
		"row past its TTL":           {nil, nil, old(3051), tooOld},
		"stale row within its bound": {nil, nil, with(old(4050), stale), sound},
		"stale row past its bound":   {nil, nil, with(old(4051), stale), tooOld},
		"pending elsewhere":          {[]event{pending}, nil, old(140), stillPending},
		"pending here":               {[]event{with(pending, func(e *event) { e.Instance = reader })}, nil, old(140), oldRow},
		"pending, then replayed":     {[]event{pending, call(invalidated, keyScope(kept), 120, 500)}, nil, old(501), oldRow},
		"cut off":                    {[]event{done}, outage, old(1130), cutOff},
		"cut off for too long":       {[]event{done}, outage, old(1131), oldRow},
		"cut off, old row in Redis":  {[]event{done}, outage, read(kept, 1, 140, corral.FromRedis), oldRow},
		"another instance cut off":   {[]event{done}, []window{{2, ms(0), ms(2000)}}, old(140), oldRow},
		"Redis did not answer":       {[]event{done}, nil, with(old(140), func(e *event) { e.RedisFailed = true }), lostContact},
	} {
		limits := lifetimes{TTL: 3 * time.Second, NullTTL: 500 * time.Millisecond, LogicalExpiry: time.Second}
		history := slices.Values(slices.Concat(writes, c.calls))
		if got := newChecker(history, map[int]int{kept: 2, inserted: 2}, limits, c.outages).judge(c.read); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
