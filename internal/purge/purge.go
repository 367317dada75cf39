// Package purge delivers invalidations: to the entries in Redis, to the Bloom filter's log and to
// the fleet's members. What it cannot deliver it keeps, and replays when Redis returns.
// What it has delivered it remembers for a while, and repeats after a failover.
package purge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/recovery"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

const (
	chunkSize      = 1000
	replayInterval = 100 * time.Millisecond
)

var (
	// ErrPending marks an invalidation that is queued, not delivered.
	ErrPending = errors.New("the invalidation is pending")

	// ErrKeyEncoding comes after a complete delivery, of keys that a reader would give other texts.
	ErrKeyEncoding = errors.New("a Loader of this name spells its keys differently, so the invalidation " +
		"did not reach its entries: use the same key type and the same WithKeyFunc everywhere")
)

// Config is what a Purger works with.
type Config struct {
	Store    *store.Store
	Fleet    *fleet.Fleet
	Recovery *recovery.Tracker
	// Tasks runs the deliveries that callers share.
	Tasks *tasks.Group
	// Own is this instance's key spelling and replica lag.
	Own fleet.Profile
	// Backlog is told when invalidations start to queue, with the cause, and with nil when they end.
	Backlog func(cause error)
}

// Purger delivers one instance's invalidations.
type Purger struct {
	Config
	fleetLag   atomic.Int64 // the longest that a reader has asked for
	apartUntil atomic.Int64 // on the mono clock; see apartFor
	warned     atomic.Bool  // Backlog was last told of a cause
	groups     groups
	pending    pending
	recent     recent
}

// target is one thing to invalidate: an entry's Redis key, a tag, or all.
type target struct {
	kind fleet.Kind
	text string
}

// job is a target, and the copies of it in Redis that have yet to be deleted.
type job struct {
	target
	left store.CopySet
	// hold is how long loads may still read the old row, if that is longer than the replica lag.
	hold time.Duration
	seq  uint64
}

func (j job) dropped() bool { return j.left == 0 }

var kinds = [...]fleet.Kind{fleet.All, fleet.Tags, fleet.Keys}

// New returns a purger.
func New(config Config) *Purger { return &Purger{Config: config} }

// Invalidate delivers Keys (Redis keys), Tags, or All (one empty text). An error matches ErrPending
// if the work is queued. Unless Redis fails, a cancelled ctx does not stop the delivery.
// Nothing that is loaded within hold stays cached beyond it.
func (p *Purger) Invalidate(ctx context.Context, kind fleet.Kind, texts []string, hold time.Duration) error {
	if ctx.Err() != nil {
		// The write has happened all the same, and its caller should hear how this went.
		ctx = context.WithoutCancel(ctx)
	}
	var cause, mismatch error
	queued := 0
	for chunk := range slices.Chunk(texts, chunkSize) {
		jobs := make([]job, len(chunk))
		for i, text := range chunk {
			jobs[i] = job{target: target{kind, text}, left: store.AllCopies, hold: hold}
		}
		result := p.deliverWithOthers(ctx, jobs)
		if undone := result.undone(jobs); len(undone) > 0 {
			cause, queued = result.err, queued+len(undone)
			p.postpone(undone, result.err)
		}
		if kind == fleet.Keys && slices.ContainsFunc(result.readers, p.encodesKeysDifferently) {
			mismatch = ErrKeyEncoding
		}
	}
	if cause != nil {
		return fmt.Errorf("%w: %d of %d will be replayed: %w", ErrPending, queued, len(texts), cause)
	}
	return mismatch
}

func (p *Purger) encodesKeysDifferently(reader fleet.Profile) bool {
	return reader.KeyEncoding != p.Own.KeyEncoding
}

// postpone queues jobs, which are of one kind.
func (p *Purger) postpone(jobs []job, cause error) {
	p.pending.add(jobs)
	alreadyWarned := p.warned.Swap(true)
	if !alreadyWarned {
		p.Backlog(cause)
	}
	// Only now: a read that was under way may have fetched the old value before they were queued.
	p.Fleet.Apply(message(jobs[0].kind, jobs))
}
