package corral

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/purge"
)

var (
	// ErrNotFound matches the error for a row that does not exist. A load function may return it.
	ErrNotFound = errors.New("corral: not found")

	// ErrOverloaded matches the error for a load that was not made, to spare the database: the load
	// cap, the breaker or a Guard refused it, or its key keeps failing. It is never cached.
	ErrOverloaded = admit.ErrOverloaded

	// ErrPending matches the error for an invalidation that Redis has not confirmed. It is queued in
	// this process and replayed. Until then this instance does not read the key from Redis, but
	// others may.
	ErrPending = purge.ErrPending

	// ErrClosed is the error for a call after Close.
	ErrClosed = instance.ErrClosed
)

// KeyErrors is the error of a call that failed for some of its keys. errors.Is looks into it.
type KeyErrors[K comparable] map[K]error

// Error gives the number of keys and the first few of them.
func (e KeyErrors[K]) Error() string {
	const shown = 3
	var samples []string
	for key, err := range e {
		samples = append(samples, fmt.Sprintf("key %.80q: %v", fmt.Sprint(key), err))
		if len(samples) == shown {
			break
		}
	}
	slices.Sort(samples)
	if len(e) > shown {
		samples = append(samples, "...")
	}
	return fmt.Sprintf("corral: %d of the keys failed: %s", len(e), strings.Join(samples, "; "))
}

// Unwrap returns the keys' errors.
func (e KeyErrors[K]) Unwrap() []error { return slices.Collect(maps.Values(e)) }

// alongside is errors.Join, but leaves a lone error as it is.
func alongside(err, other error) error {
	if err == nil || other == nil {
		return cmp.Or(err, other)
	}
	return errors.Join(err, other)
}
