// Package keyspace names the Redis keys and channels of one fleet, and recognizes those names.
package keyspace

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
)

const maxName = 200

// An entry's key is root + name + entryMark + the key's text. Every other name starts with homeStart.
const (
	root      = "corral:"
	entryMark = ":{}:"
	homeStart = root + "{"
)

// Copies is how many copies of each generation a Cluster has room for, each in its own slot, so that
// a read finds one on the node that holds its entry.
const Copies = 64

// Space holds the names. A fleet's name has no braces, so the first brace of a key ends it, and no
// two fleets share a key. An entry's key has "{}" there, which also makes Cluster hash the whole key.
//
// Some services take "{}" for a hash tag, and keep all such keys on one shard. So under a prefix, where
// no older keys need to stay in place, a colon ends the name, and colons within it are escaped.
type Space struct {
	// Prefix goes before every key and channel.
	Prefix string
	// Name is the fleet's name.
	Name string
	// Entries is the start of every entry's key.
	Entries string

	home        string
	generations [Copies]string
}

var nameEscaper = strings.NewReplacer(`\`, `\\`, ":", `\:`)

func checkText(what, text string) error {
	switch {
	case len(text) > maxName:
		return fmt.Errorf("the %s has %d bytes; the limit is %d", what, len(text), maxName)
	case !utf8.ValidString(text) || strings.TrimSpace(text) != text ||
		strings.ContainsFunc(text, func(r rune) bool { return r == '{' || r == '}' || !unicode.IsPrint(r) }):
		return fmt.Errorf("the %s %q has a brace, an unprintable character or a space at one end", what, text)
	}
	return nil
}

// New checks a fleet's prefix, which may be empty, and its name, and returns its space.
func New(prefix, name string) (*Space, error) {
	if name == "" {
		return nil, errors.New("the name is empty")
	}
	if err := errors.Join(checkText("prefix", prefix), checkText("name", name)); err != nil {
		return nil, err
	}
	s := &Space{Prefix: prefix, Name: name, Entries: root + name + entryMark, home: prefix + homeStart + name + "}:"}
	if prefix != "" {
		s.Entries = prefix + root + nameEscaper.Replace(name) + ":"
	}
	for i := range s.generations {
		s.generations[i] = prefix + homeStart + name + "#" + strconv.Itoa(i) + "}:generation"
	}
	return s, nil
}

// Home names a key or channel that the fleet shares. On Cluster they all live on one node.
func (s *Space) Home(what string) string { return s.home + what }

// Generation names a copy of the generation that Clear deletes.
func (s *Space) Generation(copyIndex uint8) string { return s.generations[copyIndex%Copies] }

// Tag names a copy of a tag's generation.
func (s *Space) Tag(copyIndex uint8, tag string) string { return s.Generation(copyIndex) + ":" + tag }

// KeyHash identifies an entry, by its Redis key, in messages and in the Bloom filter.
func KeyHash(key []byte) uint64 { return xxhash.Sum64(key) }

// TagHash identifies a tag in messages.
func TagHash(tag string) uint64 { return ^xxhash.Sum64String(tag) }
