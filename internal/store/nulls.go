package store

import (
	"sync"
	"time"
)

// nullShares is how many Redis keys the fleet may spend on nulls in each null TTL. Those alive were
// written in at most two such windows, so Redis never holds 100,000.
//
// Each share after the first is for keys that this instance has had to load that many times. A flood
// must ask for its keys ever more often to use up the later ones, so a hot key always finds room.
var nullShares = [...]struct {
	name  string
	loads uint8
	keys  int64
}{
	{"nulls", 1, 40_000},
	{"nulls:reserve", 2, 5000},
	{"nulls:reserve:4", 4, 2500},
	{"nulls:reserve:8", 8, 1200},
	{"nulls:reserve:32", 32, 600},
	{"nulls:reserve:128", 128, 300},
}

const refusalCounters = 1 << 14

// NullBudget bounds the nulls that a fleet keeps in Redis.
type NullBudget struct {
	shares [len(nullShares)]*budget

	mu      sync.Mutex
	refused []refusals // made when the first share runs out
}

// refusals counts the loads of one key for which the first share had no room.
type refusals struct {
	hash  uint32
	count uint8
}

// NewNullBudget returns this instance's access to the budget for nulls that live that long.
func (s *Store) NewNullBudget(ttl time.Duration) *NullBudget {
	n := new(NullBudget)
	for i, share := range nullShares {
		n.shares[i] = s.newBudget(share.name, share.keys, ttl)
	}
	return n
}

// Take takes room for a null under the lease, and for the tags that it alone keeps alive, if there is any.
func (n *NullBudget) Take(hash uint64, l *Lease) bool {
	keys := int64(1 + len(l.newTags))
	taken := n.shares[0].take(keys)
	if taken {
		return true
	}
	loads := n.countRefusal(hash)
	for i := 1; i < len(nullShares) && loads >= nullShares[i].loads && !taken; i++ {
		taken = n.shares[i].take(keys)
	}
	return taken
}

// countRefusal returns how often the key has been refused. Keys that share a counter wear down each
// other's counts, so a hot key keeps its place among many cold ones.
func (n *NullBudget) countRefusal(hash uint64) uint8 {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.refused == nil {
		n.refused = make([]refusals, refusalCounters)
	}
	counter, own := &n.refused[hash%refusalCounters], uint32(hash>>32)
	switch {
	case counter.hash == own:
		counter.count = max(counter.count, counter.count+1) // it saturates
	case counter.count > 1:
		counter.count /= 2
		return 1
	default:
		*counter = refusals{own, 1}
	}
	return counter.count
}
