package store

import (
	"math/bits"

	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
)

// taggingOf digests a key's tags, which are in order and have no repeats.
func taggingOf(tags []string) (tagging uint64) {
	for _, tag := range tags {
		tagging = bits.RotateLeft64(tagging, 1) + keyspace.TagHash(tag)
	}
	return tagging
}

// StampHasTags reports whether stamp was made for a key with these tags. One wrong set in 4,096 passes.
func StampHasTags(stamp uint64, tags []string) bool { return stamp&tagBits == taggingOf(tags)&tagBits }

// StampOf returns the stamp of a key with these tags, given what the fleet's generation key and then each
// tag's holds. If one holds no generation, the stamp is not complete and no record is valid.
func StampOf(tags, values []string) (stamp uint64, complete bool) {
	replies := make([]link.Op, len(values))
	for i, value := range values {
		replies[i].Text = value
	}
	v := View{tagging: taggingOf(tags)}
	g := v.digest(0, replies)
	return g.stamp, g.complete
}
