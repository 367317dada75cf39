package corral_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
)

var auditAll = corral.Settings(corral.WithAudit(1), corral.WithAuditDelay(50*time.Millisecond))

func TestTheAuditFindsAndRepairsAForgottenWrite(t *testing.T) {
	for tier, option := range map[string]option{"Redis": corral.Settings(), "local": corral.WithLocal(10)} {
		for name, c := range map[string]struct {
			id, before, after int
			fields            string
		}{
			"update": {1, 1, 2, "fields=[Version]"}, "insert": {5000, 0, 1, "whether the row exists"},
		} {
			t.Run(tier+"/"+name, func(t *testing.T) {
				w := simpleWorld(t)
				l, other := w.instance(auditAll, option), w.instance(corral.WithLocal(10))
				w.settlesOn(corral.FromLocal, other, c.id, c.before)
				w.db.write(c.id)
				w.eventuallySees(l, c.id, c.after)
				w.eventuallySees(other, c.id, c.after)
				equal(w, "mismatches", l.Stats().AuditMismatches, 1)
				equal(w, "the log names the fields", strings.Contains(w.logs.String(), c.fields), true)
				equal(w, "the log has a value", strings.Contains(w.logs.String(), "as loaded"), false)
			})
		}
	}
}

func TestTheAuditRaisesNoFalseAlarm(t *testing.T) {
	w := simpleWorld(t)
	var l *loader
	// Every load that the audit makes sees a commit whose invalidation follows.
	w.db.on(func(load context.Context, _ []int) error {
		if info, _ := load.Value(loadInfoKey{}).(corral.LoadInfo); info.Background {
			return l.Invalidate(ctx, 1)
		}
		return nil
	})
	l = w.instance(corral.WithAudit(1), corral.WithAuditDelay(0), corral.WithObserver(corral.Observer{
		Load: func(load context.Context, info corral.LoadInfo, _ []context.Context) (context.Context, func(error)) {
			if info.Background {
				w.db.write(1)
			}
			return context.WithValue(load, loadInfoKey{}, info), nil
		},
	}))
	began := time.Now()
	w.eventually("some audits", func() bool { w.version(l, 1); return l.Stats().Audits >= 4 })
	equal(w, "mismatches", l.Stats().AuditMismatches, 0)
	w.atMost("the audit's loads", int(l.Stats().Refreshes), 2+int(time.Since(began)/(100*time.Millisecond)))
}

type loadInfoKey struct{}

func TestTheAuditPassesOverStaleAnswersAndEqualValues(t *testing.T) {
	w := simpleWorld(t)
	stale := w.instance(auditAll, corral.WithTTL(time.Millisecond), corral.WithStaleOnError(time.Hour, time.Millisecond), corral.WithLogicalExpiry(time.Hour))
	w.sees(stale, 1, 1)
	w.db.write(1)
	g := w.db.hold(t, 1) // its refresh
	time.Sleep(2 * time.Millisecond)

	type awkward struct {
		At    time.Time
		Ratio float64
		Sizes map[string][]int
	}
	at := time.Now()
	same := open(t, w.admin, "awkward", func(context.Context, int) (awkward, error) {
		return awkward{at, math.NaN(), map[string][]int{"a": {1}, "b": nil, "c": {}, "d": {2}}}, nil
	}, auditAll)
	w.eventually("some audits", func() bool {
		w.sees(stale, 1, 1)
		_, _ = same.Get(ctx, 1)
		return same.Stats().Audits >= 4
	})
	g.open()
	equal(w, "mismatches", same.Stats().AuditMismatches, 0)
	equal(w, "audits of stale answers", stale.Stats().Audits, 0)
}

func TestModeOff(t *testing.T) {
	w := simpleWorld(t)
	l, commands := w.spiedInstance(corral.WithLocal(10), w.bloom(), corral.WithMaxLoads(4))
	other := w.instance()
	w.filterReady(l)
	w.settlesOn(corral.FromLocal, l, 1, 1)
	l.SetMode(corral.ModeOff)
	before := commands.count(":{}:")
	w.db.write(1, 5000)
	equal(w, "source", w.sees(l, 1, 2).Source, corral.FromLoad)
	w.sees(l, 5000, 1)
	w.findsAll(l, span(1, 100))

	g := w.db.hold(t, 2)
	var replies []<-chan reply
	for range 100 {
		replies = append(replies, start(ctx, l, 200))
	}
	w.eventually("all but three callers sharing", func() bool { return l.Stats().SharedLoads >= 97 })
	g.open()
	for _, ch := range replies {
		w.gives(ch, 1)
	}
	w.atMost("loads of a hot key", w.db.loadsOf(200), 4)
	w.atMost("loads at once", w.db.read(&w.db.peak), 4)
	equal(w, "commands about entries", commands.count(":{}:"), before)

	w.sees(other, 1, 1)
	w.ok(l.Invalidate(ctx, 1))
	w.sees(other, 1, 2)
	l.SetMode(corral.ModeOn)
	w.settlesOn(corral.FromLocal, l, 1, 2)
}

func TestModeShadow(t *testing.T) {
	w := simpleWorld(t)
	l := w.instance(corral.WithAuditDelay(50 * time.Millisecond))
	l.SetMode(corral.ModeShadow)
	w.sees(l, 1, 1)
	equal(w, "loads for a miss", w.db.loadsOf(1), 1)
	equal(w, "it was cached", w.exists(1), true)
	w.db.write(1)
	equal(w, "source", w.sees(l, 1, 2).Source, corral.FromLoad)
	rows, err := l.GetMany(ctx, []int{1, 2, 5000})
	w.ok(err)
	equal(w, "rows", [3]int{len(rows), rows[1].Version, rows[2].Version}, [3]int{2, 2, 1})
	s := l.Stats()
	equal(w, "hits, misses and audits", [3]uint64{s.RedisHits, s.Misses, s.Audits}, [3]uint64{2, 3, 2})
	w.eventually("the mismatch, repaired", func() bool { return l.Stats().AuditMismatches == 1 && !w.exists(1) })

	w.db.failWith(errDown)
	_, err = l.Get(ctx, 2)
	equal(w, "the database's error, though the row is cached", errors.Is(err, errDown), true)
}
