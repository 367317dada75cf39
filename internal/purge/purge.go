// Package purge delivers invalidations: to the entries in Redis, to the Bloom filter's log and to
// the fleet's members. What it cannot deliver it keeps, and replays when Redis returns.
package purge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/filter"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/store"
)

const (
	chunkSize      = 1000
	replayInterval = 100 * time.Millisecond
)

var (
	// ErrPending marks an invalidation that is queued, not delivered.
	ErrPending = errors.New("the invalidation is pending")

	errKeyEncoding = errors.New("a Loader of this name spells its keys differently, so the invalidation " +
		"did not reach its entries: use the same key type and the same WithKeyFunc everywhere")
)

// Config is what a Purger works with.
type Config struct {
	Store *store.Store
	Fleet *fleet.Fleet
	// Own is this instance's key spelling and replica lag.
	Own fleet.Profile
	// Backlog is told when invalidations start to queue, with the cause, and with nil when they end.
	Backlog func(cause error)
}

// Purger delivers one instance's invalidations.
type Purger struct {
	Config
	fleetLag atomic.Int64 // the longest that a reader has asked for
	warned   atomic.Bool  // Backlog was last told of a cause
	pending  pending
	recent   recent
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
	// at is when it was first delivered, on the mono clock, if this is a repeat.
	at  time.Duration
	seq uint64
}

// New returns a purger.
func New(config Config) *Purger { return &Purger{Config: config} }

// Invalidate delivers Keys (Redis keys), Tags, or All (one empty text). An error matches ErrPending
// if the work is queued. Unless Redis fails, a cancelled ctx does not stop the delivery.
func (p *Purger) Invalidate(ctx context.Context, kind fleet.Kind, texts []string) error {
	if ctx.Err() != nil {
		// The write has happened all the same, and its caller should hear how this went.
		ctx = context.WithoutCancel(ctx)
	}
	var cause, mismatch error
	queued := 0
	for chunk := range slices.Chunk(texts, chunkSize) {
		jobs := make([]job, len(chunk))
		for i, text := range chunk {
			jobs[i] = job{target: target{kind, text}, left: store.AllCopies}
		}
		undone, readers, err := p.deliver(ctx, jobs, true)
		if err != nil {
			cause, queued = err, queued+len(undone)
			p.postpone(undone, err)
		}
		if kind == fleet.Keys && slices.ContainsFunc(readers, p.encodesKeysDifferently) {
			mismatch = errKeyEncoding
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

func (p *Purger) postpone(jobs []job, cause error) {
	if p.pending.add(jobs); cause != nil && !p.warned.Swap(true) {
		p.Backlog(cause)
	}
	// Only now: a read that was under way may have fetched the old value before it was barred.
	p.applyHere(jobs)
}

func (p *Purger) applyHere(jobs []job) {
	for _, kind := range kinds {
		if m, ok := message(kind, jobs); ok {
			p.Fleet.Apply(m)
		}
	}
}

var kinds = [...]fleet.Kind{fleet.All, fleet.Tags, fleet.Keys}

// message returns the message for the jobs of one kind, if there are any.
func message(kind fleet.Kind, jobs []job) (m fleet.Message, ok bool) {
	m.Kind = kind
	for i := range jobs {
		if jobs[i].kind != kind {
			continue
		}
		switch ok = true; kind {
		case fleet.Keys:
			m.Hashes = append(m.Hashes, keyspace.KeyHash([]byte(jobs[i].text)))
		case fleet.Tags:
			m.Hashes = append(m.Hashes, keyspace.TagHash(jobs[i].text))
		}
	}
	return m, ok
}

// deliver does jobs, which are of one kind, and returns those that are not done. It announces a job
// that is only partly done just the first time, so that replays do not keep emptying local tiers.
func (p *Purger) deliver(ctx context.Context, jobs []job, first bool) (undone []job, readers []fleet.Profile, err error) {
	lag := max(p.Own.Lag, time.Duration(p.fleetLag.Load()))
	if err := ctx.Err(); err != nil {
		return jobs, nil, err
	}
	if err = p.drop(ctx, jobs, lag); ctx.Err() != nil {
		return jobs, nil, ctx.Err()
	}
	var done []job
	for _, j := range jobs {
		if j.left == 0 {
			done = append(done, j)
		} else {
			undone = append(undone, j)
		}
	}
	told := done
	if first {
		told = jobs
	}
	m, ok := message(jobs[0].kind, told)
	if !ok {
		return undone, nil, err
	}
	readers, announceErr := p.announce(ctx, m)
	if announceErr != nil {
		return jobs, nil, announceErr
	}
	if p.learnLag(readers) > lag {
		for i := range jobs {
			jobs[i].left = store.AllCopies
		}
		return p.deliver(ctx, jobs, first)
	}
	return undone, readers, err
}

// drop deletes what is left of each job in Redis.
func (p *Purger) drop(ctx context.Context, jobs []job, lag time.Duration) error {
	type part struct {
		job  *job
		bits store.CopySet
	}
	ops, parts := make([]link.Op, 0, len(jobs)), make([]part, 0, len(jobs))
	for i := range jobs {
		j := &jobs[i]
		if j.kind == fleet.Keys {
			if j.left != 0 {
				ops, parts = append(ops, store.DropEntry(j.text, lag)), append(parts, part{j, j.left})
			}
			continue
		}
		j.left &= p.Store.Copies()
		for copyIndex := range uint8(keyspace.Copies) {
			if !j.left.Has(copyIndex) {
				continue
			}
			key := p.Store.Space.Generation(copyIndex)
			if j.kind == fleet.Tags {
				key = p.Store.Space.Tag(copyIndex, j.text)
			}
			ops, parts = append(ops, store.DropGeneration(key, lag)), append(parts, part{j, 1 << copyIndex})
		}
	}
	if err := p.Store.Link.Do(ctx, ops); err != nil {
		return err
	}
	var waited []uint64
	voided := false
	for i, part := range parts {
		if ops[i].Err != nil {
			continue
		}
		part.job.left &^= part.bits
		p.recent.record(p.Store.Link, ops[i].Key, part.job)
		if part.job.kind != fleet.Keys {
			voided = true
		} else if ops[i].Int() == 1 {
			waited = append(waited, keyspace.KeyHash([]byte(ops[i].Key)))
		}
	}
	if voided || waited != nil {
		p.Fleet.Wake(waited)
	}
	return link.FirstError(ops)
}

// announce brings m to the Bloom filter's log and then to the members. In that order, because a
// member that misses the message reads the log.
func (p *Purger) announce(ctx context.Context, m fleet.Message) ([]fleet.Profile, error) {
	err := filter.Record(ctx, p.Store, m)
	p.Fleet.Apply(m)
	if err != nil {
		return nil, err
	}
	return p.Fleet.Announce(ctx, m)
}

// learnLag takes the readers' replica lag, so that a writer need not be told it.
func (p *Purger) learnLag(readers []fleet.Profile) (lag time.Duration) {
	for _, reader := range readers {
		lag = max(lag, reader.Lag)
	}
	if readers != nil {
		p.fleetLag.Store(int64(lag))
	}
	return lag
}
