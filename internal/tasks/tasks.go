// Package tasks runs goroutines that a Close must wait for, and contains panics in users' code.
package tasks

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// Group counts running work. Unlike a sync.WaitGroup it may gain work during Wait, and Wait gives up.
type Group struct{ running atomic.Int64 }

// Go runs fn in a goroutine that counts as work.
func (g *Group) Go(fn func()) {
	g.Enter()
	go func() {
		defer g.Leave()
		fn()
	}()
}

// Enter counts the calling goroutine as work until it calls Leave.
func (g *Group) Enter() { g.running.Add(1) }

// Leave ends what Enter began.
func (g *Group) Leave() { g.running.Add(-1) }

// Wait returns when no work is left, or after limit.
func (g *Group) Wait(limit time.Duration) {
	for end := time.Now().Add(limit); g.running.Load() > 0 && time.Now().Before(end); {
		time.Sleep(200 * time.Microsecond)
	}
}

// Sleep waits for d, or for a signal on wake, which may be nil. It reports false if ctx ended.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Await waits for ch, and reports false if ctx ends first.
func Await(ctx context.Context, ch <-chan struct{}) bool {
	ended := ctx.Done()
	if ended == nil {
		<-ch // much cheaper than a select
		return true
	}
	select {
	case <-ch:
		return true
	case <-ended:
		return false
	}
}

// Signal leaves a token in a channel of capacity one, unless one is there already.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// PanicError is a panic or runtime.Goexit in user code. It does not unwrap to the value, so that
// panic(sql.ErrNoRows) is never taken for a missing row.
type PanicError struct{ text string }

func (e *PanicError) Error() string { return e.text }

// Crash describes the result of recover, nil for a Goexit, with the current stack.
func Crash(recovered any) error {
	if recovered == nil {
		recovered = "runtime.Goexit was called"
	}
	return &PanicError{fmt.Sprintf("panic: %v\n\n%s", recovered, debug.Stack())}
}

// Protect calls fn and turns a panic into an error.
func Protect(fn func() error) (err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = Crash(recovered)
		}
	}()
	return fn()
}

// Finally calls fn and then done with its error, even if fn panics or calls runtime.Goexit.
func Finally(fn func() error, done func(error)) {
	var err error
	returned := false
	defer func() {
		if !returned {
			err = Crash(recover())
		}
		done(err)
	}()
	err = fn()
	returned = true
}
