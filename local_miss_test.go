package corral_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

func TestLocalMissFollowsAFlightUntilAWrite(t *testing.T) {
	w := simpleWorld(t)
	l, commands := w.spiedInstance(corral.WithLocal(10), corral.WithMutex(time.Hour))
	w.settlesOn(corral.FromLocal, l, 2, 1)
	g := w.db.hold(t, 1)
	first := start(ctx, l, 1)
	g.await(t)

	commands.forget()
	follower := start(ctx, l, 1)
	w.eventually("the follower", func() bool { return l.Stats().SharedLoads == 1 })
	equal(w, "commands for the follower", commands.count(w.key(1)), 0)

	w.db.write(1)
	w.ok(w.instance().Invalidate(ctx, 1))
	w.gives(start(ctx, l, 1), 2)
	g.open()
	w.gives(first, 1)
	w.gives(follower, 1)
	w.sees(l, 1, 2)
}

// afterCommand is beforeCommand, but holds a pipeline's replies.
type afterCommand struct{ *beforeCommand }

func (afterCommand) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h afterCommand) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.record(cmds...)
		defer h.hold(cmds...)
		return next(ctx, cmds)
	}
}

// holdingLooks starts a Loader with a local tier, whose looks at row 1 can be held once Redis has answered them.
func (w *world) holdingLooks(options ...option) (*loader, *beforeCommand) {
	hook := &beforeCommand{spy: new(spy), name: "pttl", arg: w.key(1), asks: make(chan chan struct{})}
	rdb := w.connect()
	rdb.AddHook(afterCommand{hook})
	l := w.instanceOn(rdb, append(options, corral.WithLocal(10))...)
	w.settlesOn(corral.FromLocal, l, 2, 1)
	return l, hook
}

func TestFollowerOfAWaitingFlightTakesNoEarlierLook(t *testing.T) {
	w := simpleWorld(t)
	l, hook := w.holdingLooks(corral.WithFirstPoll(time.Hour))
	g := w.db.hold(t, 1)
	holder := start(ctx, w.instance(), 1)
	g.await(t)
	waiter := start(ctx, l, 1)
	w.eventually("the waiter", func() bool { return w.admin.GetRange(ctx, w.key(1), 18, 18).Val() == "W" })
	hook.armed.Store(true)
	g.open()
	w.gives(holder, 1)
	endLook := hook.next(t)

	w.db.write(1)
	w.ok(w.instance().Invalidate(ctx, 1))
	hook.forget()
	before := l.Stats()
	follower := start(ctx, l, 1)
	w.eventually("the follower", func() bool { return l.Stats().SharedLoads == 1 })
	equal(w, "commands for the follower", hook.count(w.key(1)), 0)
	endLook()
	w.gives(waiter, 1)
	w.gives(follower, 2)
	after := l.Stats()
	equal(w, "misses counted for the follower", after.Misses-before.Misses, 1)
	equal(w, "hits counted for it", after.LocalHits+after.RedisHits-before.LocalHits-before.RedisHits, 0)
}

func TestEachReadIsCountedOnceUnderWrites(t *testing.T) {
	const readers, reads = 16, 300
	w := simpleWorld(t)
	loaders := []*loader{w.instance(corral.WithLocal(10)), w.instance(corral.WithLocal(10))}
	var all sync.WaitGroup
	for reader := range readers {
		l := loaders[reader%len(loaders)]
		all.Go(func() {
			for read := range reads {
				_, err := l.Get(ctx, 1)
				if err == nil && read%4 == 0 {
					w.db.write(1)
					err = l.Invalidate(ctx, 1)
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	for _, l := range loaders {
		s := l.Stats()
		equal(w, "hits and misses", s.LocalHits+s.RedisHits+s.Misses, readers/2*reads)
	}
}

func TestLocalMissesShareALook(t *testing.T) {
	t.Parallel()
	// looking returns with a read of row 1, which has found it in Redis, held.
	looking := func(t *testing.T) (w *world, l *loader, first <-chan reply, endLook func()) {
		w = simpleWorld(t)
		w.sees(w.instance(), 1, 1)
		l, hook := w.holdingLooks()
		hook.armed.Store(true)
		first = start(ctx, l, 1)
		return w, l, first, hook.next(t)
	}
	t.Run("and find its value in the tier", func(t *testing.T) {
		w, l, first, endLook := looking(t)
		before, replies := l.Stats().RedisHits, []<-chan reply{first}
		for range 20 {
			replies = append(replies, start(ctx, l, 1))
		}
		w.sees(l, 3, 1) // a few round trips
		endLook()
		for _, ch := range replies {
			w.gives(ch, 1)
		}
		equal(w, "hits in Redis", l.Stats().RedisHits-before, 1)
	})
	t.Run("unless there has been a write", func(t *testing.T) {
		w, l, first, endLook := looking(t)
		w.db.write(1)
		w.ok(w.instance().Invalidate(ctx, 1))
		soon, cancel := context.WithTimeout(ctx, patience/2)
		defer cancel()
		w.gives(start(soon, l, 1), 2)
		endLook()
		w.gives(first, 1)
		w.sees(l, 1, 2)
	})
	t.Run("or they leave", func(t *testing.T) {
		w, l, _, _ := looking(t)
		brief, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		_, err := l.Get(brief, 1)
		w.is(err, context.DeadlineExceeded)
	})
	t.Run("or the user's code holds it up", func(t *testing.T) {
		w := simpleWorld(t)
		w.sees(w.instance(), 1, 1)
		var once atomic.Bool
		reached, released := make(chan struct{}), make(chan struct{})
		release := sync.OnceFunc(func() { close(released) })
		defer release()
		l := w.instance(corral.WithLocal(10), usualTimeout, corral.WithLifetime(func(id int, _ row) corral.Lifetime {
			if id == 1 && once.CompareAndSwap(false, true) {
				close(reached)
				<-released
			}
			return corral.Lifetime{}
		}))
		w.settlesOn(corral.FromLocal, l, 2, 1)
		first := start(ctx, l, 1)
		receive(t, reached)
		w.gives(start(ctx, l, 1), 1)
		release()
		w.gives(first, 1)
	})
}
