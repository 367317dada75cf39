package recovery

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

// lapseMargin is for clocks that tick at different rates.
const lapseMargin = lapse / 20

var errNoBeat = errors.New("no heartbeat has reached Redis")

// Protect returns nil once a write that the server has confirmed cannot be lost unnoticed, even if this
// process dies: the client is listed there, and another knows it or there is none. That is nearly always
// so already. Otherwise Protect calls hurry, which should make the others call BeatNow.
func (t *Tracker) Protect(ctx context.Context, server string, hurry func()) error {
	start := mono.Now()
	t.mu.Lock()
	w := t.byServer[server]
	protected := w == nil || w.protects(start) // a node without a record has no data to lose yet
	t.mu.Unlock()
	if protected {
		return nil
	}

	limit := time.NewTimer(2*lapse + t.link.Timeout())
	defer limit.Stop()
	err := errNoBeat
	for pause := time.Duration(0); tasks.Sleep(ctx, pause, nil); pause = min(2*pause+time.Millisecond, quickBeat) {
		t.mu.Lock()
		ended := w.beatEnded
		t.mu.Unlock()
		tasks.Signal(w.wake)
		select {
		case <-ended:
		case <-ctx.Done():
			return ctx.Err()
		case <-limit.C:
			return err // nil if beats get through: waiting longer for a witness would only stall the writer
		}
		s := w.snapshot()
		err = s.beatErr
		if err != nil || s.protects(start) {
			return err
		}
		hurry()
	}
	return ctx.Err()
}

// protects reports whether the client's line stood at that time, or was renewed after it, with a witness.
func (s *state) protects(at time.Duration) bool {
	return s.witnessed && at < s.lastBeat+lapse-lapseMargin
}

// BeatNow makes the client look at its records at once.
func (t *Tracker) BeatNow() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.watches {
		tasks.Signal(w.wake)
	}
}
