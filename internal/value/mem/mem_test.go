package mem_test

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/corral/corral/internal/value/mem"
)

type record struct {
	ID   int16
	Name string
}

// atDepth calls f with so many frames on the stack.
func atDepth(frames int, f func()) {
	if frames == 0 {
		f()
		return
	}
	atDepth(frames-1, f)
}

// At one of these depths, each call made while an address is borrowed is the one that moves the stack.
func TestBorrowedAddressFollowsItsStack(t *testing.T) {
	records := mem.TypeOf(reflect.TypeFor[record]())
	var group sync.WaitGroup
	for frames := range 1000 {
		group.Go(func() {
			atDepth(frames, func() {
				var local record
				mem.Borrowed(&local).SetUint(2, 7)
				if s := records.MakeSlice(3); local.ID != 7 || s.Data.IsNil() {
					t.Errorf("a write was lost at depth %d", frames)
				}
			})
		})
	}
	group.Wait()
}

func checkClones[T comparable](t *testing.T, values []T) {
	t.Helper()
	typ, want := mem.TypeOf(reflect.TypeFor[T]()), slices.Clone(values)
	clone := typ.CloneSlice(*mem.As[mem.Slice](mem.Borrowed(&values)))
	made := typ.MakeSlice(len(values))
	boxes := make([]any, len(values))
	for i := range values {
		typ.Assign(mem.Borrowed(&mem.Elements[T](made.Data, made.Len)[i]), mem.Borrowed(&values[i]))
		boxes[i] = typ.Box(typ.Clone(mem.Borrowed(&values[i])))
	}
	clear(values)
	if len(values) == 5 { // a collection each time would slow the fuzzer to a crawl
		runtime.GC()
	}
	for _, s := range []mem.Slice{clone, made} {
		if got := *mem.As[[]T](mem.Borrowed(&s)); got == nil || !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	for i := range boxes {
		if boxes[i] != any(want[i]) || *mem.As[T](typ.Unbox(&boxes[i])) != want[i] {
			t.Errorf("boxed %v, want %v", boxes[i], want[i])
		}
	}
}

func FuzzClones(f *testing.F) {
	f.Add("")
	f.Add("hello")
	f.Fuzz(func(t *testing.T, text string) {
		words, names, records := make([]int64, len(text)), make([]string, len(text)), make([]record, len(text))
		for i := range len(text) {
			words[i], names[i], records[i] = -int64(text[i]), strings.Clone(text[i:i+1]), record{int16(i), strings.Clone(text[i : i+1])}
		}
		checkClones(t, []byte(text))
		checkClones(t, words)
		checkClones(t, names)
		checkClones(t, records)
	})
}
