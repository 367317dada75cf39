package fence

import (
	"math"
	"math/rand/v2"
	"sync"
	"testing"
)

func TestBumpVoidsOnlyEarlierMarksThatDependOnIt(t *testing.T) {
	const key, firstTag, lastTag, other = 1, 2, 3, 4
	tags := []uint64{firstTag, lastTag}
	for name, c := range map[string]struct {
		bump   func(*Table)
		stands bool
	}{
		"nothing":     {func(f *Table) { f.Bump(nil) }, true},
		"another key": {func(f *Table) { f.Bump([]uint64{other}) }, true},
		"the key":     {func(f *Table) { f.Bump([]uint64{other, key}) }, false},
		"first tag":   {func(f *Table) { f.Bump([]uint64{firstTag}) }, false},
		"last tag":    {func(f *Table) { f.Bump([]uint64{lastTag}) }, false},
		"everything":  {(*Table).BumpAll, false},
	} {
		table := New(0)
		before := table.Mark(key, tags)
		c.bump(table)
		after := table.Mark(key, tags)
		if table.Stands(&before) != c.stands || !table.Stands(&after) {
			t.Errorf("bumping %s: the mark before stands: %v, and the one after: %v", name, table.Stands(&before), table.Stands(&after))
		}
	}
}

func TestCounterThatWrapsStillVoids(t *testing.T) {
	table := New(0)
	table.cells[1].Store(math.MaxUint32)
	mark := table.Mark(1, []uint64{1})
	table.Bump([]uint64{1})
	if table.Stands(&mark) {
		t.Error("the mark stands")
	}
}

func TestTableIsBoundedAndKeysRarelyShareACounter(t *testing.T) {
	for keys, want := range map[int]int{0: minCells, 100_000: 1 << 18, 1 << 30: maxCells, math.MaxInt: maxCells} {
		if got := len(New(keys).cells); got != want {
			t.Errorf("a table for %d keys has %d counters, want %d", keys, got, want)
		}
	}

	table, random := New(100_000), rand.New(rand.NewPCG(1, 2))
	marks := make([]Mark, 100_000)
	for i := range marks {
		marks[i] = table.Mark(random.Uint64(), nil)
	}
	for range 1000 {
		table.Bump([]uint64{random.Uint64()})
	}
	voided := 0
	for i := range marks {
		if !table.Stands(&marks[i]) {
			voided++
		}
	}
	if voided > 500 {
		t.Errorf("1,000 bumps of other keys voided %d marks, want under one for two bumps", voided)
	}
}

func TestBumpIsSeenAmongOthers(t *testing.T) {
	table := New(0)
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for range 10_000 {
				mark := table.Mark(1, nil)
				table.Bump([]uint64{1})
				if table.Stands(&mark) {
					t.Error("a mark stands after a bump")
					return
				}
			}
		})
	}
	writers.Wait()
}

func TestKeyWithoutTagsDoesNotAllocate(t *testing.T) {
	table := New(0)
	allocations := testing.AllocsPerRun(100, func() {
		mark := table.Mark(1, nil)
		table.Stands(&mark)
	})
	if allocations > 0 {
		t.Errorf("got %v allocations", allocations)
	}
}
