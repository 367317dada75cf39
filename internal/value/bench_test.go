package value_test

import (
	"math/big"
	"strings"
	"testing"
)

type (
	document struct {
		Owner  *row
		Lines  []line
		Labels map[string]string
		ByID   map[int64]line
		Extra  map[string]any
	}
	line struct {
		SKU      string
		Quantity int
		Note     *string
	}
)

func sampleDocument() document {
	return document{
		Owner:  new(sampleRow(1)),
		Lines:  []line{{"A-100", 1, nil}, {"B-200", 2, new("gift")}, {"C-300", 3, nil}},
		Labels: map[string]string{"region": "eu", "tier": "gold", "channel": "web", "locale": "de"},
		ByID:   map[int64]line{1: {"A-100", 1, nil}, 2: {"B-200", 2, nil}},
		Extra:  map[string]any{"score": 0.5, "seen": true, "path": []any{"a", "b"}, "geo": map[string]any{"city": "Berlin"}},
	}
}

func benchmark[V any](v V) func(*testing.B) {
	return func(b *testing.B) {
		plan := planOf[V](b)
		data := encoded(b, plan, v)
		run := func(name string, op func() error) {
			b.Run(name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := op(); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(len(data)), "encoded-B")
			})
		}
		var buffer []byte
		run("Append", func() (err error) { buffer, err = plan.Append(buffer[:0], &v); return err })
		run("Decode", func() error { _, err := decodeWith(plan, data); return err })
		run("Copy", func() error { _, err := copyWith(plan, &v); return err })
	}
}

func BenchmarkPlan(b *testing.B) {
	b.Run("20B", benchmark(line{SKU: "A-100-200-300-40", Quantity: 3}))
	b.Run("row", benchmark(sampleRow(1042)))
	b.Run("rowPointer", benchmark(new(sampleRow(1042))))
	b.Run("nested", benchmark(sampleDocument()))
	b.Run("JSON", benchmark(sampleDocument().Extra))
	b.Run("pointers", benchmark(struct {
		A, B *int64
		C, D *string
	}{new(int64(1)), new(int64(2)), new("a"), new("b")}))
	b.Run("8Ints", benchmark([]int64{1, 2, 3, 4, 5, 6, 7, 8}))
	b.Run("marshaler", benchmark(big.NewInt(12345)))
	b.Run("20KBRows", benchmark(rows(50)))
	b.Run("1MBRows", benchmark(rows(2500)))
	b.Run("1MBBytes", benchmark(make([]byte, 1<<20)))
	b.Run("1MBString", benchmark(strings.Repeat("x", 1<<20)))
	b.Run("1MBInts", benchmark(make([]int64, 1<<17)))
}
