package soak

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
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
	noted                   // something happened that may explain a breach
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
	Row        row    // a Version of zero is an absence
	Text       string // of an error or a note

	// Info is zero for GetMany, which gives none.
	Info corral.Info
}

func (e event) String() string {
	call := fmt.Sprintf("%v to %v instance %d", e.Begin, e.End, e.Instance)
	switch e.Kind {
	case noted:
		return fmt.Sprintf("%v %s", e.Begin, e.Text)
	case wrote:
		return fmt.Sprintf("%s wrote version %d of key %d (a row: %t)", call, e.Row.Version, e.Key, exists(e.Key, e.Row.Version))
	case invalidated:
		return fmt.Sprintf("%s delivered %v", call, e.Scope)
	case postponed:
		return fmt.Sprintf("%s got ErrPending from %v", call, e.Scope)
	case failed, refused:
		return fmt.Sprintf("%s read key %d: %s", call, e.Key, e.Text)
	}
	answer, source := "no row", "GetMany"
	if e.Row.Version > 0 {
		answer = fmt.Sprintf("version %d, loaded at %v by instance %d", e.Row.Version, e.Row.LoadedAt, e.Row.LoadedBy)
	}
	if e.Info.Source != 0 {
		source = fmt.Sprintf("%+v", e.Info)
	}
	return fmt.Sprintf("%s read key %d: %s, from %s", call, e.Key, answer, source)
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

// Write adds a note at once, so that a process can log to its journal until it is killed.
func (j *journal) Write(text []byte) (int, error) {
	at := now()
	j.add(event{Kind: noted, Begin: at, End: at, Text: strings.TrimSpace(string(text))})
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(text), j.buffer.Flush()
}

func (j *journal) close() error { return errors.Join(j.buffer.Flush(), j.file.Close()) }

// logTo returns a logger whose lines become notes, which have their own times.
func logTo(j *journal) *slog.Logger {
	shorten := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == slog.LevelKey {
			return slog.Attr{}
		}
		return a
	}
	return slog.New(slog.NewTextHandler(j, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: shorten}))
}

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
				must(t, err)
				if !yield(e) {
					return
				}
			}
		}
	}
}
