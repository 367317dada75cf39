package corralbinlog

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"

	"github.com/corral/corral/internal/tasks"
)

const (
	// sizeOffset is where an event's header has its size.
	sizeOffset = 9
	// maxPackedEvent bounds one event inside a compressed transaction.
	maxPackedEvent = 32 << 20
)

// unpack interprets a transaction that MySQL has compressed into one event. It inflates one event at a
// time, since the whole may be of any size.
func (r *reader) unpack(ctx context.Context, data []byte) (ends bool, err error) {
	trailer := 0
	if r.checksummed {
		trailer = replication.BinlogChecksumLength
	}
	events, err := openPayload(data[replication.EventHeaderSize : len(data)-trailer])
	if err != nil {
		r.current.clear(undecodable, r.schema.rules...)
		return true, nil
	}
	defer events.Close()
	for {
		event, err := nextPacked(events, trailer)
		if err != nil {
			if !errors.Is(err, io.EOF) {
				r.current.clear(undecodable, r.schema.rules...)
			}
			return true, nil
		}
		if _, err := r.interpret(ctx, event); err != nil {
			return false, err
		}
	}
}

// openPayload skips the fields before the compressed events. Each has a type, a length and a value.
func openPayload(body []byte) (events *zstd.Decoder, err error) {
	err = tasks.Protect(func() (err error) { // fields that are cut short panic
		for body[0] != replication.OTW_PAYLOAD_HEADER_END_MARK {
			_, _, typeBytes := mysql.LengthEncodedInt(body)
			length, _, lengthBytes := mysql.LengthEncodedInt(body[typeBytes:])
			body = body[uint64(typeBytes+lengthBytes)+length:]
		}
		events, err = zstd.NewReader(bytes.NewReader(body[1:]), zstd.WithDecoderConcurrency(1))
		return err
	})
	return events, err
}

// nextPacked returns an event with room for the checksum that the parser expects, and packed events lack.
func nextPacked(events io.Reader, trailer int) ([]byte, error) {
	var header [replication.EventHeaderSize]byte
	if _, err := io.ReadFull(events, header[:]); err != nil {
		return nil, err
	}
	size := int(binary.LittleEndian.Uint32(header[sizeOffset:]))
	if size < len(header) || size > maxPackedEvent {
		return nil, errors.New("an event has an impossible size")
	}
	event := make([]byte, size+trailer)
	copy(event, header[:])
	binary.LittleEndian.PutUint32(event[sizeOffset:], uint32(len(event)))
	if _, err := io.ReadFull(events, event[len(header):size]); err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	return event, nil
}
