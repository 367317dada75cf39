// Package mono is the process's monotonic clock, at the cost of one clock read.
package mono

import "time"

var origin = time.Now().Add(-time.Nanosecond)

// Now returns the time since the process started. It is never zero.
func Now() time.Duration { return time.Since(origin) }
