package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/corral/corral"
)

// editedRegion has the one policy that changes. No other experiment reads it.
const editedRegion = 0

// forgotten is what became of a write that skipped Invalidate. The rates are in basis points.
type forgotten struct {
	written, readAtOnce, readLater int
	repairedAfter                  time.Duration
	log                            string
}

// auditForgottenWrite changes a cached row without Invalidate. It calls meanwhile while the audit waits
// to be sure, so the audit's two queries are counted with those of meanwhile.
func (s *stage) auditForgottenWrite(ctx context.Context, meanwhile func() error) (forgotten, error) {
	var log strings.Builder
	repaired := make(chan time.Time, 1)
	design := withCorral(
		corral.WithTTL(time.Hour),
		corral.WithAudit(1),
		corral.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))),
		corral.WithObserver(corral.Observer{Event: func(e corral.Event) {
			if e.Kind == corral.EventAuditMismatch && len(repaired) == 0 {
				repaired <- time.Now()
			}
		}}),
	)
	result, err := measure(ctx, s, design, func(f *fleet, ctx context.Context) (w forgotten, err error) {
		w.written, err = f.writeWithoutInvalidate(ctx)
		if err != nil {
			return w, err
		}
		committed := time.Now()
		w.readAtOnce, err = f.readRate(ctx)
		if err != nil {
			return w, err
		}
		if err := meanwhile(); err != nil {
			return w, err
		}
		w.readLater, err = f.awaitRate(ctx, w.written)
		if len(repaired) > 0 {
			w.repairedAfter = (<-repaired).Sub(committed)
		}
		return w, err
	})
	_, result.log, _ = strings.Cut(log.String(), " ") // without the time
	return result, err
}

// writeWithoutInvalidate caches the rate, and then raises it in the database alone.
func (f *fleet) writeWithoutInvalidate(ctx context.Context) (written int, err error) {
	rate, err := f.readRate(ctx)
	if err != nil {
		return 0, err
	}
	return rate + 100, f.db.setRate(ctx, rate+100)
}

func (f *fleet) readRate(ctx context.Context) (int, error) {
	policy, err := f.caches[1].Get(ctx, editedRegion)
	return policy.BasisPoints, err
}

func (f *fleet) awaitRate(ctx context.Context, want int) (rate int, err error) {
	err = await(ctx, fmt.Sprintf("a read of the rate %d", want), func() (bool, error) {
		rate, err = f.readRate(ctx)
		return rate == want, err
	})
	return rate, err
}

// await polls done until it reports true or fails.
func await(ctx context.Context, what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := sleep(ctx, time.Millisecond); err != nil {
			return err
		}
	}
	return fmt.Errorf("waited 30 s for %s", what)
}
