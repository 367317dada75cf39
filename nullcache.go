package corral

import (
	"database/sql"
	"errors"
	"slices"
	"time"
)

// WithNullTTL sets how long "not found" is cached. The default is a minute, or the TTL if that is
// shorter; a value above the TTL is refused, and zero switches null caching off.
func WithNullTTL(d time.Duration) Setting {
	return option("WithNullTTL", func(c *config) { c.nullTTL = c.duration(d, orZero) })
}

// WithNotFound adds to the errors by which a load function says that a row does not exist;
// ErrNotFound and sql.ErrNoRows always do. The error that Get gives for a missing row matches them all.
func WithNotFound(sentinels ...error) Setting {
	return option("WithNotFound", func(c *config) {
		c.require(!slices.Contains(sentinels, nil), "an error is nil")
		c.notFound = append(c.notFound, sentinels...)
	})
}

// WithNotFoundFunc is WithNotFound for errors that have no sentinel, such as ent's. Callers test for
// a missing row with ErrNotFound, since the original error is not cached.
func WithNotFoundFunc(isNotFound func(error) bool) Setting {
	return option("WithNotFoundFunc", func(c *config) {
		c.require(isNotFound != nil, "the function is nil")
		c.notFoundFuncs = append(c.notFoundFuncs, isNotFound)
	})
}

// notFoundError is the error for a missing row. It matches each sentinel in force.
type notFoundError struct {
	sentinels []error
	funcs     []func(error) bool
}

func newNotFoundError(c *config) *notFoundError {
	return &notFoundError{append([]error{ErrNotFound, sql.ErrNoRows}, c.notFound...), c.notFoundFuncs}
}

func (*notFoundError) Error() string     { return ErrNotFound.Error() }
func (e *notFoundError) Unwrap() []error { return e.sentinels }

// Is also matches a driver's own sentinel that wraps one of these, as pgx.ErrNoRows does.
func (e *notFoundError) Is(target error) bool { return matchesAny(target, e.sentinels) }

func matchesAny(err error, sentinels []error) bool {
	return slices.ContainsFunc(sentinels, func(sentinel error) bool { return errors.Is(err, sentinel) })
}

// means reports whether a load function's error says that the row does not exist.
func (e *notFoundError) means(err error) bool {
	return matchesAny(err, e.sentinels) || slices.ContainsFunc(e.funcs, func(isNotFound func(error) bool) bool { return isNotFound(err) })
}
