package entry

import (
	"encoding/hex"
	"slices"
	"testing"
)

// golden holds entries as version 1 of the format stores them. They must open in every later version.
var golden = []struct {
	hex     string
	header  Header
	records []Record
}{
	{
		"c072014c0102030405060708" + "01a3185c5bb8" + "5702" + "01a3185c5000" + "03" + "1112131415161718",
		Header{
			Leased: true, Token: 0x0102030405060708, Until: 1_800_000_003_000, Waiters: true, Failures: 2,
			ReplicaLagUntil: 1_800_000_000_000, Generation: 3, Stamp: 0x1112131415161718,
		},
		nil,
	},
	{
		"c072012d0000000000000001" + "000000000000" + "2d00" + "000000000000" + "00" + "0000000000000002" +
			"0200" + "0000000000000003" + "0000000000000002" + "0000000000000001" + "01a3185c5000" +
			"c0cf24" + "e807" + "808080808080808010" + "03" + "726f77" +
			"0105" + "0000000000000004" + "0000000000000005" + "0000000000000006" + "01a3185c5000" + "e0d403" + "000000",
		Header{Token: 1, Stamp: 2},
		[]Record{
			{Compressed: true, Shape: 3, Stamp: 2, Token: 1, LoadedAt: 1_800_000_000_000, TTL: 600_000, Stale: 1000, Keep: Forever, Payload: "row"},
			{Null: true, Generation: 5, Shape: 4, Stamp: 5, Token: 6, LoadedAt: 1_800_000_000_000, TTL: 60_000},
		},
	},
}

func TestGoldenEntries(t *testing.T) {
	for _, g := range golden {
		stored := Encode(&g.header, g.records...)
		if got := hex.EncodeToString(stored); got != g.hex {
			t.Errorf("stored as\n%s, want\n%s", got, g.hex)
		}
		var e Entry
		if err := e.Parse(string(stored)); err != nil || e.Header != g.header || !slices.Equal(e.Records(), g.records) {
			t.Errorf("opened as %+v, %v", e, err)
		}
	}
}

func TestATruncatedRecordIsNeverAccepted(t *testing.T) {
	whole := string(Encode(&golden[1].header, golden[1].records[0]))
	for size := range len(whole) {
		var e Entry
		if err := e.Parse(whole[:size]); len(e.Records()) > 0 || (err == nil) != (size == HeaderSize) {
			t.Errorf("%d of %d bytes gave %d records, %v", size, len(whole), len(e.Records()), err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, g := range golden {
		f.Add(string(Encode(&g.header, g.records...)))
	}
	f.Fuzz(func(t *testing.T, text string) {
		var e, again Entry
		if e.Parse(text) != nil {
			return
		}
		if err := again.Parse(string(Encode(&e.Header, e.Records()...))); err != nil || again != e {
			t.Fatalf("%+v came back as %+v, %v", e, again, err)
		}
		for _, r := range e.Records() {
			if r.Ends() < r.LoadedAt {
				t.Fatalf("the end of %+v overflows", r)
			}
		}
	})
}
