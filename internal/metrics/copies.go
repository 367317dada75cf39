package metrics

import (
	"strconv"
	"sync"
)

// Copies numbers the Loaders of a process that share a name, whose series would otherwise collide.
type Copies struct{ taken sync.Map }

// Take returns the lowest free value of CopyLabel for a name: "", then "2", "3" and so on.
func (c *Copies) Take(name string) (label string, release func()) {
	for next := 2; ; next++ {
		key := [2]string{name, label}
		if _, taken := c.taken.LoadOrStore(key, struct{}{}); !taken {
			return label, func() { c.taken.Delete(key) }
		}
		label = strconv.Itoa(next)
	}
}
