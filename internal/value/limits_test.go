package value_test

import (
	"errors"
	"fmt"
	"math/big"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/tasks"
	"github.com/corral/corral/internal/value"
)

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func fails[V any](v V, part string) func(*testing.T) {
	return func(t *testing.T) {
		plan := planOf[V](t)
		out, err := plan.Append([]byte("kept"), &v)
		wantError(t, err, part)
		if string(out) != "kept" {
			t.Errorf("Append returned %d bytes with its error", len(out))
		}
		_, err = copyWith(plan, &v)
		wantError(t, err, part)
	}
}

func chain(length int) (head *list) {
	for range length {
		head = &list{head}
	}
	return head
}

// boxes nests structs in interfaces, with no pointer between them.
func boxes(depth int, doubling bool) (v any) {
	type box struct{ left, right any }
	for range depth {
		next := box{left: v}
		if doubling {
			next.right = v
		}
		v = next
	}
	return v
}

func TestValuesThatCannotBeCarriedAreErrors(t *testing.T) {
	ring := &list{}
	ring.Next = ring
	selfMap := map[string]any{}
	selfMap["a"], selfMap["b"] = selfMap, selfMap
	heavyRing := []any{make([]byte, 1<<20), nil}
	heavyRing[1] = heavyRing
	doubling := &tree{}
	for range 80 {
		doubling = &tree{Children: []*tree{doubling, doubling}}
	}
	sameNumber := make([]*big.Int, 1<<16)
	for i, number := 0, new(big.Int).Lsh(big.NewInt(1), 8<<20); i < len(sameNumber); i++ {
		sameNumber[i] = number
	}
	for name, test := range map[string]func(*testing.T){
		"channel in any":      fails(map[string]any{"a": []any{inner{}}}, "holds a value_test.inner: inner.Done is a chan"),
		"error in any":        fails[any](errFaulty, "holds a *errors.errorString"),
		"pointer as a key":    fails(map[any]int{new(1): 1}, "map key"),
		"cycle in any":        fails[any](ring, "cyclic"),
		"deep boxes":          fails(boxes(10_001, false), "10000 deep"),
		"doubling boxes":      fails(boxes(80, true), "shared references"),
		"pointer cycle":       fails(ring, "cyclic"),
		"map cycle":           fails(selfMap, "cyclic"),
		"heavy cycle":         fails(heavyRing, "cyclic"),
		"too deep":            fails(chain(10_001), "10000 deep"),
		"doubling":            fails(doubling, "shared references"),
		"repeated marshaler":  fails(sameNumber, "shared references"),
		"endless empty items": fails(make([]struct{}, 1<<30+1), "over 1 GiB"),
		"marshaler's panic":   fails(faulty{new("panic")}, "faulty.MarshalText"),
		"marshaler's error":   fails(faulty{new("error")}, errFaulty.Error()),
	} {
		t.Run(name, test)
	}
}

func TestDeepestValueIsCarried(t *testing.T) {
	intact(chain(10_000))(t)
	intact(boxes(10_000, false))(t)
}

func TestLargeValueWithoutRepeatsIsCopied(t *testing.T) {
	blobs := make([][]byte, 60)
	for i := range blobs {
		blobs[i] = make([]byte, 1<<20)
	}
	if got, err := copyWith(planOf[[][]byte](t), &blobs); err != nil || len(got) != len(blobs) {
		t.Errorf("got %d blobs, %v", len(got), err)
	}
}

func TestMarshalerFaultsAreReported(t *testing.T) {
	plan := planOf[faulty](t)
	if _, err := plan.Append(nil, &faulty{new("error")}); !errors.Is(err, errFaulty) {
		t.Errorf("got %v, want it to match the marshaler's error", err)
	}
	_, err := decodeWith(plan, encoded(t, plan, faulty{new("fine")}))
	wantError(t, err, "unmarshal went wrong", "UnmarshalText")
	if _, crashed := errors.AsType[*tasks.PanicError](err); crashed {
		t.Error("a marshaler's panic would fail the read, and not just leave the value uncached")
	}
}

func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func rejects[V any](data, part string) func(*testing.T) {
	return func(t *testing.T) {
		plan := planOf[V](t)
		var err error
		if bytes := allocatedBy(func() { _, err = decodeWith(plan, data) }); bytes > 32*len(data)+16<<10 {
			t.Errorf("%d bytes of input allocated %d", len(data), bytes)
		}
		wantError(t, err, part)
	}
}

func TestDamagedDataIsRejected(t *testing.T) {
	type nested []nested
	for name, test := range map[string]func(*testing.T){
		"empty":          rejects[int]("", "decode int"),
		"trailing":       rejects[int]("\x01\x01", "left over"),
		"overflow":       rejects[int8]("\xd1\x01\x00", "does not fit"),
		"unsigned":       rejects[uint8]("\xcd\x01\x00", "does not fit"),
		"field count":    rejects[lossy]("\x93\x01\x02\x03", "3 items where 2"),
		"array length":   rejects[[2]byte]("\xc4\x01\x00", "size 2"),
		"long slice":     rejects[[]row]("\xdd\xff\xff\xff\xff", "more than the data"),
		"long map":       rejects[map[int]int]("\xdf\x7f\xff\xff\xff", "more than the data"),
		"long bytes":     rejects[[]byte]("\xc6\x7f\xff\xff\xff", "too few bytes"),
		"large target":   rejects[*[1 << 20]byte]("\x90", "more than the data"),
		"nested claims":  rejects[nested](strings.Repeat("\xdc\x10\x00", 4000), "more than the data"),
		"too deep":       rejects[*list](strings.Repeat("\x91", 20_000)+"\xc0", "deep"),
		"unknown tag":    rejects[any]("\x92\xcc\xff\x00", "tag 255"),
		"unknown type":   rejects[any]("\x93\x01\x00\x00", value.ErrUnknownType.Error()),
		"unhashable key": rejects[map[any]int]("\x81\x92\x00\x90\x01", "map key"),
		"nanoseconds":    rejects[time.Time]("\x92\x00\xff", "malformed time"),
	} {
		t.Run(name, test)
	}
}

func TestShortStringDoesNotPinLargeInput(t *testing.T) {
	type file struct {
		Name string
		Body []byte
	}
	plan := planOf[file](t)
	names := make([]string, 16)
	held := heldBy(func() {
		for i := range names {
			decoded, _ := decodeWith(plan, encoded(t, plan, file{fmt.Sprint("file", i), make([]byte, 1<<20)}))
			names[i] = decoded.Name
		}
	})
	if held > 1<<19 || names[15] != "file15" {
		t.Errorf("the names %q hold %d bytes", names, held)
	}
}

// heldBy returns how much more of the heap is in use after f.
func heldBy(f func()) int {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	f()
	runtime.GC()
	runtime.ReadMemStats(&after)
	return int(after.HeapAlloc) - int(before.HeapAlloc)
}

func TestAllocations(t *testing.T) {
	plan, flatPlan := planOf[row](t), planOf[model](t)
	data := encoded(t, plan, sampleRow(1))
	v, buffer := sampleRow(1), make([]byte, 0, 1024)
	for name, c := range map[string]struct {
		want float64
		run  func()
	}{
		"Append":         {0, func() { local := v; _, _ = plan.Append(buffer, &local) }},
		"Decode":         {1, func() { v, _ = decodeWith(plan, data) }},
		"Copy":           {1, func() { local := v; v, _ = copyWith(plan, &local) }},
		"immutable Copy": {0, func() { _, _ = copyWith(flatPlan, &model{ID: 1}) }},
	} {
		if got := testing.AllocsPerRun(100, c.run); got != c.want {
			t.Errorf("%s allocates %v times, want %v", name, got, c.want)
		}
	}
}
