package value_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"math/big"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// row is the reference row of about 400 bytes.
type row struct {
	ID, AccountID int64
	Version       int32
	Active        bool
	Name, Email   string
	Address, Bio  string
	Balance       float64
	Tags          []string
	CreatedAt     time.Time
}

func sampleRow(id int64) row {
	return row{
		ID: id, AccountID: 7_000_000_000 + id, Version: 12, Active: true,
		Name: "Sample Customer 1042", Email: "customer.1042@example.com",
		Address: "Unit 12, 340 Harbour Road, Northern District, 90210", Bio: strings.Repeat("lorem ipsum ", 20),
		Balance: 1234.56, Tags: []string{"premium", "beta", "newsletter"},
		CreatedAt: time.Unix(1_790_000_000, 123_456_000).UTC(),
	}
}

// The shapes of a GORM model.
type (
	deletedAt sql.NullTime
	date      time.Time
	model     struct {
		ID                   uint `gorm:"primarykey"`
		CreatedAt, UpdatedAt time.Time
		DeletedAt            deletedAt `gorm:"index"`
	}
	customer struct {
		model
		Name     string
		Password string `json:"-"`
		Nickname *string
		Birthday date
		Settings map[string]any
		Manager  *customer
		Orders   []order
	}
	order struct {
		*model
		Total    big.Rat
		Customer *customer
	}
)

// MarshalJSON is lossy, as GORM's is, and must not be used.
func (deletedAt) MarshalJSON() ([]byte, error) { return []byte("null"), nil }

// The shapes of a sqlc model.
type (
	status     string
	nullStatus struct {
		Status status
		Valid  bool
	}
	invoice struct {
		ID      [16]byte
		Note    sql.NullString
		Count   sql.NullInt32
		Paid    sql.NullTime
		Rate    sql.Null[float64]
		Status  nullStatus
		Payload json.RawMessage
		Sum     any
		Scan    []byte
	}
)

type libraryTypes struct {
	Int     big.Int
	Pointer *big.Int
	Rat     *big.Rat
	Addr    netip.Addr
	Prefix  netip.Prefix
	URL     url.URL
	ByAddr  map[netip.Addr]int
}

type tree struct {
	Children []*tree
	Named    map[string]tree
	Label    string
}

type list struct{ Next *list }

// labels has hidden state that only its text marshaler can copy.
type labels struct{ set map[string]bool }

func (l *labels) MarshalText() ([]byte, error) {
	var text []byte
	for label := range l.set {
		text = append(append(text, label...), ',')
	}
	return text, nil
}

func (l *labels) UnmarshalText(text []byte) error {
	l.set = map[string]bool{}
	for label := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == ',' }) {
		l.set[label] = true
	}
	return nil
}

// keeper hands out its own bytes and keeps those it is given.
type keeper struct{ data *[]byte }

func (k keeper) GobEncode() ([]byte, error) { return *k.data, nil }
func (k *keeper) GobDecode(b []byte) error  { k.data = &b; return nil }

// lossy has a marshaler, but nothing hidden.
type lossy struct{ Kept, Dropped int }

func (lossy) MarshalBinary() ([]byte, error) { return nil, nil }
func (*lossy) UnmarshalBinary([]byte) error  { return nil }

// host inherits a marshaler that knows nothing of its device.
type host struct {
	netip.Addr
	Device string
}

// secretHost does too, and hides the device.
type secretHost struct {
	netip.Addr
	device string
}

// ownHost overrides what it inherits.
type ownHost secretHost

func (h ownHost) MarshalText() ([]byte, error) { return []byte(h.String() + " " + h.device), nil }

func (h *ownHost) UnmarshalText(text []byte) (err error) {
	var addr string
	addr, h.device, _ = strings.Cut(string(text), " ")
	h.Addr, err = netip.ParseAddr(addr)
	return err
}

var errFaulty = errors.New("faulty marshaler")

// faulty fails in the way that its state names.
type faulty struct{ mode *string }

func (f faulty) MarshalText() ([]byte, error) {
	switch *f.mode {
	case "panic":
		panic("marshal went wrong")
	case "error":
		return nil, errFaulty
	}
	return []byte(*f.mode), nil
}

func (*faulty) UnmarshalText([]byte) error { panic("unmarshal went wrong") }

type money struct{ cents int64 }

// private has only unexported fields.
//
//nolint:unused // randomize sets them
type private struct {
	lock    sync.Mutex
	price   money
	history []*money
	byName  map[string]*private
	byPrice map[money]string
	held    any
	count   atomic.Int64
	latest  atomic.Pointer[row]
	zone    *time.Location
}

// everything has a field for each way of carrying a value, for the property and fuzz tests.
type everything struct {
	Row      row
	Small    int8
	Medium   uint16
	Single   float32
	Complex  complex128
	Half     complex64
	Digest   [4]byte
	Grid     [2][]int16
	IDs      []int
	Vector   []float32
	Pair     [2]float64
	Twice    **string
	Maybe    *[]int
	Blob     []byte
	Blobs    [][]byte
	Counts   map[string]int
	Headers  map[string][]string
	ByID     map[int32]*row
	ByPair   map[[2]uint8][]string
	Loose    map[any]any
	Any      any
	Tree     tree
	Invoice  invoice
	Labels   labels
	Nothings []struct{}
	private  *private
}
