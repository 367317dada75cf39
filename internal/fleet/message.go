package fleet

import (
	"encoding/binary"

	"github.com/corral/corral/internal/entry"
)

// Kind says what a message is about.
type Kind byte

// The kinds of message. Their values are part of the stored format.
const (
	// Keys were invalidated.
	Keys Kind = 'k'
	// Tags were invalidated.
	Tags Kind = 't'
	// All was invalidated, or anything may have been.
	All Kind = 'a'
	// Found keys exist, whatever the Bloom filter says.
	Found Kind = 'f'
	// Reloaded keys exist, and have a newer entry in Redis.
	Reloaded Kind = 'r'
	// Filter says that the Bloom filter in Redis has been replaced or withdrawn.
	Filter Kind = 'b'
	// Wake says that the leases on these keys have ended; with no keys, that any may have.
	Wake Kind = 'w'

	ack Kind = '+'
)

const (
	messageVersion = 1
	messageHeader  = 18
)

// Message is what the fleet's instances tell each other. It holds hashes, never keys or values.
type Message struct {
	Kind   Kind
	Hashes []uint64

	sender uint64 // the subscriber that takes the acknowledgement
	seq    uint64 // zero if none is wanted
}

// Pub/sub ignores database numbers, so the top of a sequence number holds the sender's, plus one. Zero
// there, as from an earlier version, stands for any.
const databaseShift = 48

func sequenceNumber(database int, count uint64) uint64 { return databaseBits(database) | count }

func databaseBits(database int) uint64 { return uint64(database+1) << databaseShift }

func (m *Message) forOtherDatabase(own int) bool {
	bits := m.seq >> databaseShift << databaseShift
	return bits != 0 && bits != databaseBits(own)
}

func (m *Message) encode() []byte {
	b := append(make([]byte, 0, messageHeader+8*len(m.Hashes)), messageVersion, byte(m.Kind))
	b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, m.sender), m.seq)
	return entry.AppendWords(b, m.Hashes)
}

func decode(text string) (Message, bool) {
	if len(text) < messageHeader || text[0] != messageVersion || (len(text)-messageHeader)%8 != 0 {
		return Message{}, false
	}
	m := Message{
		Kind: Kind(text[1]), sender: entry.Uint64(text[2:]), seq: entry.Uint64(text[10:]),
		Hashes: entry.Words(text[messageHeader:]),
	}
	switch m.Kind {
	case Keys, Tags, All, Found, Reloaded, Filter, Wake, ack:
		return m, true
	}
	return Message{}, false
}
