package fingerprint

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/hex"
	"io"
	"regexp"
	"strconv"
	"time"
)

// This file recognizes output that is steady from one call to the next, and yet differs between processes: gob numbers
// types in the order in which a process meets them, and a timestamp changes only once a second.

// gobSpy notices being encoded by gob, whatever is then done to the bytes.
type gobSpy struct{ called *bool }

func (s gobSpy) GobEncode() ([]byte, error) {
	*s.called = true
	return nil, nil
}

// asksForGob works only for a codec that takes any type.
func asksForGob(marshal Marshal) (called bool) {
	marshal.try(&gobSpy{&called})
	return called
}

// gobDefinition matches, in hexadecimal, how gob defines a type: its negated number, which kind of type it is, an
// optional name, and its number again.
const gobDefinition = `^(..)*?(7f|ff..|fe....)0[1-7]01(01(..)+?01|02)(ff..|fe....)00`

// isGob reports whether data, or what it unzips to, defines a gob type near its start.
func isGob(data []byte) bool {
	const start = 512
	if unzipped, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		data, _ = io.ReadAll(io.LimitReader(unzipped, start))
	}
	data = data[:min(len(data), start)]
	return regexp.MustCompile(gobDefinition).Match(hex.AppendEncode(nil, data))
}

// holdsThePresent reports whether data has the time of the last few seconds in a usual form.
func holdsThePresent(data []byte) bool {
	for age := range 3 {
		now := time.Now().Add(-time.Duration(age) * time.Second)
		for _, form := range [][]byte{
			strconv.AppendInt(nil, now.Unix(), 10),
			now.AppendFormat(nil, time.DateOnly),
			now.UTC().AppendFormat(nil, time.DateOnly),
			binary.BigEndian.AppendUint32(nil, uint32(now.Unix())),
			binary.LittleEndian.AppendUint32(nil, uint32(now.Unix())),
			binary.AppendUvarint(nil, uint64(now.Unix())),
		} {
			if bytes.Contains(data, form) {
				return true
			}
		}
	}
	return false
}
