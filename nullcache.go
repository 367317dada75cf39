package corral

import (
	"database/sql"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/store"
)

// The fleet may write this many nulls in each null TTL. Those alive were written in at most two such
// windows, so Redis never holds 100,000. The reserve is for keys that are asked for again, which a
// flood of random ones would otherwise leave unprotected.
const (
	nullBudget  = 40_000
	nullReserve = 9_000
)

// WithNullTTL sets how long "not found" is cached. The default is a minute, or the TTL if that is
// shorter; a value above the TTL is refused, and zero switches null caching off.
func WithNullTTL(d time.Duration) Setting {
	return func(c *config) { c.nullTTL = c.duration("WithNullTTL", d, orZero) }
}

// WithNotFound adds to the errors by which a load function says that a row does not exist;
// ErrNotFound and sql.ErrNoRows always do. The error that Get gives for a missing row matches them all.
func WithNotFound(sentinels ...error) Setting {
	return func(c *config) {
		c.require(!slices.Contains(sentinels, nil), "WithNotFound: an error is nil")
		c.notFound = append(c.notFound, sentinels...)
	}
}

// WithNotFoundFunc is WithNotFound for errors that have no sentinel, such as ent's. Callers test for
// a missing row with ErrNotFound, since the original error is not cached.
func WithNotFoundFunc(isNotFound func(error) bool) Setting {
	return func(c *config) {
		c.require(isNotFound != nil, "WithNotFoundFunc: the function is nil")
		c.notFoundFuncs = append(c.notFoundFuncs, isNotFound)
	}
}

// notFoundError matches each sentinel in force.
type notFoundError struct{ sentinels []error }

func (*notFoundError) Error() string     { return ErrNotFound.Error() }
func (e *notFoundError) Unwrap() []error { return e.sentinels }

// nullPolicy decides what is a missing row, and whether to cache that.
type nullPolicy struct {
	err             *notFoundError
	funcs           []func(error) bool
	budget, reserve *store.Budget
	refused         [1024]atomic.Uint64 // recent keys that the budget had no room for
}

func (n *nullPolicy) init(in *instance) {
	n.err = &notFoundError{append([]error{ErrNotFound, sql.ErrNoRows}, in.notFound...)}
	n.funcs = in.notFoundFuncs
	n.budget = in.store.NewBudget("nulls", nullBudget, in.nullTTL)
	n.reserve = in.store.NewBudget("nulls:reserve", nullReserve, in.nullTTL)
}

func (n *nullPolicy) means(err error) bool {
	return slices.ContainsFunc(n.err.sentinels, func(sentinel error) bool { return errors.Is(err, sentinel) }) ||
		slices.ContainsFunc(n.funcs, func(isNotFound func(error) bool) bool { return isNotFound(err) })
}

// admit takes room for one null from the fleet's budget.
func (n *nullPolicy) admit(hash uint64) bool {
	return n.budget.Take() || n.refused[hash%uint64(len(n.refused))].Swap(hash) == hash && n.reserve.Take()
}
