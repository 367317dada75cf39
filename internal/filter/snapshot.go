package filter

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bits-and-blooms/bloom/v3"
	"github.com/cespare/xxhash/v2"
	"github.com/puzpuzpuz/xsync/v4"

	"github.com/corral/corral/internal/changelog"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/link"
)

const (
	pieceWords = 32 << 10 // 256 KiB
	maxBits    = 1 << 35
	maxHashes  = 64
	// Pieces live this long until their manifest is stored, and after it has been replaced.
	pieceGrace = 2 * time.Minute
)

var errSnapshotLost = errors.New("the snapshot in Redis is incomplete or damaged")

// manifest describes a snapshot. It is the payload of an ordinary entry, whose lease elects the
// instance that scans.
type manifest struct {
	id, logID, start, through uint64
	bits, hashes              uint64
	capacity, keys, checksum  uint64
}

func (m *manifest) fields() []*uint64 {
	return []*uint64{&m.id, &m.logID, &m.start, &m.through, &m.bits, &m.hashes, &m.capacity, &m.keys, &m.checksum}
}

func (m *manifest) encode() string {
	var words []uint64
	for _, field := range m.fields() {
		words = append(words, *field)
	}
	return string(entry.AppendWords(nil, words))
}

func parseManifest(record *entry.Record) (m manifest, ok bool) {
	if record == nil || len(record.Payload) != 8*len(m.fields()) {
		return m, false
	}
	for i, field := range m.fields() {
		*field = entry.Uint64(record.Payload[8*i:])
	}
	return m, m.bits > 0 && m.bits <= maxBits && m.hashes > 0 && m.hashes <= maxHashes && m.capacity > 0
}

func (m *manifest) words() int  { return int((m.bits + 63) / 64) }
func (m *manifest) pieces() int { return (m.words() + pieceWords - 1) / pieceWords }

func (s *Shared) pieceKey(m *manifest, index int) string {
	return s.store.Space.Home(fmt.Sprintf("bloom:%x:%d", m.id, index))
}

// upload stores b in pieces, one round trip each, and calls between after each.
func (s *Shared) upload(b *bits, between func()) (manifest, error) {
	m := manifest{
		id: b.id, logID: b.logID, start: uint64(b.start), through: uint64(b.through),
		bits: uint64(b.bloom.Cap()), hashes: uint64(b.bloom.K()), capacity: b.capacity, keys: b.keys.Load(),
	}
	checksum, index := xxhash.New(), 0
	for words := range slices.Chunk(b.bloom.BitSet().Words()[:m.words()], pieceWords) {
		token := b.mu.RLock()
		piece := entry.AppendWords(make([]byte, 0, 8*len(words)), words)
		b.mu.RUnlock(token)
		_, _ = checksum.Write(piece)

		key := s.pieceKey(&m, index)
		op := s.store.Link.One(link.Command(key, "set", key, piece, "px", pieceGrace.Milliseconds()))
		if err := errors.Join(op.Err, s.ctx.Err()); err != nil {
			s.expirePieces(&m, 0)
			return m, err
		}
		index++
		between()
	}
	m.checksum = checksum.Sum64()
	return m, nil
}

func (s *Shared) expirePieces(m *manifest, after time.Duration) {
	ops := make([]link.Op, m.pieces())
	for i := range ops {
		key := s.pieceKey(m, i)
		ops[i] = link.Command(key, "pexpire", key, after.Milliseconds())
	}
	s.store.Link.Run(ops)
}

// download fetches a snapshot. Memory is taken only once its last piece has shown that the size is real.
func (s *Shared) download(m *manifest, builtAt int64) (*bits, error) {
	b := &bits{
		id: m.id, builtAt: builtAt, capacity: m.capacity,
		logID: m.logID, start: int64(m.start), through: int64(m.through), mu: xsync.NewRBMutex(),
	}
	b.keys.Store(m.keys)
	if head, err := s.readLog(changelog.NoWords, false); err != nil {
		return nil, err
	} else if !b.canFollow(head) {
		return nil, changelog.ErrLost
	}
	if _, err := s.readPiece(m, m.pieces()-1); err != nil {
		return nil, err
	}
	words, checksum := make([]uint64, 0, m.words()), xxhash.New()
	for index := range m.pieces() {
		piece, err := s.readPiece(m, index)
		if err != nil {
			return nil, err
		}
		_, _ = checksum.WriteString(piece)
		words = append(words, entry.Words(piece)...)
	}
	if checksum.Sum64() != m.checksum {
		return nil, errSnapshotLost
	}
	b.bloom = bloom.FromWithM(words, uint(m.bits), uint(m.hashes))
	return b, nil
}

func (s *Shared) readPiece(m *manifest, index int) (string, error) {
	op := s.store.Link.One(link.Read(s.pieceKey(m, index)))
	if err := errors.Join(op.Err, s.ctx.Err()); err != nil {
		return "", err
	}
	if len(op.Text) != 8*min(pieceWords, m.words()-index*pieceWords) {
		return "", errSnapshotLost
	}
	return op.Text, nil
}
