package rolling

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// The rows of a new table, and one that it lacks.
const (
	small = iota + 1
	large // enough to be compressed; its tag differs from that of small
	absent
)

// table is the database of both processes. Its exported methods are those that they call.
type table struct {
	mu       sync.Mutex
	versions map[int]int
	loads    map[int]int
	scans    int
	gate     chan struct{} // unless nil, the next load waits for it after reading its row
}

func newTable() *table {
	return &table{versions: map[int]int{small: 1, large: 1}, loads: map[int]int{}}
}

func (db *table) Load(id int, row *Row) error {
	*row = db.row(id)
	db.mu.Lock()
	db.loads[id]++
	gate := db.gate
	db.gate = nil
	db.mu.Unlock()
	if gate != nil {
		<-gate
	}
	return nil
}

func (db *table) Scan(_ None, ids *[]int) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.scans++
	*ids = slices.Collect(maps.Keys(db.versions))
	return nil
}

func (db *table) row(id int) Row {
	db.mu.Lock()
	defer db.mu.Unlock()
	version := db.versions[id]
	if version == 0 {
		return Row{}
	}
	row := Row{ID: id, Version: version, Text: "text ", Labels: []string{"a", ""}, Updated: time.Unix(1_790_000_000, 5).UTC()}
	if id == large {
		row.Text = strings.Repeat(row.Text, 20_000)
	}
	return row
}

// write inserts or updates a row.
func (db *table) write(id int) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.versions[id]++
}

// holdNextLoad keeps the next load from returning until release is called.
func (db *table) holdNextLoad() (release func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	gate := make(chan struct{})
	db.gate = gate
	return sync.OnceFunc(func() { close(gate) })
}

func (db *table) loadsOf(id int) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.loads[id]
}

func (db *table) scanCount() int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.scans
}
