package store

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/link"
)

var errNoGeneration = errors.New("the generation script gave an unexpected reply")

// slack is how much longer than its entries a generation lives: a load that has read it must find
// it there when it fills.
func (s *Store) slack() int64 { return (time.Minute + 3*s.LoadTime).Milliseconds() }

// newTag is a tag's generation that one lease has created. If that lease stores no row, the generation
// ends with what the lease leaves: a flood of missing rows with a tag each must not fill Redis.
type newTag struct{ key, value string }

// ensureGenerations creates the generations that the leases' views found missing.
func (s *Store) ensureGenerations(leases []*Lease) {
	var ops []link.Op
	var offered []uint64
	for _, l := range leases {
		if g := &l.view.generations; !g.complete {
			s.generationKeys(g.copy, l.view.Tags, func(key string) {
				random := rand.Uint64()
				// Sent once: a late copy could bring back a value that a Clear has deleted.
				op := generationScript.On(key, binary.BigEndian.AppendUint64(nil, random), s.slack()).Once()
				ops, offered = append(ops, op), append(offered, random)
			})
		}
	}
	s.Link.Run(ops)
	for _, l := range leases {
		if !l.view.generations.complete {
			count := 1 + len(l.view.Tags)
			l.takeGenerations(ops[:count], offered[:count])
			ops, offered = ops[count:], offered[count:]
		}
	}
}

func (l *Lease) takeGenerations(replies []link.Op, offered []uint64) {
	g := &l.view.generations
	*g = l.view.digest(g.copy, replies)
	l.Err = g.err
	if l.Err == nil && !g.complete {
		l.Err = errNoGeneration
	}
	// The generations were read a moment before they, and then the entry, were made.
	l.outdated = g.complete && l.view.entry.Stamp == g.stamp
	for i := 1; i < len(replies) && g.complete; i++ {
		// One that has inherited a replica lag must stay for that long.
		if value := replies[i].Text; entry.Uint64(value) == offered[i] && entry.Time(value[8:]) == 0 {
			l.newTags = append(l.newTags, newTag{replies[i].Key, value})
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
// It leaves out those in l.newTags, which start with time for the load.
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
	if l.newTags == nil {
		s.extended[stamp>>56].Store(&extension{stamp, until})
	}
	s.generationKeys(l.header.Generation, l.view.Tags, func(key string) {
		if !slices.ContainsFunc(l.newTags, func(tag newTag) bool { return tag.key == key }) {
			ops = append(ops, outliveScript.On(key, ms))
		}
	})
	return ops
}

// appendGenerationEnds fits the lives of l's generations to the entry that l leaves, which ends then.
func (s *Store) appendGenerationEnds(ops []link.Op, l *Lease, now, ends int64) []link.Op {
	if l.record != nil && !l.record.Null {
		l.newTags = nil
	}
	for _, tag := range l.newTags {
		if left := max(0, ends-now); left < s.slack() {
			ops = append(ops, shortenScript.On(tag.key, tag.value, left, s.slack()))
		} else {
			ops = append(ops, outliveScript.On(tag.key, left))
		}
	}
	if l.record == nil {
		return ops
	}
	return s.appendExtension(ops, l, now, l.record.Ends())
}

// noteExtensions takes the replies to them. After a failure, no generation is known to live long enough.
func (s *Store) noteExtensions(ops []link.Op) {
	if link.FirstError(ops) != nil {
		for i := range s.extended {
			s.extended[i].Store(nil)
		}
	}
}

// ReplicaLagOf returns the Unix millisecond in a generation, or in the marker that a Clear leaves for it,
// until which loads may read old rows.
func ReplicaLagOf(generation string) int64 {
	if len(generation) < entry.TimeSize {
		return 0
	}
	return entry.Time(generation[len(generation)-entry.TimeSize:])
}
