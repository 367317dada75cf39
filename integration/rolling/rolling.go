// Package rolling tests a rolling deploy: a process built from the released commit and one built from this
// tree share a Redis. Both run the program in node, which the test drives with net/rpc. The test is also their database.
//
// This file holds what the two sides exchange. It and node must compile against both builds.
package rolling

import (
	"time"

	"github.com/corral/corral"
)

// Row is the cached value. The zero Row stands for "not found".
type Row struct {
	ID, Version int
	Text        string
	Labels      []string
	Updated     time.Time
}

// Answer is the result of a read.
type Answer struct {
	Row  Row
	Info corral.Info
}

// None is the argument or result of a call that has none.
type None struct{}

// Tag returns the tag of a row, for Loaders that have tags.
func Tag(id int) string { return [...]string{"even", "odd"}[id%2] }
