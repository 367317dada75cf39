package value_test

import (
	"bytes"
	"database/sql"
	"math/big"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/internal/value"
)

func TestUnexportedDataStaysIntact(t *testing.T) {
	type count int
	type amount big.Int
	for name, test := range map[string]func(*testing.T){
		"money":               intact(money{1999}),
		"inside a library's":  intact(sql.Null[money]{V: money{1999}, Valid: true}),
		"embedded number":     intact(struct{ count }{3}),
		"inherited marshaler": intact(secretHost{netip.MustParseAddr("192.0.2.1"), "eth0"}),
		"defined big number":  intact((*amount)(big.NewInt(-5))),
		"buffer":              intact(bytes.NewBufferString("abc")),
		"in an any":           intact([]any{money{1}, &money{2}, (*money)(nil), status("open"), [16]byte{1}, big.NewInt(3)}),
	} {
		t.Run(name, test)
	}
}

func TestLocksComeBackUnlocked(t *testing.T) {
	type ownLock sync.Mutex
	type guarded struct {
		sync.Mutex
		readers *sync.RWMutex
		own     [1]ownLock
		group   sync.WaitGroup
		count   int
	}
	original := &guarded{readers: new(sync.RWMutex), count: 7}
	original.Lock()
	original.readers.RLock()
	(*sync.Mutex)(&original.own[0]).Lock()
	original.group.Add(1)
	for how, got := range carried(t, original) {
		if !got.TryLock() || !got.readers.TryLock() || !(*sync.Mutex)(&got.own[0]).TryLock() || got.count != 7 {
			t.Fatalf("%s gave a locked value, or lost its count", how)
		}
		got.group.Wait()
	}
	if original.TryLock() || value.Immutable[struct{ lock sync.Mutex }]() {
		t.Error("the original was unlocked, or a lock would be copied by assignment")
	}
}

func TestOnceAndAtomicsKeepTheirState(t *testing.T) {
	type lazy struct {
		done, pending sync.Once
		count         atomic.Int32
		latest        atomic.Pointer[money]
		held          atomic.Value
	}
	original := new(lazy)
	original.done.Do(func() { original.count.Store(1) })
	original.latest.Store(&money{5})
	original.held.Store(&money{6})
	for how, got := range carried(t, original) {
		got.done.Do(func() { got.count.Add(10) })
		got.pending.Do(func() { got.count.Add(100) })
		latest, held := got.latest.Load(), got.held.Load().(*money)
		if got.count.Load() != 101 || latest.cents != 5 || held.cents != 6 {
			t.Errorf("%s gave %d, %v and %v", how, got.count.Load(), latest, held)
		}
		if latest == original.latest.Load() || held == original.held.Load() {
			t.Errorf("%s shares a pointer with the original", how)
		}
	}
}

// Shape knows an atomic.Pointer only by its name, which stays the same when its target's fields change.
func TestAPlansShapeLooksBehindAnAtomicPointer(t *testing.T) {
	if planOf[atomic.Pointer[money]](t).Shape() == value.Shape[atomic.Pointer[money]]() {
		t.Error("the target adds nothing to the shape")
	}
}

func TestLocationsKeepTheirRules(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	summer := time.Date(2026, 7, 1, 0, 0, 0, 0, time.UTC)
	for how, got := range carried(t, []*time.Location{nil, time.UTC, time.Local, berlin, time.FixedZone("X", 60)}) {
		if got[0] != nil || got[1] != time.UTC || got[2] != time.Local || summer.In(got[3]).Hour() != 2 || summer.In(got[4]).Minute() != 1 {
			t.Errorf("%s gave %v", how, got)
		}
	}
}

func TestTwoTypesOfOneNameAreNotConfused(t *testing.T) {
	var first, second any
	{
		type twin int
		first = twin(1)
	}
	{
		type twin int
		second = twin(1)
	}
	intact(first)(t)
	fails(second, "the same name")(t)
}

// described has a marshaler and plain unexported data, and holder has a marshaler and such a field.
type (
	described struct{ text string }
	holder    struct{ Price money }
)

func (d described) MarshalText() ([]byte, error)  { return []byte(d.text), nil }
func (d *described) UnmarshalText(b []byte) error { d.text = string(b); return nil }
func (h holder) MarshalBinary() ([]byte, error)   { return []byte{byte(h.Price.cents)}, nil }
func (h *holder) UnmarshalBinary(b []byte) error  { h.Price.cents = int64(b[0]); return nil }

// These bytes and shapes are in users' Redis servers.
func TestMarshalersGoBeforeUnexportedFields(t *testing.T) {
	t.Run("own field", stored(described{"a"}, "c40161"))
	t.Run("field of a field", stored(holder{money{7}}, "c40107"))
	t.Run("beside exported fields", stored(host{netip.MustParseAddr("192.0.2.1"), "a"}, "92c404c0000201a161"))
	if planOf[holder](t).Shape() != value.Shape[holder]() || planOf[customer](t).Shape() != value.Shape[customer]() {
		t.Error("a plan without codecs has a shape of its own")
	}
}
