package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// mix is traffic with writes in it.
type mix struct {
	instances  int
	writeEvery int // one call in this many is a write
	queryTime  time.Duration
}

// endpoint is an instance as its callers reach it.
type endpoint struct {
	read  func(ctx context.Context, i int) (stamp, error)
	write func(ctx context.Context, i int) error
}

// direct reaches an instance by function calls. A write commits a row, and then deletes it from the cache.
func direct(in *instance, db *database) endpoint {
	return endpoint{in.check, func(ctx context.Context, i int) error {
		version := db.commit(i)
		err := in.remove(ctx, i)
		db.confirm(i, version)
		return err
	}}
}

// call makes a caller's next call, for row i. A row is old if a delete that had returned before the
// read began should have removed it.
func (m mix) call(endpoints []endpoint, db *database, me *caller, i int) error {
	to := endpoints[me.index%len(endpoints)]
	// The callers are spread over the cycle, so that even a turn of a few calls each has its share of writes.
	const stagger = 37
	if (int(me.calls)+stagger*me.index)%m.writeEvery == 0 {
		return to.write(me.ctx, i)
	}
	oldest := db.rows[i].deleted.Load()
	got, err := to.read(me.ctx, i)
	if got.version < oldest {
		me.old++
	}
	return err
}

const oldRowsTitle = "Old rows"

var mixColumns = []column{{title: "Queries/1,000 calls", format: plain}, {title: oldRowsTitle, format: percent}}

// mixFigures returns the figures for mixColumns. It refuses a turn in which corral, or its floor, gave an old row.
func mixFigures(c contender, total caller, queries int64) (sample, error) {
	if total.old > 0 && (c.library == libCorral || c.library == libMinimal) {
		return nil, fmt.Errorf("%d reads gave an old row", total.old)
	}
	calls := float64(total.calls)
	return sample{1000 * float64(queries) / calls, 100 * float64(total.old) / calls}, nil
}

// writes measures a mix of reads and writes on a warm fleet.
func writes(s *session, l *lab, w workload) error {
	order := newSequence(w)
	return s.compete(w, slices.Concat(rateColumns, mixColumns), func(index int) (entrant, error) {
		db := newDatabase(w.keys)
		if w.mix.queryTime > 0 {
			db.query = func() { time.Sleep(w.mix.queryTime) }
		}
		f, err := l.startWarm(w, index, w.mix.instances, db)
		if err != nil {
			return entrant{}, err
		}
		var endpoints []endpoint
		for _, in := range f {
			endpoints = append(endpoints, direct(in, db))
		}
		return entrant{f[0].setup, func(round int) (sample, error) {
			loads := db.loads()
			total, c, err := s.drive(l, w, func(me *caller) error {
				return w.mix.call(endpoints, db, me, order.next(me, round))
			}, f.finish)
			if err != nil {
				return nil, err
			}
			figures, err := mixFigures(w.contenders[index], total, db.loads()-loads)
			return append(c.per(total.calls), figures...), err
		}}, nil
	})
}
