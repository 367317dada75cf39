package depend

import (
	"encoding/binary"
	"errors"

	"github.com/corral/corral/internal/entry"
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
	// holdUntil is the Unix millisecond until which the load may have read an old one of those rows.
	holdUntil int64
	// Local is nil unless the Loader has a local tier.
	Local *Local
}

// Encode returns the set, which may be nil, as a record holds it.
func (s *Set) Encode() string {
	if s == nil {
		return ""
	}
	b := entry.AppendTime(nil, s.holdUntil)
	for _, src := range s.sources {
		b = entry.AppendWords(b, []uint64{src.since.log, uint64(src.since.term), uint64(src.since.offset)})
		for _, text := range [...]string{src.prefix, src.name, string(src.rows)} {
			b = append(binary.AppendUvarint(b, uint64(len(text))), text...)
		}
	}
	return string(b)
}

func decode(text string) (*Set, error) {
	const positionSize = 24
	if len(text) <= entry.TimeSize {
		return nil, errMalformed
	}
	s := &Set{holdUntil: entry.Time(text)}
	text = text[entry.TimeSize:]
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
