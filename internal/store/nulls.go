package store

import (
	"sync/atomic"
	"time"
)

// The fleet may write this many nulls in each null TTL. Those alive were written in at most two such
// windows, so Redis never holds 100,000. The reserve is for keys that are asked for again, which a
// flood of random ones would otherwise leave unprotected.
const (
	nullBudget  = 40_000
	nullReserve = 9_000
)

// NullBudget bounds the nulls that a fleet keeps in Redis.
type NullBudget struct {
	budget, reserve *Budget
	refused         [1024]atomic.Uint64 // recent keys that the budget had no room for
}

// NewNullBudget returns this instance's share in the budget for nulls that live that long.
func (s *Store) NewNullBudget(ttl time.Duration) *NullBudget {
	return &NullBudget{budget: s.NewBudget("nulls", nullBudget, ttl), reserve: s.NewBudget("nulls:reserve", nullReserve, ttl)}
}

// Take takes room for the null of the key with this hash, if there is any.
func (n *NullBudget) Take(hash uint64) bool {
	if n.budget.Take() {
		return true
	}
	askedAgain := n.refused[hash%uint64(len(n.refused))].Swap(hash) == hash
	return askedAgain && n.reserve.Take()
}
