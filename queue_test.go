package corral_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral"
)

// busyInstance returns a Loader whose one slot is taken by a load of row 1000, until the gate opens.
func (w *world) busyInstance(options ...option) (*loader, *gate) {
	l := w.instance(append(options, corral.WithMaxLoads(1), corral.WithLoadTimeout(time.Hour), corral.WithMutex(time.Hour))...)
	g := w.db.hold(w.T, 1)
	start(ctx, l, 1000)
	g.await(w.T)
	return l, g
}

func (w *world) leased(id int) bool { return w.admin.GetRange(ctx, w.key(id), 3, 3).Val() == "L" }

func TestALoadThatNobodyWaitsForIsWithdrawn(t *testing.T) {
	for name, batched := range map[string]bool{"single": false, "batched": true} {
		t.Run(name, func(t *testing.T) {
			w := simpleWorld(t)
			if batched {
				w.base = append(w.base, corral.WithBatch(w.db.many))
			}
			l, g := w.busyInstance()
			request, cancel := context.WithCancel(ctx)
			var callers sync.WaitGroup
			for id := 1; id <= 50; id++ {
				callers.Go(func() { _, _ = l.Get(request, id) })
			}
			callers.Go(func() { _, _ = l.GetMany(request, []int{51, 52, 53}) })
			for id := 1; id <= 53; id++ {
				w.eventually("its mutex", func() bool { return w.leased(id) })
			}
			staying := start(ctx, l, 52)
			w.eventually("the caller that stays", func() bool { return l.Stats().SharedLoads == 1 })
			cancel()
			callers.Wait()
			for id := 1; id <= 50; id++ {
				w.eventually("its mutex given up", func() bool { return !w.leased(id) })
			}

			g.open()
			w.gives(staying, 1)
			equal(w, "loads", w.db.loadsOf(span(1, 53)...), 1)
			equal(w, "refusals", l.Stats().Refusals, 0)
			w.findsAll(l, span(1, 53))
		})
	}
}

func TestWhatIsNeverWithdrawn(t *testing.T) {
	for name, call := range map[string]func(context.Context, *loader){
		"a warm-up":                     func(ctx context.Context, l *loader) { _ = l.Warm(ctx, corral.KeysOf(1)) },
		"a reload behind a stale value": func(ctx context.Context, l *loader) { _, _ = l.Get(ctx, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			w := simpleWorld(t)
			w.base = append(w.base, corral.WithTTL(time.Millisecond), corral.WithStaleOnError(time.Hour, 0))
			w.sees(w.instance(), 1, 1)
			time.Sleep(2 * time.Millisecond)
			l, g := w.busyInstance()
			request, cancel := context.WithCancel(ctx)
			var caller sync.WaitGroup
			caller.Go(func() { call(request, l) })
			w.eventually("its mutex", func() bool { return w.leased(1) })
			cancel()
			caller.Wait()
			g.open()
			w.eventually("the load", func() bool { return w.db.loadsOf(1) == 2 })
		})
	}
}

func TestALoadThatHasStartedIsCached(t *testing.T) {
	w := simpleWorld(t)
	l, g := w.instance(), w.db.hold(t, 1)
	request, cancel := context.WithCancel(ctx)
	reply := start(request, l, 1)
	g.await(t)
	cancel()
	w.is(receive(t, reply).err, context.Canceled)
	g.open()
	w.settlesOn(corral.FromRedis, l, 1, 1)
	equal(w, "loads", w.db.loadsOf(1), 1)
}

// A waiter gives up on the mutex after two leases that end with nothing stored. Withdrawn ones must not count.
func TestAWithdrawnLeaseIsNoEmptyLease(t *testing.T) {
	w := simpleWorld(t)
	busy, _ := w.busyInstance()
	rdb, hook := w.connect(), &beforeCommand{spy: new(spy), name: "mget", arg: w.key(1), asks: make(chan chan struct{})}
	hook.armed.Store(true)
	rdb.AddHook(hook)
	waiter := w.instanceOn(rdb, corral.WithMaxWait(time.Hour))
	var reply <-chan reply
	for turn := range 4 {
		request, cancel := context.WithCancel(ctx)
		leaving := start(request, busy, 1)
		w.eventually("the mutex", func() bool { return w.leased(1) })
		if turn == 0 {
			reply = start(ctx, waiter, 1)
		}
		close(receive(t, hook.asks)) // the waiter looks only while a lease stands
		w.eventually("its mark", func() bool { return w.admin.GetRange(ctx, w.key(1), 18, 18).Val() == "W" })
		cancel()
		receive(t, leaving)
		w.eventually("the mutex given up", func() bool { return !w.leased(1) })
		w.ok(w.admin.Persist(ctx, w.key(1)).Err()) // however slow this test is
	}
	close(receive(t, hook.asks))
	w.gives(reply, 1)
	equal(w, "its load was cached", w.admin.StrLen(ctx, w.key(1)).Val() > 35, true)
}

func TestAShortDeadlineGetsNobodyElseRefused(t *testing.T) {
	w := simpleWorld(t)
	refusing, proceed := make(chan struct{}, 1), make(chan struct{})
	l := w.instance(corral.WithMaxLoads(1), corral.WithObserver(corral.Observer{Event: func(e corral.Event) {
		if e.Kind == corral.EventRefusal {
			refusing <- struct{}{}
			<-proceed
		}
	}}))
	const loadTime = 400 * time.Millisecond
	w.db.on(func(context.Context, []int) error { time.Sleep(loadTime); return nil })
	w.sees(l, 1, 1)
	g := w.db.hold(t, 1)
	start(ctx, l, 2)
	g.await(t)

	hasty := start(distantDeadline{ctx, loadTime / 2}, l, 3)
	receive(t, refusing)
	patient := start(ctx, l, 3)
	w.eventually("the second caller", func() bool { return l.Stats().SharedLoads == 1 })
	g.open()
	close(proceed)
	w.is(receive(t, hasty).err, corral.ErrOverloaded)
	w.gives(patient, 1)
}

// distantDeadline is always that far from its deadline, so a slow test does not reach it.
type distantDeadline struct {
	context.Context
	left time.Duration
}

func (c distantDeadline) Deadline() (time.Time, bool) { return time.Now().Add(c.left), true }

func TestTheCapGivesWayToAFullDatabase(t *testing.T) {
	for name, full := range map[string]error{
		"MySQL":      &mysql.MySQLError{Number: 1040, Message: "Too many connections"},
		"MySQL user": &mysql.MySQLError{Number: 1203, SQLState: [5]byte([]byte("42000"))},
		"PostgreSQL": stateError("53300"),
	} {
		t.Run(name, func(t *testing.T) {
			w := simpleWorld(t)
			l := w.instance(corral.WithMaxLoads(8))
			equal(w, "the limit", l.Stats().LoadLimit, 8)
			connections, admitted := make(chan struct{}, 3), make(chan struct{})
			w.db.on(func(context.Context, []int) error {
				select {
				case connections <- struct{}{}:
					<-admitted
					<-connections
					return nil
				default:
					return errors.Join(errors.New("query"), full)
				}
			})
			var replies []<-chan reply
			for id := 1; id <= 30; id++ {
				replies = append(replies, start(ctx, l, id))
			}
			w.eventually("a lower limit", func() bool { return l.Stats().LoadLimit <= 3 })
			close(admitted)
			for _, ch := range replies {
				w.gives(ch, 1)
			}
			equal(w, "times that the breaker opened", l.Stats().BreakerOpens, 0)

			w.db.failWith(full)
			_, err := l.Get(ctx, 100)
			w.is(err, corral.ErrOverloaded)
			w.is(err, full)
			w.atMost("attempts", w.db.loadsOf(100), 5)
		})
	}
}

// semaphore is the guard that users write.
type semaphore chan struct{}

func (s semaphore) Admit(ctx context.Context, load corral.LoadInfo) (func(error), error) {
	if load.Nested {
		return nil, nil
	}
	select {
	case s <- struct{}{}:
		return func(error) { <-s }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestAGuardCanTellANestedLoad(t *testing.T) {
	w := simpleWorld(t)
	guarded := corral.Settings(corral.WithGuard(make(semaphore, 1)), corral.WithLoadTimeout(time.Hour))
	inner := w.instance(guarded)
	inParent, queued := make(chan struct{}), make(chan struct{})
	outer := open(t, w.admin, "outer", func(ctx context.Context, _ int) (row, error) {
		close(inParent)
		<-queued
		_, fresh := inner.Get(ctx, 1)
		r, joined := inner.Get(ctx, 2) // its load is waiting for the semaphore that this one has
		return r, errors.Join(fresh, joined)
	}, guarded)
	parent := start(ctx, outer, 1)
	receive(t, inParent)
	other := start(ctx, inner, 2)
	w.eventually("the other load's mutex", func() bool { return w.leased(2) })
	close(queued)
	w.gives(parent, 1)
	w.gives(other, 1)
	equal(w, "loads", w.db.loadsOf(2), 1)
}

func TestAGuardStopsWaitingWhenTheCallersHaveLeft(t *testing.T) {
	w := simpleWorld(t)
	asked, ended := make(chan struct{}), make(chan error, 1)
	l := w.instance(corral.WithLoadTimeout(time.Hour), corral.WithGuard(guardFunc(func(ctx context.Context, _ corral.LoadInfo) (func(error), error) {
		close(asked)
		<-ctx.Done()
		return func(err error) { ended <- err }, nil // too late
	})))
	request, cancel := context.WithCancel(ctx)
	start(request, l, 1)
	receive(t, asked)
	cancel()
	w.is(receive(t, ended), corral.ErrOverloaded)
	equal(w, "loads", w.db.loadsOf(1), 0)
}
