package filter

import (
	"context"
	_ "embed"
	"errors"
	"math/rand/v2"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/store"
)

const logName = "bloom:log"

var (
	//go:embed append.lua
	appendSource string
	//go:embed tail.lua
	tailSource string

	appendScript = link.NewScript(appendSource).Alone()
	tailScript   = link.NewScript(tailSource).Alone()

	errLogLost = errors.New("the log of written keys was cleared, lost or outrun")
)

// LogOp returns the op that brings a change to the log in Redis, which must come before it is announced.
// Every writer runs it, whether or not it has a filter; where the fleet has none, there is no log and
// nothing happens.
func LogOp(space *keyspace.Space, m fleet.Message) link.Op {
	key := space.Home(logName)
	if m.Kind == fleet.All || m.Kind == fleet.Filter {
		return link.Command(key, "del", key)
	}
	return appendScript.On(key, entry.AppendWords(nil, m.Hashes))
}

func record(ctx context.Context, s *store.Store, m fleet.Message) error {
	ops := []link.Op{LogOp(s.Space, m)}
	if err := s.Link.Do(ctx, ops); err != nil {
		return err
	}
	return ops[0].Err
}

// Spread adds keys that exist to every instance's filter. kind is Found or Reloaded.
func Spread(ctx context.Context, s *store.Store, f *fleet.Fleet, kind fleet.Kind, hashes []uint64) error {
	m := fleet.Message{Kind: kind, Hashes: hashes}
	if err := record(ctx, s, m); err != nil {
		return err
	}
	_, err := f.Announce(ctx, m)
	return err
}

// logPiece is part of the log. Positions count bytes since the log began.
type logPiece struct {
	id          uint64
	first, last int64
	hashes      []uint64
}

const noHashes = -1

// readLog returns the piece that starts at from. With create it starts a log if there is none.
func (s *Shared) readLog(from int64, create bool) (logPiece, error) {
	var id []byte
	if create {
		id = entry.AppendWords(nil, []uint64{rand.Uint64()})
	}
	// Sent once: a late copy could bring back the id of a log that was deleted.
	op := s.store.Link.One(tailScript.On(s.store.Space.Home(logName), from, 2*s.life().Milliseconds(), id).Once())
	if op.Err != nil {
		return logPiece{}, op.Err
	}
	texts, positions := op.Strings(), op.Ints()
	if len(texts) != 2 || len(positions) != 2 || len(texts[0]) != 8 || positions[0]%8 != 0 || len(texts[1])%8 != 0 {
		return logPiece{}, errLogLost
	}
	return logPiece{entry.Uint64(texts[0]), positions[0], positions[1], entry.Words(texts[1])}, nil
}

// covers reports whether the log holds everything that b has not read.
func (p *logPiece) covers(b *bits) bool {
	return p.id == b.logID && p.first <= b.through && b.through <= p.last && (b.start|b.through)%8 == 0
}

// catchUp adds what the log holds beyond b, and makes b fit for use in the present epoch.
func (s *Shared) catchUp(b *bits) error {
	epoch := s.epoch.Load()
	from := b.through
	if b.epoch.Load() != epoch {
		// A snapshot that was stored across a failover has passed positions that now hold other keys.
		head, err := s.readLog(noHashes, false)
		if err != nil {
			return err
		}
		from = min(from, max(b.start, head.first))
	}
	for {
		piece, err := s.readLog(from, false)
		if err != nil {
			return err
		}
		if !piece.covers(b) {
			return errLogLost
		}
		b.add(piece.hashes)
		from = max(from+8*int64(len(piece.hashes)), piece.first)
		b.through = max(b.through, from)
		if from >= piece.last {
			b.epoch.Store(epoch)
			return nil
		}
	}
}
