package recovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	lapse        = time.Second // as in beat.lua
	beatInterval = lapse / 4
	quickBeat    = 50 * time.Millisecond // after a failure, and during a recovery
	// repeatFor is how long a repeat is retried. The first try can meet a breaker that is about to close.
	repeatFor = 700 * time.Millisecond
)

// errNewTerm is a reply from a record that has moved on. The next connection check follows it.
var errNewTerm = errors.New("the node's record has changed")

func (w *watch) run(ctx context.Context) {
	for pause := beatInterval; tasks.Sleep(ctx, pause, w.wake); {
		pause = w.beat(ctx)
	}
}

// beat renews the client's line, and returns the time to the next beat.
func (w *watch) beat(ctx context.Context) time.Duration {
	t, s := w.tracker, w.snapshot()
	if s.key == "" || s.term == 0 {
		// Any request brings the node's connection to the check that gives it a record.
		key := t.recordKey(s.index)
		t.link.SendOn(s.node, link.Command(key, "pttl", key))
		return beatInterval
	}
	// The report comes first, because a beat says that the server has all that came before it.
	if s.owed != nil {
		if err := w.report(ctx, &s); err != nil {
			return w.beatFailed(&s, err)
		}
	}
	sent := mono.Now()
	reply, err := t.runScript(ctx, beatScript.On(s.key, s.term, t.id, sent.Milliseconds(), s.joins))
	if err == nil {
		w.dropKeyIfMoved(&s, reply.Server)
	}
	if err == nil && len(reply.Ints()) != 6 {
		err = errNewTerm
	}
	if err != nil {
		return w.beatFailed(&s, err)
	}
	pause, e := w.beatDone(&s, sent, reply.Ints(), t.hasLowerKey(ctx, &s))
	if e != 0 {
		t.notify(e)
	}
	return pause
}

func (t *Tracker) runScript(ctx context.Context, op link.Op) (*link.Op, error) {
	ops := []link.Op{op}
	if err := t.link.Do(ctx, ops); err != nil {
		return nil, err
	}
	return &ops[0], ops[0].Err
}

// dropKeyIfMoved gives up a record whose slot has gone to a node with a watch of its own.
func (w *watch) dropKeyIfMoved(s *state, answeredBy string) {
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	if other := w.tracker.byServer[answeredBy]; other != nil && other != w && w.key == s.key {
		w.dropKey()
	}
}

// hasLowerKey reports that a slot has come to the node which gives it another record.
func (t *Tracker) hasLowerKey(ctx context.Context, s *state) bool {
	node, err := t.link.Route(ctx, s.key)
	for index := 0; err == nil && index < s.index; index++ {
		if holder, _ := t.link.Route(ctx, t.recordKey(index)); holder == node {
			return true
		}
	}
	return false
}

func (w *watch) beatFailed(s *state, err error) time.Duration {
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	if errors.Is(err, errNewTerm) {
		if w.term == s.term && w.key == s.key {
			w.markStale()
		}
		return quickBeat
	}
	w.endBeat(err)
	if link.Refused(err) {
		return beatInterval
	}
	return quickBeat
}

func (w *watch) beatDone(s *state, sent time.Duration, reply []int64, moved bool) (pause time.Duration, e Event) {
	lastMark, join, joins, witnessed, revision, timeLeft := reply[0], reply[1], reply[2], reply[3], reply[4], reply[5]
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	if w.term != s.term || w.key != s.key {
		return 0, 0
	}
	lostBeat := join == w.join && lastMark < w.lastBeat.Milliseconds()
	lostJoin := joins < w.joins || join != w.join && join <= w.joins
	if lostBeat || lostJoin || w.wentBack {
		w.wentBack, w.witnessed = true, false
		w.markStale()
		return quickBeat, 0
	}
	w.join, w.joins, w.witnessed, w.lastBeat = join, joins, join <= witnessed, sent
	w.endBeat(nil)
	if timeLeft == 0 || moved {
		w.markStale()
	}

	switch {
	case timeLeft >= 0:
		return quickBeat, 0
	case w.recovering:
		e = Recovered
	case revision != w.revision:
		e = Revised
	}
	w.recovering, w.revision = false, revision
	if w.witnessed && joins > witnessed {
		return 0, e // a newcomer may be waiting for this client to say that it has heard of it
	}
	return beatInterval, e
}

// endBeat wakes those who wait in Protect. The tracker's mu is held.
func (w *watch) endBeat(err error) {
	w.beatErr = err
	close(w.beatEnded)
	w.beatEnded = make(chan struct{})
}

// report repeats the invalidations that a new server may lack, and tells its record how that went.
func (w *watch) report(ctx context.Context, s *state) error {
	t := w.tracker
	outcome, err := t.repeat(ctx, s.owed.since)
	if err != nil && mono.Now() < s.owed.due && t.ctx.Err() == nil {
		return err
	}
	text := fmt.Sprintf("%s %d %d", outcome, s.owed.join, s.owed.joins)
	reply, err := t.runScript(ctx, confirmScript.On(s.key, s.term, t.id, text))
	if err != nil {
		return err
	}
	if reply.Int() == 0 {
		return errNewTerm
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.owed == s.owed {
		w.owed = nil
	}
	return nil
}

// repeat returns an outcome for confirm.lua, and an error if another try may have a better one.
func (t *Tracker) repeat(ctx context.Context, since time.Duration) (outcome string, err error) {
	t.mu.Lock()
	caches, orphaned := slices.Collect(maps.Keys(t.caches)), t.lastOrphan > max(0, since)
	t.mu.Unlock()

	repeated, errs := make([]bool, len(caches)), make([]error, len(caches))
	var all sync.WaitGroup
	for i, c := range caches {
		all.Go(func() { repeated[i], errs[i] = c.Repeat(ctx, since) })
	}
	all.Wait()
	switch err := errors.Join(errs...); {
	case orphaned:
		return "failed", nil
	case err != nil:
		return "failed", err
	case slices.Contains(repeated, true):
		return "repeated", nil
	}
	return "nothing", nil
}

// leave removes the client's line. If Redis does not answer, the line lapses.
func (w *watch) leave(ctx context.Context, wroteLately bool) {
	t, s := w.tracker, w.snapshot()
	if s.key == "" || s.term == 0 {
		return
	}
	if wroteLately && !t.link.Sharded() {
		// The others may have moved to a new primary while this one still takes writes.
		_ = s.node.Redial(ctx)
	}
	_, _ = t.runScript(ctx, link.Command(s.key, "hdel", s.key, "client:"+t.id))
	if now := w.snapshot(); now.owed != nil {
		_ = w.report(ctx, &now) // without a report, a listed client's silence voids the data too
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	w.stopDeadline()
}
