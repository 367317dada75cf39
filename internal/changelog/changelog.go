// Package changelog is a fleet's log of the keys and tags that were written lately, by their hashes.
// Every writer appends to it, if there is one, after its deletes and before it tells the members. Clear
// deletes it. The Bloom filter reads it for rows that may be new, and package depend for rows that changed.
package changelog

import (
	_ "embed"
	"errors"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
)

const (
	// NoWords is a position from which ReadOp reads only the log's id and bounds.
	NoWords = -1

	headerSize, pieceSize = 24, 256 << 10 // as in the scripts

	// A run of hashes may have a heading of two words: headingMark plus their number, and a time.
	// Earlier versions take both for hashes, which does no harm.
	headingMark = 0xc0c0_7272_0101 << 16
	maxRun      = 1<<16 - 1
	unchanged   = math.MaxInt64 // as a heading's time
)

var (
	//go:embed append.lua
	appendSource string
	//go:embed tail.lua
	tailSource string

	appendScript = link.NewScript(appendSource).Alone()
	tailScript   = link.NewScript(tailSource).Alone()

	// ErrLost says that a reader cannot go on from where it was.
	ErrLost = errors.New("the log of written keys was cleared, lost or outrun")
)

// Key returns the log's Redis key.
func Key(space *keyspace.Space) string { return space.Home("bloom:log") }

// ChangedOp appends keys or tags that were invalidated. holdUntil, unless zero, is the Unix millisecond
// until which a load may still read their old rows.
func ChangedOp(space *keyspace.Space, hashes []uint64, holdUntil int64) link.Op {
	if holdUntil == 0 {
		return appendScript.On(Key(space), entry.AppendWords(nil, hashes))
	}
	var words []byte
	for run := range slices.Chunk(hashes, maxRun) {
		words = entry.AppendWords(words, []uint64{headingMark | uint64(len(run)), uint64(holdUntil)})
		words = entry.AppendWords(words, run)
	}
	return appendScript.On(Key(space), words)
}

// UnchangedOp appends keys that exist, and were not invalidated.
func UnchangedOp(space *keyspace.Space, hashes []uint64) link.Op {
	return ChangedOp(space, hashes, unchanged)
}

// DeleteOp says that any key may have changed.
func DeleteOp(space *keyspace.Space) link.Op { return link.Command(Key(space), "del", Key(space)) }

// ReadOp asks for the piece that starts at from, and keeps the log for about life. With create it
// starts a log if there is none.
func ReadOp(space *keyspace.Space, from int64, life time.Duration, create bool) link.Op {
	if !create {
		return tailScript.On(Key(space), from, life.Milliseconds(), "")
	}
	// Sent once: a late copy could bring back the id of a log that was deleted.
	return tailScript.On(Key(space), from, life.Milliseconds(), entry.AppendWords(nil, []uint64{rand.Uint64()})).Once()
}

// Piece is part of the log. Positions count bytes since the log began.
type Piece struct {
	ID uint64
	// First and Last bound what the whole log still holds.
	First, Last int64
	Words       []uint64
}

// PieceOf returns the reply to a ReadOp.
func PieceOf(op *link.Op) (Piece, error) {
	if op.Err != nil {
		return Piece{}, op.Err
	}
	texts, positions := op.Strings(), op.Ints()
	if len(texts) != 2 || len(positions) != 2 || len(texts[0]) != 8 || positions[0]%8 != 0 || len(texts[1])%8 != 0 {
		return Piece{}, ErrLost
	}
	return Piece{entry.Uint64(texts[0]), positions[0], positions[1], entry.Words(texts[1])}, nil
}

// NewsOps asks what has been appended to a known log since its end was at Last. It needs no script, and so takes
// a third of ReadOp's time, but it neither starts a log nor keeps one alive.
func NewsOps(space *keyspace.Space, known Piece) []link.Op {
	// The word before the news shows that the log is still that long. The header is read last, so that it vouches for them.
	key, start := Key(space), headerSize+known.Last-known.First-8
	return []link.Op{link.Command(key, "getrange", key, start, start+8+pieceSize-1), link.Command(key, "getrange", key, 0, headerSize-1)}
}

// NewsOf returns the reply to NewsOps, unless it takes ReadOp to tell what has happened.
func NewsOf(ops []link.Op, known Piece) (_ Piece, ok bool) {
	text, header := ops[0].Text, ops[1].Text
	if !link.InOrder(ops) || len(header) != headerSize || len(text) < 8 || len(text) >= 8+pieceSize || len(text)%8 != 0 {
		return Piece{}, false
	}
	first, err := strconv.ParseInt(header[8:], 10, 64)
	news := Piece{entry.Uint64(header), first, known.Last + int64(len(text)-8), entry.Words(text[8:])}
	return news, err == nil && news.ID == known.ID && news.First == known.First
}

// Change is one hash in the log.
type Change struct {
	Hash      uint64
	Unchanged bool
	HoldUntil int64
}

// startsWithHeading looks at both words, so that a key whose hash resembles the mark hides no other.
func startsWithHeading(words []uint64) bool {
	return len(words) >= 2 && words[0]&^maxRun == headingMark && (words[1] == unchanged || words[1] < 1<<(8*entry.TimeSize))
}

// Changes lists the hashes among words, each with its index. Those whose heading is cut off count as changed.
func Changes(words []uint64) iter.Seq2[int, Change] {
	return func(yield func(int, Change) bool) {
		var heading Change
		for i, left := 0, 0; i < len(words); i++ {
			if startsWithHeading(words[i:]) {
				left, heading = int(words[i]&maxRun), Change{HoldUntil: int64(words[i+1])}
				if heading.HoldUntil == unchanged {
					heading = Change{Unchanged: true}
				}
				i++
				continue
			}
			var change Change
			if left > 0 {
				change = heading
				left--
			}
			change.Hash = words[i]
			if !yield(i, change) {
				return
			}
		}
	}
}
