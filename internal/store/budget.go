package store

import (
	"sync"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
)

const (
	firstDraw = 8
	maxDraw   = 256
	drawRetry = time.Second
)

// Budget is an allowance that the whole fleet shares: so many units in each window of time. An
// instance draws units in blocks, so that few uses cost a round trip.
type Budget struct {
	link   *link.Link
	key    string
	limit  int64
	window time.Duration

	mu        sync.Mutex
	left      int64
	draw      int64
	until     time.Duration // when the units drawn lapse
	exhausted bool
}

// NewBudget returns the fleet's budget of that name.
func (s *Store) NewBudget(name string, limit int64, window time.Duration) *Budget {
	return &Budget{link: s.Link, key: s.Space.Home(name), limit: limit, window: window}
}

// Take uses one unit, if there is one.
func (b *Budget) Take() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := mono.Now()
	if now >= b.until {
		b.left, b.draw, b.exhausted = 0, firstDraw, false
	}
	if b.left == 0 && !b.exhausted {
		b.refill(now)
	}
	if b.left == 0 {
		return false
	}
	b.left--
	return true
}

func (b *Budget) refill(now time.Duration) {
	reply := b.link.One(allowanceScript.On(b.key, b.draw, b.window.Milliseconds())).Ints()
	if len(reply) != 2 {
		b.exhausted, b.until = true, mono.Now()+b.link.Timeout()
		return
	}
	total, left := reply[0], time.Duration(reply[1])*time.Millisecond
	b.left = max(0, min(b.draw, b.limit-(total-b.draw)))
	b.draw, b.until = min(2*b.draw, maxDraw), now+left
	if b.exhausted = b.left == 0; b.exhausted {
		b.until = min(b.until, now+drawRetry)
	}
}
