package fingerprint_test

import (
	"bytes"
	"compress/gzip"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"encoding/gob"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/value/fingerprint"
)

type account struct {
	UserID, Level int
	Name          string
	At            time.Time
	Big           *big.Int
	Tags          []string
	Parent        *account
	lock          sync.Mutex
	cents         int
}

func gobOf(v any) ([]byte, error) {
	var b bytes.Buffer
	err := gob.NewEncoder(&b).Encode(v)
	return b.Bytes(), err
}

// then passes a codec's output through a function.
func then(m fingerprint.Marshal, change func([]byte) []byte) fingerprint.Marshal {
	return func(v any) ([]byte, error) {
		data, err := m(v)
		return change(data), err
	}
}

// typed panics for any other type, as a function of an *account does behind WithCodec.
func typed(m fingerprint.Marshal) fingerprint.Marshal {
	return func(v any) ([]byte, error) { return m(v.(*account)) }
}

// picky rejects all but one value of a field.
func picky(m fingerprint.Marshal) fingerprint.Marshal {
	return func(v any) ([]byte, error) {
		if v.(*account).Level != 0 {
			return nil, errors.New("no such level")
		}
		return m(v)
	}
}

func encrypt(data []byte) []byte {
	block, _ := aes.NewCipher(make([]byte, 16))
	gcm, _ := cipher.NewGCMWithRandomNonce(block)
	return gcm.Seal(nil, nil, data, nil)
}

func zip(data []byte) []byte {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, gzip.HuffmanOnly)
	_, _ = w.Write(data)
	_ = w.Close()
	return b.Bytes()
}

func replace(from, to string) func([]byte) []byte {
	return func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(from), []byte(to)) }
}

func inMapOrder(format string) fingerprint.Marshal {
	return func(v any) (data []byte, _ error) {
		for name, n := range map[string]int{"id": v.(*account).UserID, "level": v.(*account).Level} {
			data = fmt.Appendf(data, format, name, n)
		}
		return data, nil
	}
}

func inUnits(unit int) fingerprint.Marshal {
	return func(v any) ([]byte, error) {
		a := v.(*account)
		a.lock.Lock()
		defer a.lock.Unlock()
		return json.Marshal(a.cents / unit)
	}
}

// Those of one group may share a fingerprint.
var codecs = map[string]fingerprint.Marshal{
	"JSON":            json.Marshal,
	"snake case":      then(json.Marshal, replace("UserID", "user_id")),
	"anagram":         then(json.Marshal, replace("UserID", "IDUser")),
	"XML":             xml.Marshal,
	"zipped JSON":     then(json.Marshal, zip),
	"zipped XML":      then(xml.Marshal, zip),
	"encrypted JSON":  then(json.Marshal, encrypt),
	"encrypted XML":   then(xml.Marshal, encrypt),
	"map order":       inMapOrder("%s=%d;"),
	"other map order": inMapOrder("%s:%d;"),
	"picky":           picky(json.Marshal),
	"other picky":     picky(then(json.Marshal, replace("Sample", "sample"))),
	"cents":           inUnits(1),
	"dimes":           inUnits(10),
	"timestamp":       then(json.Marshal, func(b []byte) []byte { return fmt.Appendf(b, "%010d", time.Now().Unix()) }),
	"gob/plain":       gobOf,
	"gob/typed":       typed(gobOf),
	"gob/prefixed":    typed(then(gobOf, func(b []byte) []byte { return append([]byte("v1:"), b...) })),
	"gob/zipped":      typed(then(gobOf, zip)),
	"gob/base64":      then(gobOf, func(b []byte) []byte { return base64.StdEncoding.AppendEncode(nil, b) }),
	"broken/panics":   func(any) ([]byte, error) { panic("no") },
	"broken/fails":    func(any) ([]byte, error) { return nil, errors.New("no") },
	"broken/exits":    func(any) ([]byte, error) { runtime.Goexit(); return nil, nil },
}

func TestDifferentCodecsDiffer(t *testing.T) {
	groups := map[uint64]string{}
	for name, marshal := range codecs {
		group, _, _ := strings.Cut(name, "/")
		hash := fingerprint.Of(reflect.TypeFor[account](), marshal)
		if other, taken := groups[hash]; taken && other != group {
			t.Errorf("%s and %s have one fingerprint", name, other)
		}
		groups[hash] = group
	}
}

func listing() (lines string) {
	for _, name := range slices.Sorted(maps.Keys(codecs)) {
		lines += fmt.Sprintf("%s %x\n", name, fingerprint.Of(reflect.TypeFor[account](), codecs[name]))
	}
	for _, t := range []reflect.Type{reflect.TypeFor[[]account](), reflect.TypeFor[map[string][]int](), reflect.TypeFor[time.Time]()} {
		lines += fmt.Sprintf("%v %x\n", t, fingerprint.Of(t, func(v any) ([]byte, error) {
			return gobOf(reflect.ValueOf(v).Convert(reflect.PointerTo(t)).Interface())
		}))
	}
	return lines
}

// The other process has used gob for many types before, and lives in the year 2000.
func TestProcessesAgree(t *testing.T) {
	const variable = "FINGERPRINT_CHILD"
	if os.Getenv(variable) != "" {
		for length := range 300 {
			_, _ = gobOf(reflect.New(reflect.ArrayOf(length, reflect.TypeFor[int]())).Interface())
		}
		synctest.Test(t, func(*testing.T) { fmt.Print(listing()) })
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^TestProcessesAgree$")
	child.Env = append(os.Environ(), variable+"=1")
	theirs, err := child.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, theirs)
	}
	for line := range strings.Lines(listing()) {
		if !strings.Contains(string(theirs), line) {
			t.Errorf("the other process does not have %s", line)
		}
	}
}

// This one is in users' Redis servers.
func TestStoredFingerprint(t *testing.T) {
	if got, want := fingerprint.Of(reflect.TypeFor[account](), json.Marshal), uint64(0x371876e8ca4be2ed); got != want {
		t.Errorf("got %#x, want %#x", got, want)
	}
}

func TestACodecThatHangsIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release, start := make(chan struct{}), time.Now()
		defer close(release)
		fingerprint.Of(reflect.TypeFor[int](), func(any) ([]byte, error) { <-release; return nil, nil })
		if waited := time.Since(start); waited > 5*time.Second {
			t.Errorf("waited %v", waited)
		}
	})
}
