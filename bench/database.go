package main

import (
	"sync/atomic"
	"time"
)

var startup = time.Now()

// database stands for the rows behind a fleet. Its counters are per row, so that callers share none.
type database struct {
	rows []rowState
	// query, unless nil, runs after a load has read its row, and is what makes a database slow.
	query func()
	// server, unless nil, holds the rows and their versions.
	server *sqlTable
}

type rowState struct {
	loads   atomic.Int64
	version atomic.Int64
	deleted atomic.Int64 // the newest version for which the cache's delete has returned
}

func newDatabase(rows int) *database { return &database{rows: make([]rowState, rows)} }

func (db *database) load(i int) stamp {
	db.rows[i].loads.Add(1)
	if db.server != nil {
		return db.server.load(i)
	}
	s := stamp{id: int64(i), version: db.rows[i].version.Load()}
	if db.query != nil {
		db.query()
		s.loadedAt = time.Since(startup)
	}
	return s
}

// commit changes a row and returns its new version.
func (db *database) commit(i int) int64 {
	if db.server != nil {
		return db.server.commit(i)
	}
	return db.rows[i].version.Add(1)
}

// confirm records that the delete which followed a commit has returned.
func (db *database) confirm(i int, version int64) {
	for deleted := &db.rows[i].deleted; ; {
		if old := deleted.Load(); old >= version || deleted.CompareAndSwap(old, version) {
			return
		}
	}
}

func (db *database) loads() (n int64) {
	for i := range db.rows {
		n += db.rows[i].loads.Load()
	}
	return n
}
