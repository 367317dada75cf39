package corral

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// WithJitter shortens each lifetime by up to this share of it, so that entries written together do
// not expire together. The default is 0.1; zero switches it off.
func WithJitter(fraction float64) Setting {
	return option("WithJitter", func(c *config) { c.jitter = c.share(fraction) })
}

// jitter steps through its range by the golden ratio. Any run of writes is then spread evenly,
// where random draws would clump.
type jitter struct {
	fraction float64
	phase    atomic.Uint64
}

func newJitter(fraction float64) *jitter {
	j := &jitter{fraction: fraction}
	j.phase.Store(rand.Uint64())
	return j
}

func (j *jitter) shorten(lifetime time.Duration) time.Duration {
	const goldenStep = 0x9e3779b97f4a7c15 // 2^64 / φ
	position := float64(j.phase.Add(goldenStep)) / (1 << 64)
	return max(lifetime-time.Duration(float64(lifetime)*j.fraction*position), time.Millisecond)
}
