package soak

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/corral/corral"
)

type kind uint8

const (
	answered    kind = iota // a read gave a row or an absence
	failed                  // a read gave an error
	refused                 // a read gave ErrOverloaded
	wrote                   // a write was committed
	invalidated             // an invalidation returned nil, or was seen to have been replayed
	postponed               // an invalidation returned ErrPending
)

// scope is what an invalidation covers: a key, a tag, or, with neither, everything.
type scope struct {
	HasKey bool
	Key    int
	Tag    string
}

func keyScope(key int) scope { return scope{HasKey: true, Key: key} }

func (s scope) String() string {
	switch {
	case s.HasKey:
		return fmt.Sprintf("Invalidate(%d)", s.Key)
	case s.Tag != "":
		return fmt.Sprintf("InvalidateTags(%s)", s.Tag)
	default:
		return "Clear"
	}
}

// event is what one call did to one key or scope. It took effect between Begin and End.
type event struct {
	Kind       kind
	Instance   int
	Begin, End instant
	Scope      scope
	Key        int
	Row        row // a Version of zero is an absence
	Err        string

	// Info is zero for GetMany, which gives none.
	Info corral.Info
	// RedisFailed is set if the instance reported that it could not reach Redis during the read.
	RedisFailed bool
}

func (e event) String() string {
	answer := fmt.Sprintf("version %d, loaded at %v by instance %d,", e.Row.Version, e.Row.LoadedAt, e.Row.LoadedBy)
	switch {
	case e.Err != "":
		answer = e.Err
	case e.Row.Version == 0:
		answer = "no row"
	}
	return fmt.Sprintf("instance %d read key %d from %v to %v and got %s %+v", e.Instance, e.Key, e.Begin, e.End, answer, e.Info)
}

// journal keeps an instance's events in a file, where they outlive it and do not grow its heap.
type journal struct {
	mu      sync.Mutex
	file    *os.File
	buffer  *bufio.Writer
	encoder *gob.Encoder
}

func newJournal(dir string) (*journal, error) {
	file, err := os.CreateTemp(dir, "journal")
	if err != nil {
		return nil, err
	}
	buffer := bufio.NewWriter(file)
	return &journal{file: file, buffer: buffer, encoder: gob.NewEncoder(buffer)}, nil
}

func (j *journal) add(e event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	_ = j.encoder.Encode(&e) // the buffer keeps a write error for close
}

func (j *journal) close() error { return errors.Join(j.buffer.Flush(), j.file.Close()) }

// readJournals lists the events of every journal in dir. That of a killed process ends in mid-event.
func readJournals(t *testing.T, dir string) iter.Seq[event] {
	return func(yield func(event) bool) {
		files, err := os.ReadDir(dir)
		must(t, err)
		for _, entry := range files {
			file, err := os.Open(filepath.Join(dir, entry.Name()))
			must(t, err)
			defer file.Close()
			for decoder := gob.NewDecoder(file); ; {
				var e event
				err := decoder.Decode(&e)
				if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
					break
				}
				if must(t, err); !yield(e) {
					return
				}
			}
		}
	}
}
