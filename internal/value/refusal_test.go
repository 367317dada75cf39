package value_test

import (
	linked "container/list"
	"context"
	"database/sql"
	"net"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unique"
	"unsafe"
	"weak"

	"github.com/corral/corral/internal/value"
)

// refused checks that the error has one line for each of the faults, and no more.
func refused[V any](faults ...string) func(*testing.T) {
	return func(t *testing.T) {
		_, err := value.NewPlan[V]()
		wantError(t, err, faults...)
		if err != nil && (strings.Count(err.Error(), "\n") != len(faults)-1 || strings.Contains(err.Error(), "WithCodec")) {
			t.Errorf("want %d faults and no remedy that may lose data, got\n%v", len(faults), err)
		}
	}
}

// wrapper marshals itself, which must not clear the types inside it for use elsewhere.
type (
	wrapper struct{ Inner *inner }
	inner   struct {
		Loop *loop
		Done chan bool
	}
	loop struct{ Inner *inner }
)

func (wrapper) MarshalText() ([]byte, error) { return nil, nil }
func (*wrapper) UnmarshalText([]byte) error  { return nil }

func TestTypesThatCannotBeCarriedAreRefused(t *testing.T) {
	type address struct{ Format func() }
	type account struct {
		Owners            map[string][]*address
		Billing, Shipping address
		Err               error
	}
	type file os.File
	for name, test := range map[string]func(*testing.T){
		"every field": refused[account]("account.Owners[][].Format is a func", "account.Billing.Format", "account.Shipping.Format",
			"account.Err is an interface"),
		"channel":        refused[[]chan int]("value[] is a chan"),
		"pointer keys":   refused[map[*int]chan int]("keys (*int)", "value[] is a chan"),
		"context":        refused[struct{ ctx context.Context }]("value.ctx is an interface"),
		"type":           refused[struct{ t reflect.Type }]("value.t is an interface"),
		"reflect.Value":  refused[struct{ v reflect.Value }]("value.v (reflect.Value) holds"),
		"file":           refused[struct{ f *os.File }]("value.f (os.File) holds"),
		"defined file":   refused[struct{ f *file }]("value.f (value_test.file) holds"),
		"socket":         refused[struct{ c *net.TCPConn }]("value.c (net.TCPConn) holds"),
		"database":       refused[struct{ db *sql.DB }]("value.db (sql.DB) holds"),
		"interned":       refused[struct{ h unique.Handle[string] }]("functions that write and read all of a *unique.Handle[string]"),
		"weak":           refused[struct{ p weak.Pointer[int] }]("value.p (weak.Pointer[int]) holds"),
		"unsafe":         refused[struct{ p unsafe.Pointer }]("value.p is a unsafe.Pointer"),
		"builder":        refused[struct{ b strings.Builder }]("value.b (strings.Builder) holds"),
		"list":           refused[struct{ l *linked.List }]("value.l (list.List) holds"),
		"sync.Map":       refused[struct{ m sync.Map }]("value.m (sync.Map) holds"),
		"atomic channel": refused[atomic.Pointer[chan int]]("is a chan"),
		"behind a marshaler": refused[struct {
			W wrapper
			L loop
		}]("value.L.Inner.Done"),
	} {
		t.Run(name, test)
	}
}
