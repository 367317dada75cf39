package filter

import (
	"context"

	"github.com/corral/corral/internal/changelog"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/store"
)

// LogOp returns the op that brings a message to the change log, which must come before it is announced.
// Every writer runs it, whether or not it has a filter. holdUntil is as for changelog.ChangedOp.
func LogOp(space *keyspace.Space, m fleet.Message, holdUntil int64) link.Op {
	switch m.Kind {
	case fleet.All, fleet.Filter:
		return changelog.DeleteOp(space)
	case fleet.Found, fleet.Reloaded:
		return changelog.UnchangedOp(space, m.Hashes)
	}
	return changelog.ChangedOp(space, m.Hashes, holdUntil)
}

func record(ctx context.Context, s *store.Store, m fleet.Message) error {
	ops := []link.Op{LogOp(s.Space, m, 0)}
	if err := s.Link.Do(ctx, ops); err != nil {
		return err
	}
	return ops[0].Err
}

// readLog returns the piece that starts at from. With create it starts a log if there is none.
func (s *Shared) readLog(from int64, create bool) (changelog.Piece, error) {
	return changelog.PieceOf(s.store.Link.One(changelog.ReadOp(s.store.Space, from, 2*s.life(), create)))
}

// canFollow reports whether the log holds everything that b has not read.
func (b *bits) canFollow(log changelog.Piece) bool {
	return log.ID == b.logID && log.First <= b.through && b.through <= log.Last && (b.start|b.through)%8 == 0
}

// catchUp adds what the log holds beyond b, and makes b fit for use in the present epoch.
func (s *Shared) catchUp(b *bits) error {
	epoch := s.epoch.Load()
	from := b.through
	if b.epoch.Load() != epoch {
		// A snapshot that was stored across a failover has passed positions that now hold other keys.
		head, err := s.readLog(changelog.NoWords, false)
		if err != nil {
			return err
		}
		from = min(from, max(b.start, head.First))
	}
	for {
		piece, err := s.readLog(from, false)
		if err != nil {
			return err
		}
		if !b.canFollow(piece) {
			return changelog.ErrLost
		}
		var hashes []uint64
		for _, change := range changelog.Changes(piece.Words) {
			hashes = append(hashes, change.Hash)
		}
		b.add(hashes)
		from = max(from+8*int64(len(piece.Words)), piece.First)
		b.through = max(b.through, from)
		if from >= piece.Last {
			b.epoch.Store(epoch)
			return nil
		}
	}
}
