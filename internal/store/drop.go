package store

import (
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
		return dropScript.On(key, "", 0)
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
