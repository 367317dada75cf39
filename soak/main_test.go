package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

// patience is how long a test waits for something that must happen. It is no speed target.
const patience = time.Minute

var (
	ctx     = context.Background()
	soaking = os.Getenv("CORRAL_SOAK") == "1"
	seed    = sized(1, uint64(rand.Uint32()))
)

func TestMain(m *testing.M) {
	logging.Disable()
	if os.Getenv(childVariable) != "" {
		serveParent()
		return
	}
	if text := os.Getenv("CORRAL_SEED"); text != "" {
		var err error
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			fmt.Fprintln(os.Stderr, "CORRAL_SEED:", err)
			os.Exit(2)
		}
	}
	fmt.Printf("CORRAL_SEED=%d\n", seed)
	m.Run()
}

// sized chooses between the figures for a short run and for a soak.
func sized[T any](short, long T) T {
	if soaking {
		return long
	}
	return short
}

// shareMachine lets short runs overlap. A soak measures time, so its tests take turns.
func shareMachine(t *testing.T) {
	if !soaking {
		t.Parallel()
	}
}

// instant is a time on the wall clock, which all processes share, in Unix nanoseconds.
type instant int64

func now() instant { return instant(time.Now().UnixNano()) }

func (i instant) add(d time.Duration) instant { return i + instant(d) }

func (i instant) since(earlier instant) time.Duration { return time.Duration(i - earlier) }

func (i instant) String() string { return time.Unix(0, int64(i)).Format("15:04:05.000000") }

// upTo returns a random duration below limit.
func upTo(rng *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(limit)))
}

// pause sleeps, and reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually polls check until it returns nil.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	for end := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(end) {
			t.Fatalf("after %v: %v", patience, err)
		}
	}
}
