package corral

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/mono"
)

func TestFrontTableHoldsOnlyWhatTheCachesDo(t *testing.T) {
	invalidations := fence.New(0)
	tier := newLocalTier(&config{local: localConfig{entries: 100, bytes: defaultLocalBytes}}, invalidations, keytext.NewCloner[int]())
	putHot := func(key int, value any) *localEntry[int] {
		e := &localEntry[int]{value: value}
		tier.put(key, e, &flight.Validity{Mark: invalidations.Mark(uint64(key), nil)})
		for end := time.Now().Add(15 * time.Second); tier.front.get(key) != e; {
			if found := tier.find(key, mono.Now()); found != e || time.Now().After(end) {
				t.Fatalf("key %d: found %v, or it never came to the front", key, found)
			}
		}
		return e
	}
	putHot(1, "row")
	newer := &localEntry[int]{value: "newer row"}
	tier.put(1, newer, &flight.Validity{Mark: invalidations.Mark(1, nil)})
	if tier.front.get(1) != newer {
		t.Error("a hot entry's successor is not in front")
	}
	dropped := putHot(1, nil)
	tier.drop(1)
	tier.front.add(dropped) // as by a read that found it a moment earlier
	if e := tier.front.get(1); e != nil {
		t.Errorf("after a drop, the front has %v", e.value)
	}

	putHot(2, "row")
	tier.rows.SetMaximum(1)
	tier.rows.CleanUp()
	if e := tier.front.get(2); e != nil {
		t.Errorf("after an eviction, the front has %v", e.value)
	}
}
