package depend

import (
	"reflect"
	"slices"
	"testing"
)

var (
	twoRows = source{prefix: "shop:", name: "user", since: position{1 << 63, 7, 16}, rows: "12345678abcdefgh"}
	anyRow  = source{name: "tax", since: position{2, 8, 0}, rows: allRows}
)

func TestDecodeRefusesWhatEncodeCannotWrite(t *testing.T) {
	whole := (&Set{sources: []source{twoRows}}).Encode()
	bad := []string{
		whole + "x",
		(&Set{sources: []source{{rows: "7 bytes"}}}).Encode(),
		(&Set{sources: slices.Repeat([]source{anyRow}, MaxFleets+1)}).Encode(),
	}
	for size := range len(whole) {
		bad = append(bad, whole[:size])
	}
	for _, text := range bad {
		if set, err := decode(text); err == nil {
			t.Errorf("%q gave %+v", text, set)
		}
	}
}

func TestASetSurvivesItsRecord(t *testing.T) {
	for _, sources := range [][]source{{twoRows}, {anyRow, twoRows}, slices.Repeat([]source{anyRow}, MaxFleets)} {
		want := &Set{sources: sources, holdUntil: 1_790_000_000_000}
		if got, err := decode(want.Encode()); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v and the error %v, want %+v", got, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add((&Set{sources: []source{twoRows, anyRow}, holdUntil: 1}).Encode())
	f.Fuzz(func(t *testing.T, text string) {
		set, err := decode(text)
		if err != nil {
			return
		}
		if len(set.sources) == 0 {
			t.Fatal("a set without a fleet would always stand")
		}
		for _, src := range set.sources {
			if got := len(slices.Collect(src.rows.hashes)); 8*got != len(src.rows) {
				t.Fatalf("%d hashes in %d bytes", got, len(src.rows))
			}
		}
		if again, err := decode(set.Encode()); err != nil || !reflect.DeepEqual(again, set) {
			t.Fatalf("%+v came back as %+v, with the error %v", set, again, err)
		}
	})
}
