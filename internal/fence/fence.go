// Package fence tells whether a key may have been invalidated since some earlier moment.
//
// Invalidations bump counters chosen by hash, and a copy of a value remembers the sum of the counters
// it depends on, taken before the value was fetched. That needs no way back from a hash to a key,
// and no lock between a fetch and its store. Keys that share a counter cost each other a re-read.
package fence

import (
	"math/bits"
	"sync/atomic"
)

const (
	minCells = 1 << 14
	maxCells = 1 << 22
)

// Table holds the counters.
type Table struct {
	all   atomic.Uint32
	cells []atomic.Uint32
}

// Mark is the state of one key's counters at one moment.
type Mark struct {
	sum  uint32
	cell uint32
	tags []uint32
}

// New returns a table in which that many keys rarely share a counter.
func New(keys int) *Table {
	size := max(2*min(keys, maxCells/2), minCells)
	return &Table{cells: make([]atomic.Uint32, 1<<bits.Len(uint(size-1)))}
}

func (t *Table) cell(hash uint64) uint32 { return uint32(hash) & uint32(len(t.cells)-1) }

// Mark records the present for a key and its tags.
func (t *Table) Mark(key uint64, tags []uint64) Mark {
	m := Mark{cell: t.cell(key)}
	if len(tags) > 0 {
		m.tags = make([]uint32, len(tags))
		for i, tag := range tags {
			m.tags[i] = t.cell(tag)
		}
	}
	m.sum = t.sum(&m)
	return m
}

// Bytes returns the heap that m refers to.
func (m *Mark) Bytes() int { return 4 * cap(m.tags) }

// Stands reports that nothing m depends on has been bumped since it was taken.
func (t *Table) Stands(m *Mark) bool { return t.sum(m) == m.sum }

func (t *Table) sum(m *Mark) uint32 {
	sum := t.all.Load() + t.cells[m.cell].Load()
	for _, cell := range m.tags {
		sum += t.cells[cell].Load()
	}
	return sum
}

// Bump voids the marks of these keys or tags.
func (t *Table) Bump(hashes []uint64) {
	for _, hash := range hashes {
		t.cells[t.cell(hash)].Add(1)
	}
}

// BumpAll voids every mark.
func (t *Table) BumpAll() { t.all.Add(1) }
