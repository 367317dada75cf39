package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// stamp is what every answer is checked by: which row it is, and which load of it.
type stamp struct {
	id, version int64
	loadedAt    time.Duration // since startup; set only by a slow database, and carried only by row
}

// wrong is the stamp of a value that is not a whole row.
var wrong = stamp{id: -1}

// valueShape makes the values of one type. inspect must be cheap: it sees every timed answer.
type valueShape[V any] struct {
	build   func(stamp) V
	inspect func(V) stamp
}

// keyShape makes the keys of one type. Row i has the key of(i), and index is the inverse.
type keyShape[K comparable] struct {
	of    func(i int) K
	index func(K) int
	text  func(K) string
}

// row is the value of most workloads: about 400 bytes as JSON.
type row struct {
	ID, Version, LoadedAt, Owner int64
	Name, Email, City, Bio       string
	Balance                      float64
	Roles                        []string
	Created                      time.Time
}

var created = time.Date(2025, 3, 14, 9, 26, 53, 0, time.UTC)

// rowsWith returns rows whose Bio has that many bytes, of text that compression would not flatter.
func rowsWith(bioBytes int) valueShape[row] {
	bio := noise(bioBytes)
	return valueShape[row]{
		build: func(s stamp) row {
			return row{
				ID: s.id, Version: s.version, LoadedAt: int64(s.loadedAt), Owner: s.id + 1_000_000,
				Name: "Account holder name", Email: "account.holder@example.com", City: "Rio de Janeiro", Bio: bio,
				Balance: 1234.56, Roles: []string{"reader", "editor", "billing"}, Created: created,
			}
		},
		inspect: func(r row) stamp {
			if len(r.Bio) != bioBytes || len(r.Roles) != 3 || r.Owner != r.ID+1_000_000 {
				return wrong
			}
			return stamp{r.ID, r.Version, time.Duration(r.LoadedAt)}
		},
	}
}

// noise returns the same n random letters and digits each time.
func noise(n int) string {
	const alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	random := seeded(0)
	text := make([]byte, n)
	for i := range text {
		text[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(text)
}

type tiny struct {
	ID, Version int32
	Name        string
}

var tinyRows = valueShape[tiny]{
	build: func(s stamp) tiny { return tiny{int32(s.id), int32(s.version), "twelve bytes"} },
	inspect: func(t tiny) stamp {
		if len(t.Name) != 12 {
			return wrong
		}
		return stamp{id: int64(t.ID), version: int64(t.Version)}
	},
}

type order struct {
	ID, Version int64
	Labels      map[string]string
	Lines       []orderLine
	Parent      *orderLine
}

type orderLine struct {
	SKU    string
	Prices map[string]float64
}

var nestedRows = valueShape[order]{
	build: func(s stamp) order {
		line := func(n int) orderLine {
			return orderLine{"sku-000" + strconv.Itoa(n), map[string]float64{"EUR": 9.5, "USD": 10.25, "BRL": 55}}
		}
		return order{
			ID: s.id, Version: s.version, Parent: new(line(0)), Lines: []orderLine{line(1), line(2), line(3), line(4)},
			Labels: map[string]string{"channel": "web", "carrier": "post", "gift": "no", "region": "south", "tier": "gold"},
		}
	},
	inspect: func(o order) stamp {
		if len(o.Labels) != 5 || len(o.Lines) != 4 || o.Parent == nil || len(o.Lines[3].Prices) != 3 {
			return wrong
		}
		return stamp{id: o.ID, version: o.Version}
	},
}

var intKeys = keyShape[int64]{
	of:    func(i int) int64 { return int64(i) },
	index: func(k int64) int { return int(k) },
	text:  func(k int64) string { return strconv.FormatInt(k, 10) },
}

var stringKeys = keyShape[string]{
	of: func(i int) string { return fmt.Sprintf("%08d@accounts.example.com", i) },
	index: func(k string) int {
		digits, _, _ := strings.Cut(k, "@")
		i, _ := strconv.Atoi(digits) // a key that is not ours loads row 0, which fails the check
		return i
	},
	text: func(k string) string { return k },
}

type tenantKey struct {
	Tenant string
	ID     int64
}

var structKeys = keyShape[tenantKey]{
	of:    func(i int) tenantKey { return tenantKey{"tenant-" + strconv.Itoa(i%16), int64(i)} },
	index: func(k tenantKey) int { return int(k.ID) },
	text:  func(k tenantKey) string { return k.Tenant + ":" + strconv.FormatInt(k.ID, 10) },
}

// plainRows is the table of most workloads.
var plainRows = table[int64, row]{intKeys, rowsWith(150)}

// rowsOf returns a table whose rows have about that many bytes.
func rowsOf(bytes int) opener { return table[int64, row]{intKeys, rowsWith(bytes - 250)} }
