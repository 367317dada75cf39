// Package fingerprint tells codecs apart by what they make of sample values.
package fingerprint

import (
	"bytes"
	"fmt"
	"reflect"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/internal/tasks"
)

const (
	// repeats is how often each sample is encoded. A map of two entries keeps its order seven times in eight, so with
	// four samples that goes unseen in one process of ten million.
	repeats = 32
	// largeOutput is the size from which a sample is encoded only twice.
	largeOutput = 64 << 10
	// patience bounds the wait for a codec that a made-up value sends into a loop.
	patience = 5 * time.Second
	// unknown is the fingerprint of a codec that never returns. It is not zero, which would leave a shape as it is.
	unknown = 1
)

// Marshal encodes the value that it is given a pointer to.
type Marshal func(pointer any) ([]byte, error)

// Of returns a hash of how marshal encodes values of type t. It leaves out what differs between calls or is
// known to differ between processes, since processes with one codec must agree on it.
func Of(t reflect.Type, marshal Marshal) uint64 {
	result := make(chan uint64, 1)
	go func() {
		hash := uint64(unknown)
		defer func() { result <- hash }() // also if the codec ends the goroutine
		hash = compute(t, marshal)
	}()
	select {
	case hash := <-result:
		return hash
	case <-time.After(patience):
		return unknown
	}
}

// detail is how much of an encoding counts. Each level is what remains steady when the one before it does not.
type detail int

const (
	allBytes   detail = iota
	byteCounts        // the order varies, as that of a map does
	lengthOnly        // the bytes vary, as under encryption
	nothing
)

func (d detail) of(data []byte) string {
	switch d {
	case allBytes:
		return string(data)
	case byteCounts:
		var counts [256]int
		for _, b := range data {
			counts[b]++
		}
		return fmt.Sprint(counts)
	case lengthOnly:
		return fmt.Sprint(len(data))
	default:
		return ""
	}
}

func compute(t reflect.Type, marshal Marshal) uint64 {
	if asksForGob(marshal) {
		return xxhash.Sum64String("gob")
	}
	var level detail
	var outputs [][]byte
	for number := range sampleCount {
		pointer := sample(t, number, marshal)
		first, ok := marshal.try(pointer)
		if ok && isGob(first) {
			return xxhash.Sum64String("gob")
		}
		if ok {
			level = steadyDetail(level, first, pointer, marshal)
		}
		outputs = append(outputs, first)
	}
	all := fmt.Append(nil, level)
	for _, output := range outputs {
		all = fmt.Appendf(all, ",%q", level.of(output))
	}
	return xxhash.Sum64(all)
}

// steadyDetail lowers level until it hides the differences between first and further encodings of the same sample.
func steadyDetail(level detail, first []byte, pointer any, marshal Marshal) detail {
	if holdsThePresent(first) {
		level = max(level, lengthOnly)
	}
	count := repeats
	if len(first) >= largeOutput {
		count = 2
	}
	for i := 1; i < count && level < nothing; i++ {
		again, _ := marshal.try(pointer)
		for !bytes.Equal(first, again) && level.of(first) != level.of(again) {
			level++
		}
	}
	return level
}

// try returns a copy of the encoding, since a codec may reuse its buffer, or false if it failed or panicked.
func (m Marshal) try(pointer any) (data []byte, ok bool) {
	err := tasks.Protect(func() (err error) {
		data, err = m(pointer)
		return err
	})
	if err != nil {
		return nil, false
	}
	return bytes.Clone(data), true
}
