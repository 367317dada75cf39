package filter

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/changelog"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

const (
	scanLimit   = time.Hour
	scanBatch   = 1024
	scanSpacing = 200 * time.Millisecond
	maxBackoff  = time.Minute
)

// build is a scan by this instance, under the fleet's lease on the manifest.
type build struct {
	lease    store.Lease
	previous *entry.Record
	bits     *bits
	started  time.Duration
	renewed  time.Duration
	cancel   context.CancelFunc
	done     chan struct{}
	err      error // set before done is closed
}

func (s *Shared) startBuild(view *store.View) {
	b := &build{previous: view.Record(), started: mono.Now(), renewed: mono.Now(), done: make(chan struct{})}
	b.lease.Reset(view)
	s.store.Claim([]*store.Lease{&b.lease})
	if !b.lease.Won {
		return
	}
	// The log comes first: a row that the scan misses is then one whose write the log has.
	head, err := s.readLog(changelog.NoWords, true)
	if err != nil {
		s.store.Settle([]*store.Lease{&b.lease}).Wait()
		return
	}
	b.bits = newBits(s.nextCapacity(b.previous), s.FalsePositives)
	b.bits.builtAt, b.bits.logID, b.bits.start, b.bits.through = view.Now, head.ID, head.Last, head.Last
	s.next.Store(b.bits)

	var ctx context.Context
	ctx, b.cancel = context.WithTimeout(s.ctx, scanLimit)
	s.build = b
	s.tasks.Go(func() {
		tasks.Finally(func() error { return s.scan(ctx, b.bits) }, func(err error) {
			b.err = err
			close(b.done)
			tasks.Signal(s.wakeUp)
		})
	})
}

// nextCapacity leaves room to grow, and less of it where room is dear.
func (s *Shared) nextCapacity(previous *entry.Record) uint64 {
	var keys, capacity uint64
	if b := s.current.Load(); b != nil {
		keys, capacity = b.keys.Load(), b.capacity
	} else if m, ok := parseManifest(previous); ok {
		keys, capacity = m.keys, m.capacity
	}
	roomy := keys + max(keys/4, min(keys, 1_000_000))
	if keys <= capacity+capacity/20 {
		roomy = min(roomy, capacity)
	}
	return min(max(s.Capacity, roomy), MaxCapacity)
}

func (s *Shared) scan(ctx context.Context, b *bits) error {
	// A replica must first get the rows that were written before the log began.
	tasks.Sleep(ctx, s.Own.Lag, nil)
	batch := make([]uint64, 0, scanBatch)
	flush := func() {
		b.set(batch)
		b.keys.Add(uint64(len(batch))) // an overfull filter could not tell which are new
		batch = batch[:0]
	}
	err := s.Scan(ctx, func(hash uint64) {
		batch = append(batch, hash)
		if len(batch) == scanBatch {
			flush()
		}
	})
	flush()
	if err == nil {
		err = ctx.Err() // a scan may stop without a word when its context ends
	}
	return err
}

func (s *Shared) renew() {
	if b, now := s.build, mono.Now(); now-b.renewed > buildLease/5 {
		b.renewed = now
		s.store.Renew([]store.Ticket{b.lease.Ticket()})
	}
}

// advanceBuild follows the log while the scan runs, and then puts the result in force.
func (s *Shared) advanceBuild() {
	b := s.build
	select {
	case <-b.done:
	default:
		if err := s.catchUp(b.bits); errors.Is(err, changelog.ErrLost) {
			s.endBuild()
		}
		return
	}
	if b.err != nil {
		s.failBuild("the scan for the Bloom filter failed", b.err)
		return
	}
	if err := s.promote(b.bits); err != nil {
		if errors.Is(err, changelog.ErrLost) {
			s.endBuild()
		}
		return
	}
	s.Built(b.bits.keys.Load(), mono.Now()-b.started)
	previous, hasPrevious := parseManifest(b.previous)
	s.unusable = previous.id
	m, err := s.upload(b.bits, s.renew)
	if err != nil {
		s.failBuild("the Bloom filter could not be shared", err)
		return
	}
	if s.serverReplaced.Load() {
		return // Run ends the build
	}
	s.failures = 0
	life := s.life() + mono.Now() - b.started
	b.lease.Fill(&entry.Record{LoadedAt: b.bits.builtAt, TTL: life.Milliseconds(), Payload: m.encode()})
	s.endBuild()
	if b.lease.Stored {
		s.expirePieces(&m, life)
		if hasPrevious {
			s.expirePieces(&previous, pieceGrace/10)
		}
		s.fleet.Tell(fleet.Message{Kind: fleet.Filter})
	}
}

func (s *Shared) failBuild(what string, cause error) {
	if s.ctx.Err() == nil {
		s.Trouble(what, cause)
		s.failures++
		s.build.lease.Fail()
	}
	s.endBuild()
}

func (s *Shared) endBuild() {
	s.build.cancel()
	s.store.Settle([]*store.Lease{&s.build.lease}).Wait()
	s.next.Store(nil)
	s.build = nil
	s.nextScan = mono.Now() + min(scanSpacing<<min(2*s.failures, 16), maxBackoff)
}
