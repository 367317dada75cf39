package value_test

import (
	"database/sql"
	"encoding/json"
	"math"
	"math/big"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/tinylib/msgp/msgp"

	"github.com/corral/corral/internal/value"
)

func planOf[V any](tb testing.TB) *value.Plan[V] {
	tb.Helper()
	plan, err := value.NewPlan[V]()
	if err != nil {
		tb.Fatal(err)
	}
	return plan
}

func encoded[V any](tb testing.TB, plan *value.Plan[V], v V) string {
	tb.Helper()
	data, err := plan.Append(nil, &v)
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

// carried returns v as it comes out of Decode and out of Copy.
func carried[V any](t *testing.T, v V) map[string]V {
	t.Helper()
	return carriedBy(t, planOf[V](t), v)
}

func carriedBy[V any](t *testing.T, plan *value.Plan[V], v V) map[string]V {
	t.Helper()
	data := encoded(t, plan, v)
	if rest, err := msgp.Skip([]byte(data)); err != nil || len(rest) > 0 {
		t.Fatalf("%x is not one MessagePack value: %v", data, err)
	}
	decoded, err := decodeWith(plan, data)
	if err != nil {
		t.Fatal(err)
	}
	copied, err := copyWith(plan, &v)
	if err != nil {
		t.Fatal(err)
	}
	return map[string]V{"Decode": decoded, "Copy": copied}
}

func intact[V any](v V) func(*testing.T) {
	return func(t *testing.T) {
		for how, got := range carried(t, v) {
			if !reflect.DeepEqual(got, v) {
				t.Errorf("%s gave\n%#v, want\n%#v", how, got, v)
			}
		}
	}
}

func TestValuesStayIntact(t *testing.T) {
	now := time.Unix(1_790_000_000, 5).UTC()
	base := model{ID: 3, CreatedAt: now, DeletedAt: deletedAt{Time: now, Valid: true}}
	huge := new(big.Int).Lsh(big.NewInt(-3), 200)
	type noCopy struct{}
	type jsonMap map[string]any
	type octet byte
	for name, test := range map[string]func(*testing.T){
		"row":             intact(sampleRow(1)),
		"pointer to row":  intact(new(sampleRow(1))),
		"zero values":     intact(everything{}),
		"empty string":    intact(""),
		"binary string":   intact("\xff\x00\xc0"),
		"integer limits":  intact([]any{int8(math.MinInt8), int64(math.MinInt64), uint64(math.MaxUint64), uint16(math.MaxUint16)}),
		"nil and empty":   intact([][]string{nil, {}, {""}}),
		"nil bytes":       intact([][]byte{nil, {}, {0}}),
		"nil maps":        intact([]map[int]bool{nil, {}, {0: false}}),
		"pointers to nil": intact([]**[]int{nil, new((*[]int)(nil)), new(new([]int(nil))), new(new([]int{}))}),
		"pointer to any":  intact([]*any{nil, new(any), new(any(1))}),
		"named bytes":     intact([]octet{1, 2}),
		"empty arrays":    intact([]*[0]byte{{}, nil}),
		"named map":       intact(jsonMap{"a": []any{1}}),
		"struct keys":     intact(map[lossy]*int{{1, 2}: new(3), {}: nil}),
		"any keys":        intact(map[any]any{1: "a", "1": nil, nil: 2.5, now: true}),
		"blank fields": intact(struct {
			_     [0]func()
			guard noCopy
			_     int
			N     int
		}{guard: noCopy{}, N: 4}),
		"GORM": intact(customer{
			model: base, Name: "a", Password: "hash", Nickname: new(""), Birthday: date(now),
			Settings: map[string]any{"theme": "dark", "limits": []any{1.5, nil, map[string]any{}}},
			Manager:  &customer{Name: "b"},
			Orders:   []order{{model: &base, Total: *big.NewRat(25, 2)}, {}},
		}),
		"sqlc": intact(invoice{
			ID: [16]byte{1, 15: 2}, Note: sql.NullString{String: "invalid, but kept"},
			Count: sql.NullInt32{Valid: true}, Paid: sql.NullTime{Time: now, Valid: true}, Rate: sql.Null[float64]{V: 0.2, Valid: true},
			Status: nullStatus{"open", true}, Payload: json.RawMessage(`{ "a":1 }`), Sum: []byte("12"),
		}),
		"library types": intact(libraryTypes{
			Int: *big.NewInt(7), Pointer: huge, Rat: big.NewRat(1, 3),
			Addr: netip.MustParseAddr("fe80::1%eth0"), Prefix: netip.MustParsePrefix("192.0.2.0/24"),
			URL:    url.URL{Scheme: "HTTP", User: url.UserPassword("u", ""), Host: "example.com", Path: "no slash"},
			ByAddr: map[netip.Addr]int{netip.MustParseAddr("192.0.2.1"): 1, {}: 2},
		}),
		"zero library types": intact(libraryTypes{Pointer: new(big.Int), URL: url.URL{User: url.User("u")}}),
		"dynamic types": intact([]any{
			nil, true, "s", 1.0, float32(1), 1, int16(1), int32(1), uint(1), uint8(1), uint32(1), uintptr(1), 1i, complex64(1i),
			now, time.Second, json.Number("1e400"), json.RawMessage("{}"), []byte(nil), []string{"a"}, []int{1}, []any(nil),
			map[string]any(nil), map[string]string{"a": "b"}, []map[string]any{{"a": 1}}, map[any]any{1: 2},
		}),
		"recursive":            intact(tree{Children: []*tree{nil, {Named: map[string]tree{"a": {Label: "leaf"}}}}}),
		"text marshaler":       intact([]labels{{}, {map[string]bool{}}, {map[string]bool{"a": true, "b": true}}}),
		"gob marshaler":        intact(keeper{new([]byte("abc"))}),
		"needless marshaler":   intact(lossy{1, 2}),
		"inherited marshaler":  intact(host{netip.MustParseAddr("192.0.2.1"), "eth0"}),
		"overridden marshaler": intact(ownHost{netip.MustParseAddr("192.0.2.1"), "eth0"}),
		"large":                intact(rows(300)),
		"strings over a window": intact([]string{
			"a", strings.Repeat("b", 4090), "across the edge", strings.Repeat("c", 5000), "", strings.Repeat("d", 5000), "e",
		}),
	} {
		t.Run(name, test)
	}
}

func rows(n int) []row {
	all := make([]row, n)
	for i := range all {
		all[i] = sampleRow(int64(i))
	}
	return all
}

func TestFloatsKeepTheirBits(t *testing.T) {
	type floats struct {
		Double float64
		Single float32
		Held   any
	}
	for _, bits := range []uint64{1 << 63, 1, 0x7ff0_0000_0000_0001, 0x7fa0_0001 << 32, 0xfff8_0000_0000_1234, 0x7ff << 52} {
		double := math.Float64frombits(bits)
		for how, got := range carried(t, floats{double, math.Float32frombits(uint32(bits >> 32)), double}) {
			held, _ := got.Held.(float64)
			if math.Float64bits(got.Double) != bits || math.Float64bits(held) != bits || math.Float32bits(got.Single) != uint32(bits>>32) {
				t.Errorf("%s changed %#x to %v", how, bits, got)
			}
		}
	}
}

func TestTimesKeepInstantAndZone(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	winter := time.Date(2026, 1, 15, 12, 0, 0, 999_999_999, time.UTC)
	for _, want := range []time.Time{
		{}, winter, winter.Local(), time.Now(), winter.In(berlin), winter.AddDate(0, 6, 0).In(berlin),
		winter.AddDate(-200, 0, 0).In(berlin), winter.AddDate(50_000, 0, 0), winter.AddDate(-50_000, 0, 0),
		winter.In(time.FixedZone("", 5*3600+1801)), winter.In(time.FixedZone("CET", 3600)), winter.In(time.FixedZone("Local", -60)),
	} {
		for how, got := range carried(t, want) {
			// Half a year on, a fixed zone and a location with the same offset part ways.
			if got.Round(0).String() != want.Round(0).String() || got.Location().String() != want.Location().String() ||
				got.AddDate(0, 6, 0).String() != want.AddDate(0, 6, 0).String() ||
				(got.Location() == time.Local) != (want.Location() == time.Local) || got.IsZero() != want.IsZero() {
				t.Errorf("%s changed %v in %v to %v in %v", how, want, want.Location(), got, got.Location())
			}
		}
	}
}

func TestTimeFromAnotherMachineKeepsItsOffset(t *testing.T) {
	plan := planOf[time.Time](t)
	for _, location := range []string{"Local", "Europe/Berlin", "Nowhere/Known"} {
		data := msgp.AppendInt(msgp.AppendInt(msgp.AppendInt(msgp.AppendArrayHeader(nil, 5), 0), 0), 1860)
		got, err := decodeWith(plan, string(msgp.AppendString(msgp.AppendString(data, "XT"), location)))
		if want := "1970-01-01 00:31:00 +0031 XT"; err != nil || got.String() != want {
			t.Errorf("in %s: got %v, %v; want %s", location, got, err, want)
		}
	}
}

func TestMarshalersShareNothing(t *testing.T) {
	original := keeper{new([]byte("abc"))}
	number := big.NewInt(5)
	for _, got := range carried(t, original) {
		(*got.data)[0] = 'X'
	}
	for _, got := range carried(t, number) {
		got.Bits()[0]++
	}
	if string(*original.data) != "abc" || number.Int64() != 5 {
		t.Errorf("the originals changed to %s and %v", *original.data, number)
	}

	plan := planOf[keeper](t)
	data := encoded(t, plan, original)
	decoded, _ := decodeWith(plan, data)
	(*decoded.data)[0] = 'X'
	if !strings.HasSuffix(data, "abc") {
		t.Errorf("the input changed to %q", data)
	}
}

func TestCopiesDoNotShareSpareCapacity(t *testing.T) {
	original := make([]row, 0, 4)
	for how, got := range carried(t, original) {
		_ = append(got, row{ID: 1})
		if original[:1][0].ID != 0 {
			t.Errorf("appending to the result of %s wrote to the original", how)
		}
	}
}

func decodeWith[V any](plan *value.Plan[V], data string) (v V, err error) {
	err = plan.Decode(&v, data)
	return v, err
}

func copyWith[V any](plan *value.Plan[V], v *V) (private V, err error) {
	err = plan.Copy(&private, v)
	return private, err
}
