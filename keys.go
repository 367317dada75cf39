package corral

import (
	"fmt"
	"slices"

	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/keytext"
	"github.com/corral/corral/internal/tasks"
)

const maxTags = 64

// WithKeyFunc sets the text of a key in Redis. Strings, integers, UUIDs, text marshalers and flat
// structs need none. Two keys with one text share an entry, and every Loader and Invalidator of the
// name must use the same function. It is also called with a few made-up keys, to compare spellings.
func WithKeyFunc[V any, K comparable](text func(K) string) Option[K, V] {
	return func(c *config) {
		c.require(text != nil, "WithKeyFunc: the function is nil")
		c.keyFunc = text
	}
}

// WithTags gives each key tags, such as its tenant or region, for InvalidateTags. They must depend
// on the key alone. A key may have up to 64, and each costs a read of it one more key in its batch.
func WithTags[V any, K comparable](tags func(K) []string) Option[K, V] {
	return func(c *config) {
		c.require(tags != nil, "WithTags: the function is nil")
		c.tags = tags
	}
}

// keyer holds what is particular to a key type.
type keyer[K comparable] struct {
	prefix  string
	encoder *keytext.Encoder[K]
	check   func(K) bool
	tagger  func(K) []string
	scan    Keys[K]
}

func (k *keyer[K]) initKeys(c *config) (err error) {
	k.check, k.tagger = typed[func(K) bool](c, c.keyCheck), typed[func(K) []string](c, c.tags)
	k.scan = typed[Keys[K]](c, c.bloom.keys)
	k.encoder, err = keytext.New(typed[func(K) string](c, c.keyFunc))
	return err
}

// spell appends key's Redis key to buf, which is empty, and returns its hash too.
func (k *keyer[K]) spell(buf []byte, key K) ([]byte, uint64, error) {
	buf, err := k.encoder.Append(append(buf, k.prefix...), key)
	if err != nil {
		return buf, 0, fmt.Errorf("corral: bad key: %w", err)
	}
	return buf, keyspace.KeyHash(buf), nil
}

// tagsOf returns key's tags in order, without repeats.
func (k *keyer[K]) tagsOf(key K) (tags []string, err error) {
	if k.tagger == nil {
		return nil, nil
	}
	err = tasks.Protect(func() error {
		if tags = k.tagger(key); len(tags) > maxTags {
			return fmt.Errorf("a key has %d tags; the limit is %d", len(tags), maxTags)
		}
		return checkTags(tags)
	})
	if err != nil {
		return nil, fmt.Errorf("corral: WithTags: %w", err)
	}
	tags = slices.Clone(tags)
	slices.Sort(tags)
	return slices.Compact(tags), nil
}

func hashTags(tags []string) (hashes []uint64) {
	for _, tag := range tags {
		hashes = append(hashes, keyspace.TagHash(tag))
	}
	return hashes
}

func checkTags(tags []string) error {
	for _, tag := range tags {
		if len(tag) > keytext.MaxLen {
			return fmt.Errorf("a tag has %d bytes; the limit is %d", len(tag), keytext.MaxLen)
		}
	}
	return nil
}
