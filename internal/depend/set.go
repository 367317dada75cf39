package depend

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/fence"
)

// MaxRows is how many keys and tags of one fleet a value can name. Past that it depends on all of them.
const MaxRows = 10_000

// MaxFleets is how many fleets a value can depend on.
const MaxFleets = 64

var errMalformed = errors.New("its dependencies cannot be read")

// rows is the hashes of some keys and tags, 8 bytes each, or allRows.
type rows string

const allRows rows = ""

func (r rows) hashes(yield func(uint64) bool) {
	for rest := string(r); rest != ""; rest = rest[8:] {
		if !yield(entry.Uint64(rest)) {
			return
		}
	}
}

// source is what a value has from one fleet: rows that had not changed by a position in its log.
type source struct {
	prefix, name string
	since        position
	rows         rows

	follower *Follower
}

// Set is a value's dependencies, which were found to stand. It does not change.
type Set struct {
	sources []source
	// Local is nil unless the Loader has a local tier.
	Local *Local
}

// Encode returns the set, which may be nil, as a record holds it.
func (s *Set) Encode() string {
	var b []byte
	for _, src := range s.list() {
		b = entry.AppendWords(b, []uint64{src.since.log, uint64(src.since.term), uint64(src.since.offset)})
		for _, text := range [...]string{src.prefix, src.name, string(src.rows)} {
			b = append(binary.AppendUvarint(b, uint64(len(text))), text...)
		}
	}
	return string(b)
}

func decode(text string) (*Set, error) {
	const positionSize = 24
	s := new(Set)
	for text != "" {
		if len(text) < positionSize || len(s.sources) == MaxFleets {
			return nil, errMalformed
		}
		src := source{since: position{entry.Uint64(text), int64(entry.Uint64(text[8:])), int64(entry.Uint64(text[16:]))}}
		text = text[positionSize:]
		for _, into := range [...]*string{&src.prefix, &src.name, (*string)(&src.rows)} {
			var ok bool
			*into, text, ok = entry.CutSized(text)
			if !ok {
				return nil, errMalformed
			}
		}
		if len(src.rows)%8 != 0 {
			return nil, errMalformed
		}
		s.sources = append(s.sources, src)
	}
	return s, nil
}

// Local tells without a round trip whether a value's dependencies still stand.
type Local struct{ marks []mark }

type mark struct {
	member *membership // nil if the follower has closed
	fence.Mark
}

// mark must come before the reading of the logs that proves s: a change that the reading misses is
// announced later, and then voids the mark.
func (s *Set) mark() {
	s.Local = &Local{make([]mark, len(s.sources))}
	for i, src := range s.sources {
		m := &s.Local.marks[i]
		m.member = src.follower.membership()
		switch hashes := slices.Collect(src.rows.hashes); {
		case m.member == nil:
		case src.rows == allRows:
			m.Mark = m.member.fence.Mark(anyRow, nil)
		default:
			m.Mark = m.member.fence.Mark(hashes[0], hashes[1:])
		}
	}
}

// Trusted reports whether every fleet's confirmed changes have been heard. Ask it before Stands.
func (l *Local) Trusted(now time.Duration) bool {
	return !slices.ContainsFunc(l.marks, func(m mark) bool { return m.member == nil || !m.member.fleet.Trusted(now) })
}

// Stands reports that no change of a dependency has been heard of.
func (l *Local) Stands() bool {
	for i := range l.marks {
		if m := &l.marks[i]; m.member == nil || !m.member.fence.Stands(&m.Mark) {
			return false
		}
	}
	return true
}

// Bytes estimates the heap that l holds.
func (l *Local) Bytes() int {
	const header, each = 24, 48
	bytes := header
	for i := range l.marks {
		bytes += each + l.marks[i].Bytes()
	}
	return bytes
}
