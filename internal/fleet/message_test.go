package fleet

import (
	"encoding/hex"
	"reflect"
	"testing"
)

var sample = Message{Kind: Keys, Hashes: []uint64{3, 1 << 63}, sender: 1, seq: 2}

func TestGoldenMessage(t *testing.T) {
	const want = "016b" + "0000000000000001" + "0000000000000002" + "0000000000000003" + "8000000000000000"
	if got := hex.EncodeToString(sample.encode()); got != want {
		t.Errorf("sent as %s, want %s", got, want)
	}
	if got, ok := decode(string(sample.encode())); !ok || !reflect.DeepEqual(got, sample) {
		t.Errorf("received as %+v, %v", got, ok)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(string(sample.encode()))
	f.Add("foreign text")
	f.Fuzz(func(t *testing.T, text string) {
		if m, ok := decode(text); ok && string(m.encode()) != text {
			t.Fatalf("%q was read as %+v", text, m)
		}
	})
}
