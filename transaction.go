package corral

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/instance"
	"github.com/corral/corral/internal/purge"
)

// uncertainHold is how long a commit may take to land after its error.
const uncertainHold = 5 * time.Second

// Transaction calls fn, which runs a database transaction with any library, commit included.
//
// With fn's context, reads are as under [Bypass], and invalidations on any Loader are collected. They are
// delivered together when the outermost Transaction ends, however it ends, and even if ctx is cancelled.
// After that the context is an ordinary one again.
//
// A commit can land after it has returned an error. So if fn fails or panics, nothing that is loaded for
// the invalidated keys in the next 5 s stays cached beyond that time. Transaction returns fn's error
// joined with that of the delivery. So ErrPending does not say here that fn has succeeded.
func Transaction(ctx context.Context, fn func(ctx context.Context) error) (err error) {
	setting := settingOf(ctx)
	if !setting.transaction.isOpen() {
		setting.transaction = &transaction{writes: map[destination]map[string]struct{}{}}
		ctx = setting.on(ctx)
		defer func() { err = alongside(err, setting.transaction.deliver(context.WithoutCancel(ctx))) }()
	}
	// A call that fails, panics or is still running at the end leaves this count up.
	setting.transaction.unsettled.Add(1)
	err = fn(ctx)
	if err == nil {
		setting.transaction.unsettled.Add(-1)
	}
	return err
}

// transaction collects the invalidations of a Transaction, and of those within it.
type transaction struct {
	unsettled atomic.Int64
	ended     atomic.Bool // set under mu

	mu     sync.Mutex
	writes map[destination]map[string]struct{}
}

type destination struct {
	instance *instance.Instance
	kind     fleet.Kind
}

func (t *transaction) isOpen() bool { return t != nil && !t.ended.Load() }

// invalidate delivers texts now, or at the end of ctx's transaction.
func invalidate(ctx context.Context, in *instance.Instance, kind fleet.Kind, texts []string) error {
	if t := settingOf(ctx).transaction; t != nil && !in.Closed() {
		if collected := t.collect(destination{in, kind}, texts); collected {
			return nil
		}
	}
	return in.Invalidate(ctx, kind, texts, 0)
}

// collect reports false if the transaction has ended.
func (t *transaction) collect(to destination, texts []string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended.Load() {
		return false
	}
	everything := destination{to.instance, fleet.All}
	if t.writes[everything] != nil {
		return true
	}
	if t.writes[to] == nil {
		t.writes[to] = map[string]struct{}{}
	}
	for _, text := range texts {
		t.writes[to][text] = struct{}{}
	}
	if len(t.writes[to]) > purge.MaxPending {
		delete(t.writes, to)
		t.writes[everything] = map[string]struct{}{"": {}}
	}
	return true
}

// deliver sends to all destinations at once, so that they share their round trips.
func (t *transaction) deliver(ctx context.Context) (err error) {
	t.mu.Lock()
	t.ended.Store(true)
	writes := t.writes
	t.writes = nil
	t.mu.Unlock()

	var hold time.Duration
	if t.unsettled.Load() > 0 {
		hold = uncertainHold
	}
	results, left := make(chan error, len(writes)), len(writes)
	for to, texts := range writes {
		send := func() { results <- to.instance.Invalidate(ctx, to.kind, slices.Collect(maps.Keys(texts)), hold) }
		left--
		if left > 0 {
			go send()
		} else {
			send()
		}
	}
	for range len(writes) {
		err = errors.Join(err, <-results)
	}
	return err
}
