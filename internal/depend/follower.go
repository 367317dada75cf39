// Package depend keeps a value from outliving the rows that it was built from.
//
// A value's record names those rows, by their hashes, and a position in the change log of each fleet that
// they belong to. It is valid while none of them appears in that log after that position, and the log
// is still the same one. So a writer does nothing for dependents, and losing the log voids them all.
// A Follower mirrors one log, a Collector gathers a load's dependencies, and a Tracker checks records.
package depend

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/corral/corral/internal/changelog"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/recovery"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

const (
	// logLife is how long a log stays after its last follower has read it.
	logLife = 24 * time.Hour
	// startLife is that of a log which only Mark has asked for.
	startLife = 10 * time.Minute
	// renewEvery is how often a follower that is in use extends that life.
	renewEvery = time.Minute
)

var errServerChanged = errors.New("the Redis server changed while the log was read")

// position is a place in a change log.
type position struct {
	log uint64
	// term tells the log from its copy on a promoted replica, where the same offsets hold other hashes.
	term   int64
	offset int64
}

func (p position) sameLog(other position) bool { return p.log == other.log && p.term == other.term }

// sighting is a position, and a time on the mono clock by which the log had reached it.
type sighting struct {
	position
	by time.Duration
}

// change is the latest one of a key or tag, or of any.
type change struct {
	end       int64 // the offset after it
	holdUntil int64
}

// Follower mirrors one fleet's change log, for all the Loaders on a client.
type Follower struct {
	registry *registry
	space    *keyspace.Space
	recovery *recovery.Tracker
	closing  sync.Once
	users    int // guarded by the registry's lock
	member   member

	roundMu sync.Mutex
	running bool
	next    *round
	asked   chan struct{} // a signal that next is set
	closed  chan struct{}

	renewAt time.Duration // belongs to runRounds

	mu      sync.RWMutex
	first   sighting // see Mark
	latest  sighting
	oldest  int64 // the offset from which changes is complete
	changes map[uint64]change
	any     change
	// earlierHold is the longest that is known from before this log: that of a Clear, or one in the last log.
	earlierHold int64
}

// round is one reading of the log's new end. All who asked before it began share it.
type round struct {
	create bool
	done   chan struct{}
	at     position
	err    error
}

func (r *round) wait(ctx context.Context) (position, error) {
	select {
	case <-r.done:
		return r.at, r.err
	case <-ctx.Done():
		return position{}, ctx.Err()
	}
}

// Mark starts the log and notes its position. A load that names its first dependency on this fleet only
// after it has read the row needs a position from before it began, and would otherwise not be cached.
func (f *Follower) Mark(ctx context.Context) {
	piece, term, err := f.readPiece(ctx, changelog.NoWords, startLife, true)
	if err != nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if at := (position{piece.ID, term, piece.Last}); !f.first.sameLog(at) {
		f.first = sighting{at, mono.Now()}
	}
}

// positionBefore returns a position that the log had reached by then.
func (f *Follower) positionBefore(then time.Duration) (position, bool) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for _, seen := range [...]sighting{f.latest, f.first} {
		if seen.by != 0 && seen.by <= then {
			return seen.position, true
		}
	}
	return position{}, false
}

// catchUp returns a round that begins after this call. With create it starts a log if there is none.
func (f *Follower) catchUp(create bool) *round {
	f.roundMu.Lock()
	defer f.roundMu.Unlock()
	if f.next == nil {
		f.next = &round{done: make(chan struct{})}
	}
	f.next.create = f.next.create || create
	if !f.running {
		f.running = true
		go f.runRounds()
	}
	tasks.Signal(f.asked)
	return f.next
}

// runRounds stays until f closes, because a round trip needs a deep stack that is slow to grow.
func (f *Follower) runRounds() {
	for {
		closed := false
		select {
		case <-f.asked:
		case <-f.closed:
			closed = true
		}
		r := f.takeRound(closed)
		if r != nil {
			r.at, r.err = f.update(r.create)
			close(r.done)
		} else if closed {
			return
		}
	}
}

func (f *Follower) takeRound(closed bool) *round {
	f.roundMu.Lock()
	defer f.roundMu.Unlock()
	r := f.next
	f.next, f.running = nil, r != nil || !closed
	return r
}

// ask runs ops on the log, and returns the term in which they were answered.
func (f *Follower) ask(ctx context.Context, ops []link.Op) (term int64, err error) {
	l := f.registry.link
	node, err := l.Route(ctx, ops[0].Key)
	if err != nil {
		return 0, err
	}
	term = f.recovery.Term(node)
	if err := l.Do(ctx, ops); err != nil {
		return 0, err
	}
	if err := link.FirstError(ops); err != nil {
		return 0, err
	}
	if after, _ := l.Route(ctx, ops[0].Key); after != node || term != f.recovery.Term(node) {
		return 0, errServerChanged
	}
	return term, nil
}

func (f *Follower) readPiece(ctx context.Context, from int64, life time.Duration, create bool) (piece changelog.Piece, term int64, err error) {
	for range 2 { // the first request to a node is what tells its term
		ops := []link.Op{changelog.ReadOp(f.space, from, life, create)}
		term, err = f.ask(ctx, ops)
		if err == nil {
			piece, err = changelog.PieceOf(&ops[0])
		}
		if !errors.Is(err, errServerChanged) {
			break
		}
	}
	return piece, term, err
}

// update brings the mirror up to date, the quick way if the log is still the same and was kept alive lately.
// Only runRounds calls it, so it and readToEnd read the mirror without the lock.
func (f *Follower) update(create bool) (position, error) {
	if err := f.recovery.Survey(context.Background()); err != nil { // see voidedSince
		return position{}, err
	}
	if at := f.latest.position; f.latest.by != 0 && mono.Now() < f.renewAt {
		known := changelog.Piece{ID: at.log, First: f.oldest, Last: at.offset}
		ops := changelog.NewsOps(f.space, known)
		term, err := f.ask(context.Background(), ops)
		if news, ok := changelog.NewsOf(ops, known); ok && err == nil && term == at.term {
			at.offset = news.Last
			f.add(news.Words, at, news.First)
			return at, nil
		}
	}
	f.renewAt = mono.Now() + renewEvery
	return f.readToEnd(create)
}

func (f *Follower) readToEnd(create bool) (position, error) {
	at, start := f.latest.position, f.latest.offset
	var words []uint64
	for restarted := false; ; {
		piece, term, err := f.readPiece(context.Background(), at.offset, logLife, create)
		if err != nil {
			return position{}, err
		}
		found := position{piece.ID, term, piece.First}
		switch {
		case at.sameLog(found) && piece.First <= at.offset && at.offset <= piece.Last:
		case restarted:
			return position{}, changelog.ErrLost
		case at.offset == piece.First: // another log, but the piece starts where it does
			at, start, words, restarted = found, found.offset, nil, true
		default:
			at, start, words, restarted = found, found.offset, nil, true
			continue
		}
		words, at.offset = append(words, piece.Words...), at.offset+8*int64(len(piece.Words))
		if at.offset < piece.Last {
			continue
		}
		if restarted {
			err = f.restart(start)
		}
		if err == nil {
			f.add(words, at, piece.First)
		}
		return at, err
	}
}

// restart empties the mirror, for a log that is read from that offset on.
func (f *Follower) restart(offset int64) error {
	op := f.registry.link.One(link.Read(f.space.Generation(0)))
	if op.Err != nil {
		return op.Err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.earlierHold = max(f.earlierHold, f.any.holdUntil, store.ReplicaLagOf(op.Text))
	f.latest, f.oldest, f.changes, f.any = sighting{}, offset, map[uint64]change{}, change{}
	return nil
}

// add takes the words that end at a position, and forgets what the log has dropped.
func (f *Follower) add(words []uint64, at position, first int64) {
	start := at.offset - 8*int64(len(words))
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, c := range changelog.Changes(words) {
		if !c.Unchanged {
			end := start + 8*int64(i+1)
			f.changes[c.Hash] = change{end, max(c.HoldUntil, f.changes[c.Hash].holdUntil)}
			f.any = change{end, max(c.HoldUntil, f.any.holdUntil)}
		}
	}
	if first > f.oldest {
		f.oldest = first
		maps.DeleteFunc(f.changes, func(_ uint64, c change) bool { return c.end <= first })
	}
	f.latest = sighting{at, mono.Now()}
}

// stands reports whether none of the rows has changed since a position, as far as the mirror has read.
func (f *Follower) stands(r rows, since position) bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if !f.latest.sameLog(since) || since.offset < f.oldest || since.offset > f.latest.offset {
		return false
	}
	return f.any.end <= since.offset || f.latestOf(r).end <= since.offset
}

// holdUntil returns the Unix millisecond until which a load may read an old one of the rows.
func (f *Follower) holdUntil(r rows) int64 {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return max(f.earlierHold, f.latestOf(r).holdUntil)
}

func (f *Follower) latestOf(r rows) (latest change) {
	if r == allRows {
		return f.any
	}
	for hash := range r.hashes {
		c := f.changes[hash]
		latest = change{max(latest.end, c.end), max(latest.holdUntil, c.holdUntil)}
	}
	return latest
}

// NoNewsOf reports that the log with this id holds nothing about these keys or tags. A Bloom filter
// that follows that log is then not behind on them.
func (f *Follower) NoNewsOf(logID uint64, hashes []uint64) bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for _, hash := range hashes {
		if f.changes[hash].end > 0 {
			return false
		}
	}
	return f.latest.log == logID
}
