package store

import (
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
)

const (
	firstDraw = 8
	maxDraw   = 256
	drawRetry = time.Second
)

// budget is an allowance that the whole fleet shares: so many units in each window of time. An
// instance draws units in blocks, so that few uses cost a round trip.
type budget struct {
	link   *link.Link
	key    string
	limit  int64
	window time.Duration

	refills   singleflight.Group
	mu        sync.Mutex
	left      int64
	draw      int64
	until     time.Duration // when the units drawn lapse
	exhausted bool
}

func (s *Store) newBudget(name string, limit int64, window time.Duration) *budget {
	return &budget{link: s.Link, key: s.Space.Home(name), limit: limit, window: window, draw: firstDraw}
}

// take uses that many units, if the fleet has them.
func (b *budget) take(units int64) bool {
	for {
		taken, exhausted := b.takeDrawn(units)
		if taken || exhausted {
			return taken
		}
		_, _, _ = b.refills.Do("", func() (any, error) {
			b.refill(units)
			return nil, nil
		})
	}
}

func (b *budget) takeDrawn(units int64) (taken, exhausted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if mono.Now() >= b.until {
		b.left, b.draw, b.exhausted = 0, firstDraw, false
	}
	if b.left < units {
		return false, b.exhausted
	}
	b.left -= units
	return true, false
}

func (b *budget) refill(atLeast int64) {
	b.mu.Lock()
	draw := max(b.draw, atLeast)
	b.mu.Unlock()
	reply := b.link.One(allowanceScript.On(b.key, draw, b.window.Milliseconds())).Ints()

	b.mu.Lock()
	defer b.mu.Unlock()
	now := mono.Now()
	if len(reply) != 2 {
		b.exhausted, b.until = true, now+b.link.Timeout()
		return
	}
	// At least a millisecond, so that the callers who waited can use what was drawn.
	total, windowLeft := reply[0], time.Duration(max(reply[1], 1))*time.Millisecond
	granted := max(0, min(draw, b.limit-(total-draw)))
	b.left, b.draw, b.until = b.left+granted, min(2*draw, maxDraw), now+windowLeft
	b.exhausted = granted < draw
	if b.exhausted {
		b.until = min(b.until, now+drawRetry)
	}
}
