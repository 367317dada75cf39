package changelog

import (
	"maps"
	"testing"
)

func TestChanges(t *testing.T) {
	const hold, hash = 1_790_000_000_000, 1 << 60
	for name, c := range map[string]struct {
		words []uint64
		want  map[int]Change
	}{
		"nothing":      {},
		"plain hashes": {[]uint64{1, 2}, map[int]Change{0: {Hash: 1}, 1: {Hash: 2}}},
		"a hold ends with its run": {
			[]uint64{headingMark | 2, hold, 1, 2, 3},
			map[int]Change{2: {Hash: 1, HoldUntil: hold}, 3: {Hash: 2, HoldUntil: hold}, 4: {Hash: 3}},
		},
		"one run after another": {
			[]uint64{headingMark | 1, unchanged, 1, headingMark | 1, hold, 2, 3},
			map[int]Change{2: {Hash: 1, Unchanged: true}, 5: {Hash: 2, HoldUntil: hold}, 6: {Hash: 3}},
		},
		"a heading without its mark": {[]uint64{unchanged, 1}, map[int]Change{0: {Hash: unchanged}, 1: {Hash: 1}}},
		"a heading without its time": {[]uint64{headingMark | 1}, map[int]Change{0: {Hash: headingMark | 1}}},
		"a run that is cut short":    {[]uint64{headingMark | 9, hold, 1}, map[int]Change{2: {Hash: 1, HoldUntil: hold}}},
		"a hash like the mark":       {[]uint64{headingMark | 1, hash}, map[int]Change{0: {Hash: headingMark | 1}, 1: {Hash: hash}}},
	} {
		if got := maps.Collect(Changes(c.words)); !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
