// Package entry is the format of the value under a key in Redis: a fixed header, which is the
// mutex, and up to two records, one for each shape of the value during a rolling deploy.
//
// The Lua scripts in package store address header fields by position; docs/design.md has the table.
package entry

import (
	"encoding/binary"
	"errors"
	"math"
)

// Sizes of the header and of its leading parts.
const (
	// OwnerSize covers the magic, the state and the token: equal for as long as one lease stands.
	OwnerSize = 12
	// RevisionSize adds the deadline: equal only while the entry has not been touched.
	RevisionSize = 18
	// HeaderSize is the whole header.
	HeaderSize = 35
	// TimeSize is a time in Unix milliseconds.
	TimeSize = 6
	// MaxRecords is how many shapes a key holds.
	MaxRecords = 2

	recordFixedSize = 32
)

// Forever is a span of milliseconds with no end. Added to a date it does not overflow.
const Forever = 1 << 60

const (
	magic = "\xc0r\x01" // 0xC0 starts no UTF-8 text; the last byte is the format version.

	leased = 'L'
	waited = 'W'
	unset  = '-'

	flagNull       = 1
	flagCompressed = 2
)

// ErrMalformed reports bytes that are not an entry of this format version.
var ErrMalformed = errors.New("not a corral entry, or a damaged one")

// Header is the state of a key's mutex. Times are Unix milliseconds.
type Header struct {
	Leased          bool
	Token           uint64 // of the lease that stands, or that ended last
	Until           int64  // when the lease ends or, after failures, when the next load may start
	Waiters         bool   // another instance wants a message when the lease ends
	Failures        uint8  // loads that failed in a row
	ReplicaLagUntil int64  // nothing loaded before this time may be cached beyond it
	Generation      uint8  // which copy of the generations Stamp was made from
	Stamp           uint64 // digest of the generations, read before the lease was taken
}

// Record is the outcome of one load. Spans are milliseconds.
type Record struct {
	Null       bool // the row does not exist
	Compressed bool
	Generation uint8
	Shape      uint64
	Stamp      uint64
	Token      uint64 // of the lease that stored it
	LoadedAt   int64  // Unix milliseconds at the start of the load
	TTL        int64
	Stale      int64 // past the TTL, how long it is served while being rebuilt
	Keep       int64 // past the TTL, how long it stays in Redis
	Payload    string
	// Dependencies, unless empty, is stored before the payload, with its size. Only the shape tells that a
	// record has any, so Parse leaves them in the payload.
	Dependencies string
}

// Expires returns the logical expiry in Unix milliseconds.
func (r *Record) Expires() int64 { return r.LoadedAt + r.TTL }

// Ends returns the physical expiry in Unix milliseconds, which is past Forever if there is none.
func (r *Record) Ends() int64 { return r.Expires() + r.Keep }

// Entry is a parsed value. Its payloads share memory with the text it came from.
type Entry struct {
	Header
	records [MaxRecords]Record
	count   int
}

// Records returns the entry's records, newest first.
func (e *Entry) Records() []Record { return e.records[:e.count] }

// Parse reads text into e.
func (e *Entry) Parse(text string) error {
	e.count = 0
	if len(text) < HeaderSize || text[:len(magic)] != magic ||
		text[3] != leased && text[3] != unset || text[18] != waited && text[18] != unset {
		return ErrMalformed
	}
	e.Header = Header{
		Leased:          text[3] == leased,
		Token:           Uint64(text[4:]),
		Until:           Time(text[12:]),
		Waiters:         text[18] == waited,
		Failures:        text[19],
		ReplicaLagUntil: Time(text[20:]),
		Generation:      text[26],
		Stamp:           Uint64(text[27:]),
	}
	for rest := text[HeaderSize:]; rest != ""; e.count++ {
		var ok bool
		if e.count < MaxRecords {
			rest, ok = e.records[e.count].parse(rest)
		}
		if !ok {
			e.count = 0
			return ErrMalformed
		}
	}
	return nil
}

// HeadSize covers the header, and the first record up to its payload.
const HeadSize = HeaderSize + recordFixedSize + 4*binary.MaxVarintLen64

// ParseHead reads the first HeadSize bytes of an entry into e, which then has at most one record, and no payload.
func (e *Entry) ParseHead(text string) error {
	if err := e.Parse(text[:min(len(text), HeaderSize)]); err != nil || len(text) == HeaderSize {
		return err
	}
	if _, _, ok := e.records[0].parseHead(text[HeaderSize:]); !ok {
		return ErrMalformed
	}
	e.count = 1
	return nil
}

func (r *Record) parse(text string) (rest string, ok bool) {
	size, rest, ok := r.parseHead(text)
	if !ok || size > int64(len(rest)) {
		return "", false
	}
	r.Payload = rest[:size]
	return rest[size:], true
}

func (r *Record) parseHead(text string) (payloadSize int64, rest string, ok bool) {
	if len(text) < recordFixedSize || text[0] > flagNull|flagCompressed {
		return 0, "", false
	}
	r.Null, r.Compressed = text[0]&flagNull != 0, text[0]&flagCompressed != 0
	r.Generation = text[1]
	r.Shape, r.Stamp, r.Token = Uint64(text[2:]), Uint64(text[10:]), Uint64(text[18:])
	r.LoadedAt = Time(text[26:])
	rest = text[recordFixedSize:]

	var spans [4]int64
	for i := range spans {
		n, width := binary.Uvarint([]byte(rest[:min(len(rest), binary.MaxVarintLen64)]))
		if width <= 0 || n > Forever {
			return 0, "", false
		}
		spans[i], rest = int64(n), rest[width:]
	}
	r.TTL, r.Stale, r.Keep, r.Payload = spans[0], spans[1], spans[2], ""
	return spans[3], rest, true
}

// Encode returns the entry made of h and records.
func Encode(h *Header, records ...Record) []byte {
	size := HeaderSize
	for i := range records {
		size += recordFixedSize + 3*binary.MaxVarintLen64 + len(records[i].Payload) + len(records[i].Dependencies)
	}
	b := append(make([]byte, 0, size), magic...)
	b = append(b, choose(h.Leased, leased, unset))
	b = binary.BigEndian.AppendUint64(b, h.Token)
	b = AppendTime(b, h.Until)
	b = append(b, choose(h.Waiters, waited, unset), h.Failures)
	b = AppendTime(b, h.ReplicaLagUntil)
	b = append(b, h.Generation)
	b = binary.BigEndian.AppendUint64(b, h.Stamp)
	for i := range records {
		b = records[i].appendTo(b)
	}
	return b
}

func (r *Record) appendTo(b []byte) []byte {
	b = append(b, choose(r.Null, flagNull, 0)|choose(r.Compressed, flagCompressed, 0), r.Generation)
	for _, word := range [...]uint64{r.Shape, r.Stamp, r.Token} {
		b = binary.BigEndian.AppendUint64(b, word)
	}
	b = AppendTime(b, r.LoadedAt)
	var room [binary.MaxVarintLen64]byte
	sizeOfDependencies := room[:0]
	if r.Dependencies != "" {
		sizeOfDependencies = binary.AppendUvarint(sizeOfDependencies, uint64(len(r.Dependencies)))
	}
	size := len(sizeOfDependencies) + len(r.Dependencies) + len(r.Payload)
	for _, span := range [...]int64{r.TTL, r.Stale, r.Keep, int64(size)} {
		b = binary.AppendUvarint(b, uint64(span))
	}
	return append(append(append(b, sizeOfDependencies...), r.Dependencies...), r.Payload...)
}

// CutSized splits text after a varint and that many bytes, and returns those bytes.
func CutSized(text string) (sized, rest string, ok bool) {
	size, width := binary.Uvarint([]byte(text[:min(len(text), binary.MaxVarintLen64)]))
	if width <= 0 || size > uint64(len(text)-width) {
		return "", "", false
	}
	return text[width:][:size], text[width:][size:], true
}

func choose(condition bool, yes, no byte) byte {
	if condition {
		return yes
	}
	return no
}

// AppendTime appends Unix milliseconds in TimeSize bytes.
func AppendTime(b []byte, ms int64) []byte {
	b = binary.BigEndian.AppendUint16(b, uint16(ms>>32))
	return binary.BigEndian.AppendUint32(b, uint32(ms&math.MaxUint32))
}

// Time reads what AppendTime wrote.
func Time(text string) int64 {
	return int64(text[0])<<40 | int64(text[1])<<32 | int64(binary.BigEndian.Uint32([]byte(text[2:TimeSize])))
}

// Uint64 reads a big-endian word from the start of text.
func Uint64(text string) uint64 { return binary.BigEndian.Uint64([]byte(text[:8])) }

// AppendWords appends big-endian words.
func AppendWords(b []byte, words []uint64) []byte {
	for _, word := range words {
		b = binary.BigEndian.AppendUint64(b, word)
	}
	return b
}

// Words reads the whole words in text.
func Words(text string) []uint64 {
	words := make([]uint64, len(text)/8)
	for i := range words {
		words[i] = Uint64(text[8*i:])
	}
	return words
}
