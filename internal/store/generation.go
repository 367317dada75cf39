package store

import (
	"context"
	"encoding/binary"
	"errors"
	"math/bits"
	"math/rand/v2"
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

var errNoGeneration = errors.New("the generation script gave an unexpected reply")

// generations is what one key's generations held.
type generations struct {
	stamp           uint64
	replicaLagUntil int64
	err             error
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
	g := generations{copy: copyIndex, complete: true, err: link.FirstError(replies)}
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

// slack is how much longer than its entries a generation lives: a load that has read it must find
// it there when it fills.
func (s *Store) slack() int64 { return (time.Minute + 3*s.LoadTime).Milliseconds() }

// ensureGenerations creates the generations that the leases' views found missing.
func (s *Store) ensureGenerations(leases []*Lease) {
	var ops []link.Op
	for _, l := range leases {
		if g := &l.view.generations; !g.complete {
			s.generationKeys(g.copy, l.view.Tags, func(key string) {
				// Sent once: a late copy could bring back a value that a Clear has deleted.
				random := binary.BigEndian.AppendUint64(nil, rand.Uint64())
				ops = append(ops, generationScript.On(key, random, s.slack()).Once())
			})
		}
	}
	s.Link.Run(ops)
	for _, l := range leases {
		if g := &l.view.generations; !g.complete {
			count := 1 + len(l.view.Tags)
			*g, ops = l.view.digest(g.copy, ops[:count]), ops[count:]
			l.Err = g.err
			if l.Err == nil && !g.complete {
				l.Err = errNoGeneration
			}
			// The generations were read a moment before they, and then the entry, were made.
			l.outdated = g.complete && l.view.entry.Stamp == g.stamp
		}
	}
}

// extension records that the generations behind a stamp live at least until a Unix millisecond.
type extension struct {
	stamp uint64
	until int64
}

func (s *Store) extensionOf(stamp uint64) *extension {
	if e := s.extended[stamp>>56].Load(); e != nil && e.stamp == stamp {
		return e
	}
	return nil
}

// appendExtension makes l's generations outlive an entry that ends then, unless they are known to.
func (s *Store) appendExtension(ops []link.Op, l *Lease, now, ends int64) []link.Op {
	stamp := l.header.Stamp
	if e := s.extensionOf(stamp); e != nil && e.until >= min(ends+s.slack(), entry.Forever) {
		return ops
	}
	ms, until := int64(0), int64(entry.Forever)
	if ends < entry.Forever {
		ms = (ends-now)*5/4 + 2*s.slack()
		until = now + ms
	}
	s.extended[stamp>>56].Store(&extension{stamp, until})
	s.generationKeys(l.header.Generation, l.view.Tags, func(key string) {
		ops = append(ops, outliveScript.On(key, ms))
	})
	return ops
}

// run runs ops, of which all from the given place on are extensions.
func (s *Store) run(ops []link.Op, extensions int) {
	s.Link.Run(ops)
	if link.FirstError(ops[extensions:]) != nil {
		for i := range s.extended {
			s.extended[i].Store(nil)
		}
	}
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
