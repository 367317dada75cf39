package store

import (
	"context"
	"math/bits"
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
)

// A generation is a random value in Redis: one for the fleet and one for each tag. An entry carries
// a digest of those read before its load, so deleting one, or losing it, voids all that depend on it.
const generationSize = 8 + entry.TimeSize

// tagBits is the part of a stamp that says which tags it was made from.
const tagBits = 0xfff

// generations is what one key's generations held.
type generations struct {
	stamp           uint64
	replicaLagUntil int64
	err             error
	server          string // the one that answered
	copy            uint8
	complete        bool
}

func (s *Store) generationKeys(copyIndex uint8, tags []string, each func(key string)) {
	each(s.Space.Generation(copyIndex))
	for _, tag := range tags {
		each(s.Space.Tag(copyIndex, tag))
	}
}

func (s *Store) appendGenerationReads(ops []link.Op, copyIndex uint8, tags []string) []link.Op {
	s.generationKeys(copyIndex, tags, func(key string) { ops = append(ops, link.Read(key)) })
	return ops
}

func (v *View) digest(copyIndex uint8, replies []link.Op) generations {
	g := generations{copy: copyIndex, server: replies[0].Server, complete: true, err: link.FirstError(replies)}
	for i := range replies {
		value := replies[i].Text
		if len(value) != generationSize {
			g.complete = false
			break
		}
		g.stamp = bits.RotateLeft64(g.stamp, 1) + entry.Uint64(value)
		g.replicaLagUntil = max(g.replicaLagUntil, entry.Time(value[8:]))
	}
	g.stamp = g.stamp&^tagBits | v.tagging&tagBits
	return g
}

// copyChoice is the first copy of the generations on each node.
type copyChoice struct {
	byNode map[*link.Node]uint8
	until  time.Duration
}

// copyFor picks a copy on key's own node, so that a dead shard takes no other shard's entries with
// it. If there is none it picks the first, which is then remote.
func (s *Store) copyFor(ctx context.Context, key string) (copyIndex uint8, remote bool) {
	if !s.Link.Sharded() {
		return 0, false
	}
	node, err := s.Link.Route(ctx, key)
	if err != nil {
		return 0, true
	}
	copyIndex, found := s.copiesByNode(ctx)[node]
	return copyIndex, !found
}

func (s *Store) copiesByNode(ctx context.Context) map[*link.Node]uint8 {
	choice, now := s.copies.Load(), mono.Now()
	if choice == nil || now > choice.until {
		choice = &copyChoice{byNode: map[*link.Node]uint8{}, until: now + 200*time.Millisecond}
		for i := keyspace.Copies - 1; i >= 0; i-- {
			if holder, err := s.Link.Route(ctx, s.Space.Generation(uint8(i))); err == nil {
				choice.byNode[holder] = uint8(i)
			}
		}
		s.copies.Store(choice)
	}
	return choice.byNode
}
