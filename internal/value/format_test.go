package value_test

import (
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/corral/corral/internal/value"
)

func stored[V any](v V, want string) func(*testing.T) {
	return func(t *testing.T) {
		plan := planOf[V](t)
		if got := hex.EncodeToString([]byte(encoded(t, plan, v))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		data, _ := hex.DecodeString(want)
		if got, err := decodeWith(plan, string(data)); err != nil || !reflect.DeepEqual(got, v) {
			t.Errorf("decoded %v, %v; want %v", got, err, v)
		}
	}
}

// These bytes are in users' Redis servers: a change needs a new envelope version.
func TestStoredFormat(t *testing.T) {
	for name, test := range map[string]func(*testing.T){
		"struct":    stored(lossy{-1, 300}, "92ffd1012c"),
		"string":    stored(sql.NullString{String: "a", Valid: true}, "92a161c3"),
		"floats":    stored([]any{1.0, float32(1)}, "92cb3ff000000000000092"+"0bca3f800000"),
		"bytes":     stored([][]byte{nil, {}, {7}}, "93c0c400c40107"),
		"array":     stored([2]byte{1, 2}, "c4020102"),
		"pointers":  stored([]*[]int{nil, new([]int(nil)), {1}}, "93c091c0919101"),
		"map":       stored(map[int]*int{1: new(2)}, "810102"),
		"UTC":       stored(time.Unix(1, 2).UTC(), "920102"),
		"zone":      stored(time.Unix(1, 2).In(time.FixedZone("X", 60)), "9401023ca158"),
		"marshaler": stored([]big.Int{{}, *big.NewInt(5)}, "92c0c4020205"),
		"tags": stored([]any{"a", 1, []any{}, map[string]any{}, json.Number("1"), map[any]any{}},
			"96a161"+"920e01"+"920090"+"920180"+"923ba131"+"924780"),
	} {
		t.Run(name, test)
	}
}

func TestStoredShapes(t *testing.T) {
	got := []uint64{
		value.Shape[string](), value.Shape[row](), value.Shape[tree](), value.Shape[*big.Int](),
		value.TagShape(reflect.TypeFor[model]()),
	}
	want := []uint64{
		0x23a99e495257a093, 0xbb3bd56c34404e3b, 0xfbe37c562079a28c, 0x3b2ac56cdab4750a, 0x4350db156f48862c,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func TestShapeNoticesChanges(t *testing.T) {
	type cycle []cycle
	shapes := []uint64{
		value.Shape[struct{ A, B int64 }](),
		value.Shape[struct{ B, A int64 }](),
		value.Shape[struct{ A, C int64 }](),
		value.Shape[struct{ A int64 }](),
		value.Shape[struct{ A, B, C int64 }](),
		value.Shape[struct{ A, b int64 }](),
		value.Shape[struct{ A, B int32 }](),
		value.Shape[struct{ A, B *int64 }](),
		value.Shape[struct{ A, B time.Duration }](),
		value.Shape[struct{ A, B []int64 }](),
		value.Shape[struct{ A, B [2]int64 }](),
		value.Shape[struct{ A, B [3]int64 }](),
		value.Shape[struct{ A, B map[string]int64 }](),
		value.Shape[struct{ A, B map[int64]int64 }](),
		value.Shape[struct{ A, B struct{ C int } }](),
		value.Shape[struct{ A, B struct{ D int } }](),
		value.Shape[struct{ A, B any }](),
		value.Shape[struct{ A, B error }](),
		value.Shape[struct{ A, B func() }](),
		value.Shape[struct{ A, B chan int }](),
		value.Shape[struct{ A, B time.Time }](),
		value.Shape[struct{ A, B big.Int }](),
		value.Shape[struct{ A, B big.Rat }](),
		value.Shape[labels](),
		value.Shape[struct{ set map[string]bool }](),
		value.Shape[cycle](),
		value.Shape[list](),
	}
	first := map[uint64]int{}
	for i, shape := range shapes {
		if j, ok := first[shape]; ok {
			t.Errorf("types %d and %d have one shape", j, i)
		}
		first[shape] = i
	}
}

func TestShapeIgnoresOwnNameAndTags(t *testing.T) {
	type renamed struct{ Next *renamed }
	type plain struct{ A, B status }
	type tagged struct {
		A status `json:"a"`
		B status
	}
	switch {
	case value.Shape[renamed]() != value.Shape[list](), value.Shape[status]() != value.Shape[string](),
		value.Shape[plain]() != value.Shape[struct{ A, B status }]():
		t.Error("Shape depends on the type's name")
	case value.Shape[plain]() != value.Shape[tagged]():
		t.Error("Shape depends on tags")
	case value.TagShape(reflect.TypeFor[plain]()) == value.TagShape(reflect.TypeFor[tagged]()):
		t.Error("TagShape ignores tags")
	}
}

func TestImmutable(t *testing.T) {
	for i, immutable := range []bool{
		value.Immutable[string](), value.Immutable[model](), value.Immutable[[2]date](), value.Immutable[[16]byte](),
		value.Immutable[netip.Prefix](), value.Immutable[struct{ hidden int }](), value.Immutable[[0]*int](),
	} {
		if !immutable {
			t.Errorf("immutable type %d is reported mutable", i)
		}
	}
	for i, immutable := range []bool{
		value.Immutable[row](), value.Immutable[*int](), value.Immutable[any](), value.Immutable[list](),
		value.Immutable[func()](), value.Immutable[labels](), value.Immutable[[1]big.Int](),
	} {
		if immutable {
			t.Errorf("mutable type %d is reported immutable", i)
		}
	}
}
