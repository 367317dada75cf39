package value_test

import (
	"fmt"
	"math/big"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"
)

// sizeHolds checks that the size is at least what a value holds on the heap, and at most slack times that.
func sizeHolds[V any](v V, slack float64) func(*testing.T) {
	return func(t *testing.T) {
		plan := planOf[V](t)
		data := encoded(t, plan, v)
		var first V
		size, err := plan.DecodeToKeep(&first, data)
		if err != nil {
			t.Fatal(err)
		}
		kept := make([]V, 1+(2<<20)/size)
		held := heldBy(func() {
			for i := range kept {
				reply := data + strings.Repeat(" ", 1000)
				_, _ = plan.DecodeToKeep(&kept[i], reply[:len(data)])
			}
		}) / len(kept)
		if size < held*98/100 || float64(size) > float64(held)*slack {
			t.Errorf("the size is %d, but the heap holds %d for each value", size, held)
		}
		runtime.KeepAlive(kept)
		runtime.KeepAlive(data)
	}
}

func mapOf[E any](count int) map[int32]E {
	m := map[int32]E{}
	for i := range count {
		m[int32(i)] = *new(E)
	}
	return m
}

func TestSizeCoversTheHeap(t *testing.T) {
	t.Run("row", sizeHolds(sampleRow(1), 1.05))
	t.Run("rows", sizeHolds(rows(50), 1.05))
	t.Run("document", sizeHolds(sampleDocument(), 1.2))
	t.Run("everything", sizeHolds(generate(3), 1.3))
	t.Run("bytes", sizeHolds(make([]byte, 33<<10), 1.05))
	t.Run("long strings", sizeHolds([]string{strings.Repeat("a", 2100), strings.Repeat("b", 2100), "c"}, 1.05))
	t.Run("boxes", sizeHolds([]any{1.5, "a", 1000, int8(1), []int{1}, time.Unix(1, 0).UTC()}, 1.3))
	t.Run("long zone name", sizeHolds(time.Unix(1, 0).In(time.FixedZone(strings.Repeat("z", 500), 1)), 1.2))
	t.Run("big number", sizeHolds(new(big.Int).Lsh(big.NewInt(1), 4000), 1.05))
	t.Run("regexp", sizeHolds(regexp.MustCompile(`^(\pL{20}|x+y)[a-f]{300}$`), 1.5))
	t.Run("hidden map", sizeHolds(labels{map[string]bool{"a": true, "b": true}}, 1.3))
	for _, count := range []int{0, 1, 8, 9, 14, 15, 100, 896, 897, 1700, 1790, 7000} {
		t.Run(fmt.Sprint("map of ", count), sizeHolds(mapOf[int64](count), 2.1))
		t.Run(fmt.Sprint("set of ", count), sizeHolds(mapOf[struct{}](count), 2.1))
	}
	t.Run("large elements", sizeHolds(mapOf[[130]byte](20), 1.05))
}
