// Package fleet lets instances keep copies in memory that no write can outrun.
//
// A member, an instance with a local tier or a Bloom filter, renews a line in a roster in Redis and
// trusts its memory until Trust after it sent the last renewal. A writer publishes its change and
// waits for every member in the roster to acknowledge. It marks the line of one that stays silent,
// and waits out that member's trust; the next renewal then tells the member to drop what it holds.
// Messages thus make writes fast, and only the roster makes them right.
package fleet

import (
	"context"
	_ "embed"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
)

// Trust is how long a renewal lasts. Every instance, and beat.lua, must agree on it.
const Trust = time.Second

const (
	trustMargin     = Trust / 20 // for clocks that tick at different rates
	memberBeat      = Trust / 4
	profileBeat     = 2 * time.Second
	retryBeat       = 50 * time.Millisecond
	pubSubLostAfter = 2 * time.Second
	rosterLife      = 24 * time.Hour // as in the scripts
	profileAlive    = 3 * profileBeat
)

var (
	//go:embed beat.lua
	beatSource string
	//go:embed revoke.lua
	revokeSource string
	//go:embed roster.lua
	rosterSource string

	beatScript   = link.NewScript(beatSource)
	revokeScript = link.NewScript(revokeSource)
	rosterScript = link.NewScript(rosterSource).Alone()
)

// Profile is what a reader needs writers to know about it.
type Profile struct {
	KeyEncoding uint64 // the signature of its keys' text
	Lag         time.Duration
}

// Config describes one instance.
type Config struct {
	Link  *link.Link
	Space *keyspace.Space
	// Reader is nil for an instance that only writes.
	Reader *Profile
	// Member says that the instance holds copies in memory.
	Member bool
	// Apply takes the fleet's messages, and All when some may have been missed. It must not block.
	Apply func(Message)
	// PubSubLost is told once when Redis answers but no subscription can be had, and nil when one can.
	PubSubLost func(reason error)
	// RestartedBy, if set, says since when a server has not restarted, on the mono clock, if it ever has.
	RestartedBy func(server string) (at time.Duration, known bool)
}

// Fleet is one instance's part in the fleet.
type Fleet struct {
	Config
	client                *client
	roster, changes, wake string
	channels              []string

	trustUntil atomic.Int64
	membership atomic.Pointer[membership] // nil until the roster's node is known
	joined     chan struct{}
	markJoined func()
}

// New returns an instance's part in the fleet, which does nothing until Join.
func New(config Config) *Fleet {
	f := &Fleet{
		Config: config, client: clientOf(config.Link), joined: make(chan struct{}),
		roster: config.Space.Home("roster"), changes: config.Space.Home("changes"), wake: config.Space.Home("wake"),
	}
	f.markJoined = sync.OnceFunc(func() { close(f.joined) })
	f.channels = []string{f.wake}
	if f.Member {
		f.channels = append(f.channels, f.changes)
	}
	return f
}

// Join starts to take part. It returns once that has worked or failed, or ctx has ended.
func (f *Fleet) Join(ctx context.Context) {
	if err := f.client.add(ctx, f); err != nil {
		return // the client keeps trying
	}
	select {
	case <-f.joined:
	case <-ctx.Done():
	}
}

// Trusted reports whether every acknowledged change has been applied here. now is on the mono clock.
func (f *Fleet) Trusted(now time.Duration) bool { return int64(now) < f.trustUntil.Load() }

func (f *Fleet) profileField() string {
	if f.Reader == nil {
		return "writer" // it keeps the roster old enough to be believed
	}
	return fmt.Sprintf("reader:%x:%d", f.Reader.KeyEncoding, f.Reader.Lag.Milliseconds())
}

// Close leaves the fleet, so that no writer waits for this instance. It waits until ctx ends at most.
func (f *Fleet) Close(ctx context.Context) {
	if m := f.client.remove(f); m != nil {
		m.awaitLeaving(ctx)
	}
}
