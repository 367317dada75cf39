package keytext_test

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/keytext"
)

type (
	userID    int64
	folded    string
	day       time.Time
	tenantKey struct {
		tenant string
		ID     int64
	}
	stamped struct {
		time.Time
		Region string
	}
	// masked overrides the marshaler that it inherits.
	masked struct {
		netip.Addr
		bits int
	}
	celsius float64
	faulty  struct{ mode int }
)

var errFaulty = errors.New("faulty marshaler")

func (userID) String() string                 { return "user" }
func (f folded) MarshalText() ([]byte, error) { return []byte(strings.ToLower(string(f))), nil }
func (m masked) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%v/%d", m.Addr, m.bits), nil }

func (c *celsius) AppendText(b []byte) ([]byte, error) {
	return fmt.Appendf(b, "%gC", float64(*c)), nil
}

func (f faulty) MarshalText() ([]byte, error) {
	switch f.mode {
	case 0:
		panic("went wrong")
	case 1:
		return nil, errFaulty
	}
	return make([]byte, f.mode), nil
}

func encoderOf[K comparable](tb testing.TB, custom func(K) string) *keytext.Encoder[K] {
	tb.Helper()
	e, err := keytext.New(custom)
	if err != nil {
		tb.Fatal(err)
	}
	return e
}

func encoded[K comparable](key K, want string) func(*testing.T) {
	return func(t *testing.T) {
		e := encoderOf[K](t, nil)
		for range 2 { // the second call reuses scratch space
			if got, err := e.Append([]byte("p:"), key); err != nil || string(got) != "p:"+want {
				t.Errorf("got %q, %v; want %q", got, err, "p:"+want)
			}
		}
	}
}

func TestEncoding(t *testing.T) {
	const id = "00010203-0405-0607-0809-0a0b0c0d0e0f"
	instant := time.Date(2026, 3, 1, 13, 0, 0, 5, time.FixedZone("", 3600))
	addr := netip.MustParseAddr("2001:db8::1")
	for name, test := range map[string]func(*testing.T){
		"string":              encoded("A:\\ {\xff\x00}", "A:\\ {\xff\x00}"),
		"empty":               encoded("", ""),
		"longest":             encoded(strings.Repeat("k", keytext.MaxLen), strings.Repeat("k", keytext.MaxLen)),
		"int8":                encoded(int8(-128), "-128"),
		"uint64":              encoded(uint64(math.MaxUint64), "18446744073709551615"),
		"bool":                encoded(true, "true"),
		"named integer":       encoded(userID(42), "42"),
		"named string":        encoded(folded("AbC"), "AbC"),
		"16 bytes":            encoded([16]byte{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, id),
		"bytes":               encoded([3]byte{1, 2, 255}, "0102ff"),
		"time":                encoded(instant, "2026-03-01T12:00:00.000000005Z"),
		"named time":          encoded(day(instant.Local()), "2026-03-01T12:00:00.000000005Z"),
		"marshaler":           encoded(addr, "2001:db8::1"),
		"pointer receiver":    encoded(celsius(1.5), "1.5C"),
		"struct":              encoded(tenantKey{"acme", 7}, "acme:7"),
		"escapes":             encoded(tenantKey{`:a\:`, 7}, `\:a\\\::7`),
		"inherited":           encoded(stamped{instant, "eu"}, `2026-03-01T12\:00\:00.000000005Z:eu`),
		"overridden":          encoded(masked{addr, 64}, "2001:db8::1/64"),
		"float":               encoded(float32(0.1), "0.1"),
		"negative zero":       encoded(math.Copysign(0, -1), "0"),
		"infinity":            encoded(math.Inf(-1), "-Inf"),
		"complex":             encoded(complex(1e21, -2), "1e+21:-2"),
		"array":               encoded([2]string{"a:", "b"}, `a\::b`),
		"nested arrays":       encoded([2][1]tenantKey{{{"a", 1}}, {{"b", 2}}}, "a:1:b:2"),
		"array of marshalers": encoded([2]celsius{1, 2}, "1C:2C"),
		"array of nothing":    encoded([1 << 20]struct{}{}, ""),
		"no fields":           encoded(struct{}{}, ""),
		"mixed": encoded(struct {
			tenantKey
			_    int
			port uint16
			addr netip.Addr
		}{tenantKey: tenantKey{"a", 1}, port: 80, addr: addr}, `a:1:80:2001\:db8\:\:1`),
	} {
		t.Run(name, test)
	}
}

func TestStructKeysNeverCollide(t *testing.T) {
	type key struct{ A, B, C string }
	words := []string{""}
	for i := 0; len(words[i]) < 3; i++ {
		words = append(words, words[i]+":", words[i]+`\`, words[i]+"a")
	}
	e, seen := encoderOf[key](t, nil), map[string]key{}
	for i := range len(words) * len(words) * len(words) {
		k := key{words[i%len(words)], words[i/len(words)%len(words)], words[i/len(words)/len(words)]}
		text, _ := e.Append(nil, k)
		if other, ok := seen[string(text)]; ok {
			t.Fatalf("%q and %q are both encoded as %s", k, other, text)
		}
		seen[string(text)] = k
	}
}

func FuzzTextsAreEqualOnlyForEqualKeys(f *testing.F) {
	type key struct {
		words  [2]string
		number float64
		small  [1]float32
	}
	f.Add("a:", "b", 1.0, float32(1), "a", ":b", 1.0, float32(1))
	f.Add(`\`, ":", 1.0, float32(1), `\:`, "", 1.0, float32(1))
	f.Add("", "", 0.0, float32(1), "", "", math.Copysign(0, -1), float32(1))
	f.Add("", "", 0.1, float32(1), "", "", math.Nextafter(0.1, 1), float32(1))
	f.Add("", "", 0.1, float32(1), "", "", 0.1, math.Nextafter32(1, 2))
	e := encoderOf[key](f, nil)
	f.Fuzz(func(t *testing.T, a1, a2 string, a3 float64, a4 float32, b1, b2 string, b3 float64, b4 float32) {
		a, b := key{[2]string{a1, a2}, a3, [1]float32{a4}}, key{[2]string{b1, b2}, b3, [1]float32{b4}}
		aText, aErr := e.Append(nil, a)
		bText, bErr := e.Append(nil, b)
		if aErr == nil && bErr == nil && (a == b) != (string(aText) == string(bText)) {
			t.Errorf("%#v is %q, and %#v is %q", a, aText, b, bText)
		}
	})
}

func refusal[K comparable](custom func(K) string) error {
	_, err := keytext.New(custom)
	return err
}

func failure[K comparable](t *testing.T, custom func(K) string, key K) error {
	t.Helper()
	out, err := encoderOf(t, custom).Append([]byte("p:"), key)
	if string(out) != "p:" {
		t.Errorf("Append returned %q with its error", out)
	}
	return err
}

func TestErrors(t *testing.T) {
	type place struct{ Lat float64 }
	type linked struct{ Parents [1]*int }
	long := strings.Repeat("secret", 1000)
	for i, c := range []struct {
		err  error
		want []string
	}{
		{refusal[[5000]int](nil), []string{"4096 bytes", "corral.WithKeyFunc"}},
		{refusal[struct{ A, B *int }](nil), []string{"key.A (*int)", "key.B (*int)"}},
		{failure(t, nil, place{math.NaN()}), []string{"NaN"}},
		{failure(t, nil, complex64(complex(0, math.NaN()))), []string{"NaN"}},
		{refusal[*big.Int](nil), []string{"pointer"}},
		{refusal(func(linked) string { return "" }), []string{"linked.Parents[] (*int)", "pointer"}},
		{refusal(func(any) string { return "" }), []string{"interface"}},
		{refusal(func(chan int) string { return "" }), []string{"channel"}},
		{failure(t, nil, long), []string{"4096 bytes"}},
		{failure(t, nil, tenantKey{tenant: strings.Repeat(":", 2048)}), []string{"4096 bytes"}},
		{failure(t, nil, faulty{keytext.MaxLen + 1}), []string{"4096 bytes"}},
		{failure(t, func(int) string { return long }, 1), []string{"4096 bytes"}},
		{failure(t, nil, faulty{0}), []string{"went wrong", "faulty.MarshalText"}},
		{failure(t, nil, faulty{1}), []string{errFaulty.Error()}},
		{failure(t, func(int) string { panic("went wrong") }, 1), []string{"went wrong", "keytext_test.go"}},
	} {
		for _, want := range c.want {
			if c.err == nil || !strings.Contains(c.err.Error(), want) || strings.Contains(c.err.Error(), "secret") {
				t.Errorf("case %d: got the error %v, want one with %q", i, c.err, want)
			}
		}
	}
}

func TestCustomEncoding(t *testing.T) {
	e := encoderOf(t, func(k [2]float64) string { return fmt.Sprint(k[0], ":", k[1]) })
	if got, err := e.Append([]byte("p:"), [2]float64{1.5, 2}); err != nil || string(got) != "p:1.5:2" {
		t.Errorf("got %q, %v", got, err)
	}
}

func allocations[K comparable](t *testing.T, custom func(K) string, key K) {
	t.Helper()
	e := encoderOf(t, custom)
	fewest := math.Inf(1)
	for range 100 { // under the race detector, a pool drops some of what it is given
		fewest = min(fewest, testing.AllocsPerRun(1, func() {
			var buffer [64]byte
			_, _ = e.Append(buffer[:0], key)
		}))
	}
	if fewest > 0 {
		t.Errorf("encoding a %T allocates %v times", key, fewest)
	}
}

func TestEncodingDoesNotAllocate(t *testing.T) {
	allocations(t, nil, userID(123456))
	allocations(t, nil, "key")
	allocations(t, nil, [2]float64{1.5, 2})
	allocations(t, nil, [16]byte{1})
	allocations(t, nil, tenantKey{"a:b", 1})
	allocations(t, nil, stamped{time.Now(), "eu"})
	allocations(t, func(k tenantKey) string { return k.tenant }, tenantKey{"a", 1})
	allocations(t, nil, netip.MustParseAddr("192.0.2.1"))
}

func benchmark[K comparable](key K) func(*testing.B) {
	return func(b *testing.B) {
		e, buffer := encoderOf[K](b, nil), make([]byte, 0, 64)
		b.ReportAllocs()
		for b.Loop() {
			if _, err := e.Append(buffer, key); err != nil {
				b.Fatal(err)
			}
		}
	}
}

func BenchmarkAppend(b *testing.B) {
	b.Run("integer", benchmark(userID(123456)))
	b.Run("string", benchmark("customer-1042"))
	b.Run("UUID", benchmark([16]byte{1}))
	b.Run("struct", benchmark(tenantKey{"acme", 123456}))
	b.Run("marshaler", benchmark(netip.MustParseAddr("192.0.2.1")))
}
