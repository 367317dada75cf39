package corral

import "time"

// WithMutex sets the lease on a key's mutex: how long the fleet waits for an instance that dies while
// loading. A live one renews it. The default is 3 s. Zero never waits, as with WithMaxWait(0).
func WithMutex(lease time.Duration) Setting {
	return option("WithMutex", func(c *config) {
		c.mutexOff = lease == 0
		if !c.mutexOff {
			c.lease = c.duration(lease, span{least: 10 * time.Millisecond})
		}
	})
}

// WithMaxWait sets how long to wait for another instance's load. After that this one loads for
// itself, under the guards, and caches nothing. The default is the load timeout; zero never waits.
func WithMaxWait(d time.Duration) Setting {
	return option("WithMaxWait", func(c *config) { c.maxWait, c.mutexOff = c.duration(d, orZero), false })
}
