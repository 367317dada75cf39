package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// trial makes its nth call, with whatever that needs before and after, and returns the call's own time in ms.
type trial func(n int) (float64, error)

// oneAtATime reports the median time of a call that has the fleet to itself.
func (s *session) oneAtATime(l *lab, w workload, enter func(index int) (fleet, trial, error)) error {
	columns := []column{{title: "Time", format: millis, lowerIsBetter: true}}
	if w.topology.delay() > 0 {
		columns = append(columns, column{title: "In round trips", format: plain})
	}
	roundTrip := l.pingMillis()
	return s.compete(w, columns, func(index int) (entrant, error) {
		f, try, err := enter(index)
		if err != nil {
			return entrant{}, err
		}
		l.Cleanup(f.close)
		// The first call opens connections and loads scripts.
		_, err = try(0)
		next := 1
		return entrant{f[0].setup, func(int) (sample, error) {
			var times []float64
			_, err := s.timed(l, func() error {
				for start := time.Now(); len(times) == 0 || time.Since(start) < s.turn; next++ {
					took, err := try(next)
					if err != nil {
						return err
					}
					times = append(times, took)
				}
				return nil
			})
			if err != nil {
				return nil, err
			}
			return sample{median(times), median(times) / roundTrip}, nil
		}}, err
	})
}

// oneMiss measures how long the caller of a cold key waits. The fill may end later, but before the next miss.
func oneMiss(s *session, l *lab, w workload) error {
	return s.oneAtATime(l, w, func(index int) (fleet, trial, error) {
		db := newDatabase(w.keys)
		f, err := l.startWatched(w, index, db)
		return f, func(i int) (float64, error) {
			if i == w.keys {
				return 0, errors.New("out of cold keys")
			}
			began := time.Now()
			_, err := f[0].check(context.Background(), i)
			took := millisSince(began)
			if err != nil {
				return 0, err
			}
			if loads := db.rows[i].loads.Load(); loads != 1 {
				return 0, fmt.Errorf("a miss made %d loads", loads)
			}
			return took, f.awaitFills([]int{i})
		}, err
	})
}

// oneDelete measures how long a writer waits to delete rows that it and another instance have read.
func oneDelete(s *session, l *lab, w workload) error {
	ctx, count := context.Background(), min(max(w.batch, 1), w.keys)
	return s.oneAtATime(l, w, func(index int) (fleet, trial, error) {
		c, db := w.contenders[index], newDatabase(w.keys)
		f, err := l.start(w, index, 2, db)
		return f, func(n int) (float64, error) {
			writer, reader, from := f[0], f[1], n%(w.keys/count)*count
			rows := span(from, from+count)
			if err := errors.Join(writer.keep(rows), reader.keep(rows)); err != nil {
				return 0, err
			}
			for _, i := range rows {
				db.commit(i)
			}
			remove := func() error { return writer.remove(ctx, from) }
			if w.batch > 0 {
				remove = func() error { return writer.removeRange(ctx, from, from+count) }
			}
			began := time.Now()
			err := remove()
			took := millisSince(began)
			if err != nil || c.local && c.library != libCorral { // the peers' local tiers may lag
				return took, err
			}
			return took, together(count, func(n int) error {
				old, err := percentOld(reader, db, rows[n])
				if err == nil && old > 0 {
					err = fmt.Errorf("a read after the delete of row %d gave an old row", rows[n])
				}
				return err
			})
		}, err
	})
}
