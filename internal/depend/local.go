package depend

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/fence"
)

// Local tells without a round trip whether a value's dependencies still stand.
type Local struct{ marks []mark }

// mark is the state of a value's rows in one fleet.
type mark struct {
	member  *membership // nil if the follower has closed
	allRows bool
	rows    fence.Mark
	// checked is how many messages are known not to concern the rows. It spares most hits a look at each row.
	checked atomic.Uint64
}

// mark must come before the reading of the logs that proves s: a change that the reading misses is
// announced later, and then voids the mark.
func (s *Set) mark() {
	s.Local = &Local{make([]mark, len(s.sources))}
	for i, src := range s.sources {
		m := &s.Local.marks[i]
		m.member, m.allRows = src.follower.membership(), src.rows == allRows
		if m.member == nil {
			continue
		}
		m.checked.Store(m.member.heard.Load())
		if hashes := slices.Collect(src.rows.hashes); !m.allRows {
			m.rows = m.member.fence.Mark(hashes[0], hashes[1:])
		}
	}
}

func (m *mark) stands() bool {
	if m.member == nil {
		return false
	}
	heard := m.member.heard.Load()
	if heard == m.checked.Load() {
		return true
	}
	if m.allRows || !m.member.fence.Stands(&m.rows) {
		return false
	}
	m.checked.Store(heard)
	return true
}

// Trusted reports whether every fleet's confirmed changes have been heard. Ask it before Stands.
func (l *Local) Trusted(now time.Duration) bool {
	for i := range l.marks {
		if member := l.marks[i].member; member == nil || !member.fleet.Trusted(now) {
			return false
		}
	}
	return true
}

// Stands reports that no change of a dependency has been heard of.
func (l *Local) Stands() bool {
	for i := range l.marks {
		if !l.marks[i].stands() {
			return false
		}
	}
	return true
}

// Bytes estimates the heap that l holds.
func (l *Local) Bytes() int {
	const header, each = 24, 64
	bytes := header
	for i := range l.marks {
		bytes += each + l.marks[i].rows.Bytes()
	}
	return bytes
}
