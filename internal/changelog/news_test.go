package changelog

import (
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/testenv"
)

func TestNewsComeOnlyFromTheKnownLog(t *testing.T) {
	server := testenv.Redis(t)
	rdb := server.Client(t)
	l, err := link.New(rdb, time.Minute, func(string, error) {})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	space, _ := keyspace.New("", "user")
	add := func(hashes ...uint64) { l.One(ChangedOp(space, hashes, 0)) }
	open := func() Piece {
		piece, err := PieceOf(l.One(ReadOp(space, NoWords, time.Hour, true)))
		if err != nil {
			t.Fatal(err)
		}
		return piece
	}
	for name, c := range map[string]struct {
		change func()
		ok     bool
		want   []uint64
	}{
		"nothing":     {change: func() {}, ok: true},
		"two hashes":  {change: func() { add(3, 4) }, ok: true, want: []uint64{3, 4}},
		"many":        {change: func() { add(make([]uint64, pieceSize/8+1)...) }},
		"deleted":     {change: func() { l.One(DeleteOp(space)) }},
		"another log": {change: func() { l.One(DeleteOp(space)); open(); add(5, 6, 7) }},
		"trimmed":     {change: func() { rdb.SetRange(t.Context(), Key(space), headerSize-1, "8") }},
		"shorter": {change: func() {
			rdb.Set(t.Context(), Key(space), rdb.GetRange(t.Context(), Key(space), 0, headerSize+7).Val(), 0)
		}},
	} {
		l.One(DeleteOp(space))
		open()
		add(1, 2)
		known := open()
		c.change()
		ops := NewsOps(space, known)
		l.Run(ops)
		news, ok := NewsOf(ops, known)
		if ok != c.ok || ok && (!slices.Equal(news.Words, c.want) || news.Last != known.Last+8*int64(len(c.want))) {
			t.Errorf("%s: got %d words up to %d, and %v", name, len(news.Words), news.Last, ok)
		}
	}
}
