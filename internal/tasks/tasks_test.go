package tasks_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/tasks"
)

var errOwn = errors.New("the function's own error")

// wantDuration checks how long f takes on the clock of a synctest bubble.
func wantDuration(t *testing.T, want time.Duration, f func()) {
	t.Helper()
	start := time.Now()
	f()
	if took := time.Since(start); took < want || took > want+time.Millisecond {
		t.Errorf("took %v, want %v", took, want)
	}
}

func TestWaitIncludesWorkAddedMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group tasks.Group
		wantDuration(t, 0, func() { group.Wait(time.Second) })
		group.Go(func() {
			time.Sleep(10 * time.Millisecond)
			group.Go(func() {
				time.Sleep(10 * time.Millisecond)
				runtime.Goexit()
			})
		})
		wantDuration(t, 20*time.Millisecond, func() { group.Wait(time.Second) })
	})
}

func TestWaitGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group tasks.Group
		group.Enter()
		wantDuration(t, time.Second, func() { group.Wait(time.Second) })
		group.Leave()
		wantDuration(t, 0, func() { group.Wait(time.Second) })
	})
}

func TestSleepEndsByTimeSignalOrContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		defer cancel()
		wake := make(chan struct{}, 1)
		sleeps := func(d time.Duration, alive bool) {
			t.Helper()
			wantDuration(t, d, func() {
				if got := tasks.Sleep(ctx, time.Minute, wake); got != alive {
					t.Errorf("Sleep returned %v", got)
				}
			})
		}
		tasks.Signal(wake)
		tasks.Signal(wake) // neither blocks nor counts
		sleeps(0, true)
		sleeps(time.Minute, true)
		sleeps(30*time.Second, false)
		tasks.Signal(wake)
		sleeps(0, false)
	})
}

func panics() error { panic(errOwn) }

func wantCrash(t *testing.T, err error, parts ...string) {
	t.Helper()
	if _, ok := errors.AsType[*tasks.PanicError](err); !ok || errors.Is(err, errOwn) {
		t.Fatalf("got %v, want a PanicError that does not match the panic's value", err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("the error lacks %q: %v", part, err)
		}
	}
}

// finally runs Finally on a goroutine that may exit, and returns what done was given.
func finally(t *testing.T, fn func() error) error {
	results, ended := make(chan error, 2), make(chan struct{})
	go func() {
		defer close(ended)
		tasks.Finally(fn, func(err error) { results <- err })
	}()
	<-ended
	if len(results) != 1 {
		t.Fatalf("done was called %d times", len(results))
	}
	return <-results
}

func TestPanicsBecomeErrorsWithTheirStack(t *testing.T) {
	for _, call := range []func(func() error) error{tasks.Protect, func(fn func() error) error { return finally(t, fn) }} {
		for _, want := range []error{nil, errOwn} {
			if got := call(func() error { return want }); !errors.Is(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		wantCrash(t, call(panics), errOwn.Error(), "tasks_test.panics")
		wantCrash(t, call(func() error { panic(nil) }), "nil")
	}
}

func TestFinallyReportsGoexit(t *testing.T) {
	wantCrash(t, finally(t, func() error { runtime.Goexit(); return nil }), "Goexit was called")
}

// Reads call Protect for a key function, a codec or a marshaler.
func TestProtectDoesNotAllocate(t *testing.T) {
	allocations := testing.AllocsPerRun(100, func() {
		calls := 0
		_ = tasks.Protect(func() error { calls++; return nil })
	})
	if allocations > 0 {
		t.Errorf("got %v allocations", allocations)
	}
}
