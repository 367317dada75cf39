package main

import (
	"cmp"
	"context"
	"fmt"
)

// misses measures reads of keys that nobody has read before, until their values are in Redis.
// Each turn has a new instance and an empty Redis.
func misses(s *session, l *lab, w workload) error {
	w.keys = min(w.keys, int(s.turn.Seconds()*1e6)) // a turn that runs out of keys ends early
	callers := w.callerCount()
	warmUp := min(w.keys/2, cmp.Or(w.warmUp, 2048))
	each := max((w.keys-warmUp)/callers, 1)
	rowOf := func(caller int, call int64) int { return warmUp + int(call)*callers + caller }
	turn := func(index int) (sample, error) {
		l.flush()
		db := newDatabase(warmUp + each*callers)
		f, err := l.startWatched(w, index, db)
		if err != nil {
			return nil, err
		}
		defer f.close()
		if err := warm(f[0], warmUp, 1); err != nil {
			return nil, err
		}
		if err := f.awaitFills(span(0, warmUp)); err != nil {
			return nil, err
		}
		total, c, err := s.drive(l, w, func(me *caller) error {
			me.done = int(me.calls) == each-1
			_, err := f[0].check(me.ctx, rowOf(me.index, me.calls))
			return err
		}, func(ended []caller) error {
			last := make([]int, len(ended))
			for n := range ended {
				last[n] = rowOf(n, ended[n].calls-1)
			}
			return f.awaitFills(last)
		})
		if err != nil {
			return nil, err
		}
		stored, err := l.nodes[0].DBSize(context.Background()).Result()
		if want := total.calls + int64(warmUp); err == nil && (db.loads() != want || stored < want) {
			err = fmt.Errorf("%d misses made %d loads and %d keys in Redis", want, db.loads(), stored)
		}
		return c.per(total.calls), err
	}
	return s.compete(w, rateColumns, func(index int) (entrant, error) {
		f, err := l.start(w, index, 1, newDatabase(1))
		if err != nil {
			return entrant{}, err
		}
		defer f.close()
		return entrant{f[0].setup, func(int) (sample, error) { return turn(index) }}, nil
	})
}

// startWatched opens one instance for reads. corral gets a second, which reads nothing: unlike the
// first, it can have a row only from Redis, so it can tell when a fill has arrived.
func (l *lab) startWatched(w workload, index int, db *database) (fleet, error) {
	if w.contenders[index].library == libCorral {
		return l.start(w, index, 2, db)
	}
	return l.start(w, index, 1, db)
}

// awaitFills waits until rows that were loaded by a fleet from startWatched are in Redis.
func (f fleet) awaitFills(rows []int) error {
	f.awaitWrites()
	return f[len(f)-1].awaitCached(rows)
}
