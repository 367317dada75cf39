package corral

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/corral/corral/internal/flight"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/tasks"
)

const maxTags = 64

// WithKeyFunc sets the text of a key in Redis. No key type needs one: it is for choosing the
// text yourself. Two keys with one text share an entry, and every Loader and Invalidator of the
// name must use the same function. It is also called with a few made-up keys, to compare spellings.
func WithKeyFunc[V any, K comparable](text func(K) string) Option[K, V] {
	return option("WithKeyFunc", func(c *config) {
		c.require(text != nil, "the function is nil")
		c.keyFunc = text
	})
}

// WithTags gives each key tags, such as its tenant or region, for InvalidateTags. They must depend
// on the key alone. A key may have up to 64, and each costs a read of it one more key in its batch.
func WithTags[V any, K comparable](tags func(K) []string) Option[K, V] {
	return option("WithTags", func(c *config) {
		c.require(tags != nil, "the function is nil")
		c.tags = tags
	})
}

// keyEncoder holds what is particular to a key type.
type keyEncoder[K comparable] struct {
	prefix string
	text   *keytext.Encoder[K]
	cloner keytext.Cloner[K]
	check  func(K) bool
	tagger func(K) []string
	meter  *meter.Meter
}

func newKeyEncoder[K comparable](c *config) (*keyEncoder[K], error) {
	text, err := keytext.New(typed[func(K) string](c, c.keyFunc))
	return &keyEncoder[K]{
		prefix: c.space.Entries, text: text, cloner: keytext.NewCloner[K](), meter: c.meter,
		check: typed[func(K) bool](c, c.keyCheck), tagger: typed[func(K) []string](c, c.tags),
	}, err
}

// encode writes key's Redis key over buf, and returns its hash too.
func (k *keyEncoder[K]) encode(buf []byte, key K) ([]byte, uint64, error) {
	buf, err := k.text.Append(append(buf[:0], k.prefix...), key)
	if err != nil {
		return buf, 0, k.meter.Wrap("bad key", err)
	}
	return buf, keyspace.KeyHash(buf), nil
}

// passesCheck runs the key check, if there is one.
func (k *keyEncoder[K]) passesCheck(key K) (valid bool, err error) {
	if k.check == nil {
		return true, nil
	}
	if err := tasks.Protect(func() error { valid = k.check(key); return nil }); err != nil {
		return false, k.meter.Wrap("WithKeyCheck", err)
	}
	if !valid {
		k.meter.Count(meter.KeyRejection, 1)
	}
	return valid, nil
}

// pooledRead is a read with room for its Redis key, which becomes a string only if the read goes to Redis.
type pooledRead struct {
	read     flight.Read
	redisKey []byte
}

var pooledReads = sync.Pool{New: func() any { return new(pooledRead) }}

func newRead() *pooledRead { return pooledReads.Get().(*pooledRead) }

func (r *pooledRead) release() {
	r.read = flight.Read{}
	pooledReads.Put(r)
}

// describe sets r's Redis key, hash and tags.
func (k *keyEncoder[K]) describe(key K, r *pooledRead) (err error) {
	r.redisKey, r.read.Hash, err = k.encode(r.redisKey, key)
	if err != nil {
		return err
	}
	r.read.View.Tags, err = k.tagsOf(key)
	return err
}

// backgroundRead returns a read of the key that r describes, which may outlast r and its caller.
func (k *keyEncoder[K]) backgroundRead(key K, r *pooledRead) *flight.Read {
	read := new(flight.Read)
	read.Hash, read.View.Key, read.View.Tags = r.read.Hash, string(r.redisKey), r.read.View.Tags
	k.detach(key, read)
	return read
}

// detach gives r its key, and leaves it with nothing that lies in the caller's memory.
func (k *keyEncoder[K]) detach(key K, r *flight.Read) {
	r.Key = k.cloner.Clone(key)
	for i, tag := range r.View.Tags {
		r.View.Tags[i] = strings.Clone(tag)
	}
}

// tagsOf returns key's tags in order, without repeats.
func (k *keyEncoder[K]) tagsOf(key K) (tags []string, err error) {
	if k.tagger == nil {
		return nil, nil
	}
	err = tasks.Protect(func() error {
		tags = k.tagger(key)
		if len(tags) > maxTags {
			return fmt.Errorf("a key has %d tags; the limit is %d", len(tags), maxTags)
		}
		return checkTags(tags...)
	})
	if err != nil {
		return nil, k.meter.Wrap("WithTags", err)
	}
	tags = slices.Clone(tags)
	slices.Sort(tags)
	return slices.Compact(tags), nil
}

func checkTags(tags ...string) error {
	for _, tag := range tags {
		if len(tag) > keytext.MaxLen {
			return fmt.Errorf("a tag has %d bytes; the limit is %d", len(tag), keytext.MaxLen)
		}
	}
	return nil
}
