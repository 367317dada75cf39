// Package recovery keeps a Redis that has come back with older data from bringing old rows back.
//
// Each node holds a record that names the server process on which its data is known to be current,
// and lists the clients that use it. Every new connection is checked against the record before it
// carries anything else. If it reaches another process, a new term begins. After a restart the data is
// voided: each cache deletes its generations on that node before it reads again. After a failover the
// data is kept if every client repeats, within a second, the invalidations that the new primary may
// lack. Otherwise it is voided too.
package recovery

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

const (
	// MaxReplicaLag is how far behind a replica may be for clients to still know what it lacks.
	MaxReplicaLag = 30 * time.Second

	closeLimit = time.Second
)

// Event is something that a cache must hear of. After each, its copies in memory are not to be believed.
type Event uint8

// The events.
const (
	// Replaced says that a node is now another server process.
	Replaced Event = iota + 1
	// Revised says that entries have been deleted that members may not have heard of.
	Revised
	// Recovered says that a node's data has been kept through a failover.
	Recovered
	// Voided says that the cache's generations on a node have been deleted.
	Voided
)

// Cache is one Loader or Invalidator.
type Cache struct {
	Space *keyspace.Space
	// Void returns the ops that make all its data unusable. Each node runs those for its own keys.
	Void func() []link.Op
	// Repeat delivers again the invalidations that had not ended by a time on the mono clock, and
	// reports whether there were any.
	Repeat func(ctx context.Context, since time.Duration) (repeated bool, err error)
	// LastWrite returns when its latest invalidation ended, on the mono clock; zero if it made none.
	LastWrite func() time.Duration
	// Notify must not block.
	Notify func(Event)
}

// Tracker is the part that one go-redis client takes, for all its caches with one prefix.
type Tracker struct {
	client     *client
	users      int // guarded by the client's mu
	link       *link.Link
	prefix     string
	id         string
	ctx        context.Context
	stop       context.CancelFunc
	heartbeats tasks.Group
	lastVoid   atomic.Int64 // the latest term, on any node, that began with a void
	surveyed   atomic.Int64 // when Survey last covered every shard, on the mono clock

	mu       sync.Mutex // also guards the state of the watches
	caches   map[*Cache]bool
	watches  []*watch
	byServer map[string]*watch
	// lastOrphan is the latest write by a cache that has closed, which nobody can repeat.
	lastOrphan time.Duration
	// lockedOut is set while connections are in use that were refused the record.
	lockedOut *time.Timer
}

func newTracker(c *client, prefix string) *Tracker {
	t := &Tracker{
		client: c, link: c.link, prefix: prefix, users: 1, id: strconv.FormatUint(rand.Uint64(), 16),
		caches: map[*Cache]bool{}, byServer: map[string]*watch{},
	}
	t.ctx, t.stop = context.WithCancel(context.Background())
	return t
}

// Attach must come before the cache's first request to Redis.
func (t *Tracker) Attach(c *Cache) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.caches[c] = true
	if t.lastVoid.Load() != 0 || t.lockedOut != nil {
		t.link.Client().Recheck() // it may have data that is not current
	}
}

// Detach comes after the cache's last invalidation.
func (t *Tracker) Detach(c *Cache) {
	lastWrite := c.LastWrite()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastOrphan = max(t.lastOrphan, lastWrite)
	delete(t.caches, c)
	for _, w := range t.watches {
		delete(w.admitted, c)
	}
}

func (t *Tracker) notify(e Event) {
	t.mu.Lock()
	caches := slices.Collect(maps.Keys(t.caches))
	t.mu.Unlock()
	for _, c := range caches {
		c.Notify(e)
	}
}

// LastVoid returns the Unix millisecond at which a node's data was last voided, or zero.
func (t *Tracker) LastVoid() int64 { return t.lastVoid.Load() / 1000 }

// RestartedBy returns a time, on the mono clock, since which the server has not restarted. It reports
// false if no restart is known.
func (t *Tracker) RestartedBy(server string) (at time.Duration, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w := t.byServer[server]; w != nil {
		at = w.restartedBy
	}
	return at, at != 0
}

// Recovering reports that a node may still lack invalidations.
func (t *Tracker) Recovering() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.watches, func(w *watch) bool { return w.recovering })
}

// Horizon returns the time, on the mono clock, from which invalidations should be remembered.
func (t *Tracker) Horizon() time.Duration {
	oldest := mono.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.watches {
		if w.key != "" {
			oldest = min(oldest, w.lastBeat)
		}
	}
	return oldest - MaxReplicaLag
}

func (t *Tracker) leave(ctx context.Context) {
	t.stop()
	t.heartbeats.Wait(closeLimit)
	t.mu.Lock()
	watches := slices.Clone(t.watches)
	wroteLately := t.lastOrphan != 0 && mono.Now()-t.lastOrphan < MaxReplicaLag
	t.mu.Unlock()

	var leaving sync.WaitGroup
	for _, w := range watches {
		leaving.Go(func() { w.leave(ctx, wroteLately) })
	}
	leaving.Wait()
}
