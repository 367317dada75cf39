package store

import (
	"slices"
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
)

// CopySet is a set of the copies of a generation. For an entry, of which there is one, it is all or none.
type CopySet uint64

// AllCopies is the full set.
const AllCopies = ^CopySet(0)

// Has reports whether the copy is in the set.
func (c CopySet) Has(copyIndex uint8) bool { return c>>(copyIndex%keyspace.Copies)&1 != 0 }

// Copies returns the copies of each generation that this Redis may hold.
func (s *Store) Copies() CopySet {
	if s.Link.Sharded() {
		return AllCopies
	}
	return 1
}

// DropEntry returns the op that invalidates the entry under key. With a replica lag it leaves a
// tombstone, which tells loads how long a replica may lack the write. The op replies 1 if other
// instances were waiting for the key's lease.
func DropEntry(key string, lag time.Duration) link.Op {
	if lag == 0 {
		return dropScript.On(key)
	}
	tombstone := entry.Encode(&entry.Header{Token: newToken(), ReplicaLagUntil: ReplicaLagUntil(lag)})
	return dropScript.On(key, tombstone, lag.Milliseconds()+1)
}

// DropGeneration returns the op that voids every entry stamped from the generation under key.
func DropGeneration(key string, lag time.Duration) link.Op {
	if lag == 0 {
		return link.Command(key, "del", key)
	}
	return dropScript.On(key, entry.AppendTime(nil, ReplicaLagUntil(lag)), lag.Milliseconds()+1)
}

// ReplicaLagUntil returns the Unix millisecond at which a lag that starts now ends, or zero for no lag.
func ReplicaLagUntil(lag time.Duration) int64 {
	if lag == 0 {
		return 0
	}
	return time.Now().Add(lag).UnixMilli() + 1
}

// DropAll returns the op that invalidates several entries or generations at once, with no replica lag.
//
// It also names a key of the fleet's own. So a Redis with several shards refuses it, unless it runs on the shard of
// the fleet's log and roster, and keeps its order with their commands. check, which must follow it, deletes the keys
// that a proxy has missed by running it on one shard regardless.
func (s *Store) DropAll(keys []string) (drop, check link.Op) {
	dropped := append(make([]any, 0, 1+len(keys)), s.anchor)
	for _, key := range keys {
		dropped = append(dropped, key)
	}
	checked := slices.Clone(dropped)
	checked[0] = "del"
	return dropScript.OnEach(dropped), link.Command(keys[0], checked...)
}

// Dropped reads the replies to DropAll: 1 for each key whose lease may have had waiters, and whether drop has
// deleted all keys.
func Dropped(drop, check *link.Op) (waited []int64, gone bool) {
	replies, _ := drop.Reply.([]any)
	waited = drop.Ints() // a key that failed has an error in its place
	if len(waited) == 0 || len(waited) < len(replies) {
		return nil, false
	}
	if check.Err != nil || check.Int() > 0 {
		return slices.Repeat([]int64{1}, len(waited)-1), false
	}
	return waited[1:], true
}
