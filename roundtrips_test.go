package corral_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
)

// holding starts a Loader whose commands of that name on a row's key can be held.
func (w *world) holding(command string, id int, options ...option) (*loader, *beforeCommand) {
	hook := &beforeCommand{spy: new(spy), name: command, arg: w.key(id), asks: make(chan chan struct{})}
	rdb := w.connect()
	rdb.AddHook(hook)
	return w.instanceOn(rdb, options...), hook
}

// next returns what lets the first held command go on, and holds no other.
func (h *beforeCommand) next(t *testing.T) (proceed func()) {
	held := receive(t, h.asks)
	h.armed.Store(false)
	proceed = sync.OnceFunc(func() { close(held) })
	t.Cleanup(proceed)
	return proceed
}

func TestInvalidationTakesOneRoundTrip(t *testing.T) {
	w := simpleWorld(t)
	l, commands := w.spiedInstance(corral.WithTags[row](byParity))
	for what, invalidate := range map[string]func() error{
		"keys": func() error { return l.Invalidate(ctx, span(1, 100)...) },
		"tags": func() error { return l.InvalidateTags(ctx, "parity:0", "parity:1") },
		"all":  func() error { return l.Clear(ctx) },
	} {
		w.ok(invalidate()) // which teaches Redis the scripts
		version, _ := w.version(l, 1)
		w.db.write(1)
		commands.forget()
		w.ok(invalidate())
		equal(w, "round trips for "+what, commands.trips(w.key(1), ":generation", ":bloom:log", ":changes"), 1)
		w.sees(l, 1, version+1)
	}
}

func TestMessageThatOvertakesTheLogIsSentAgain(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]option{"with the delete": nil, "after the delete": {corral.WithReplicaLag(patience)}} {
		t.Run(name, func(t *testing.T) {
			w, _ := realWorld(t)
			var refuse atomic.Bool
			rdb, commands := w.connect(), new(spy)
			rdb.AddHook(commands)
			rdb.AddHook(pickyProxy{new(spy), func(args []any) string {
				if strings.Contains(fmt.Sprint(args), ":bloom:log") && refuse.Swap(false) {
					return "NOSCRIPT No matching script"
				}
				return ""
			}})
			l := w.instanceOn(rdb, options...)
			w.ok(l.Invalidate(ctx, 1))
			commands.forget()
			refuse.Store(true)
			w.ok(l.Invalidate(ctx, 1))
			equal(w, "messages", commands.count(":changes"), 2)
		})
	}
}

func TestDeleteReachesKeysThatAProxyRunsNoScriptOn(t *testing.T) {
	w, _ := realWorld(t)
	rdb, commands := w.connect(), new(spy)
	rdb.AddHook(commands)
	// As on a shard that has only the script's first key.
	rdb.AddHook(pickyProxy{new(spy), func(args []any) string {
		if at := slices.Index(args, any(w.key(1))); at > 3 && strings.HasPrefix(args[0].(string), "eval") {
			args[at] = "elsewhere"
		}
		return ""
	}})
	reader, writer := w.instance(), w.instanceOn(rdb)
	for version := 1; version <= 3; version++ {
		w.sees(reader, 1, version)
		w.db.write(1)
		commands.forget()
		w.ok(writer.Invalidate(ctx, 1))
		equal(w, "messages, of which the first may have come before the delete", commands.count(":changes"), 2)
	}
}

func TestInvalidationsThatCoincideAreAllDelivered(t *testing.T) {
	w := simpleWorld(t)
	member, writer := w.instance(corral.WithLocal(100), corral.WithTags[row](func(id int) []string { return []string{fmt.Sprint(id)} })), w.instance()
	var all sync.WaitGroup
	for _, id := range span(1, 50) {
		w.settlesOn(corral.FromLocal, member, id, 1)
	}
	for _, id := range span(1, 50) {
		all.Go(func() {
			for version := 2; version <= 10; version++ {
				w.db.write(id)
				invalidate := func() error { return writer.Invalidate(ctx, id) }
				if id%5 == 0 {
					invalidate = func() error { return writer.InvalidateTags(ctx, fmt.Sprint(id)) }
				}
				if err := invalidate(); err != nil {
					t.Error(err)
				}
				if got, err := member.Get(ctx, id); got.Version != version {
					t.Errorf("row %d: got version %d and %v, want %d", id, got.Version, err, version)
				}
			}
		})
	}
	all.Wait()
}

// missEarly reads row 1, and returns with its answer while its fill is held.
func (w *world) missEarly(options ...option) (l *loader, fill func()) {
	l, hook := w.holding("evalsha", 1, options...)
	w.sees(l, 2, 1)
	if len(options) > 0 {
		w.settlesOn(corral.FromLocal, l, 2, 1)
	}
	hook.armed.Store(true)
	got, err := l.Get(ctx, 1)
	w.ok(err)
	equal(w, "version", got.Version, 1)
	return l, hook.next(w.T)
}

func TestMissIsAnsweredBeforeItsFill(t *testing.T) {
	t.Parallel()
	// waitsForFill runs call, which must not end before the fill.
	waitsForFill := func(w *world, fill func(), call func() error) {
		done := make(chan error, 1)
		go func() { done <- call() }()
		w.ok(w.instance().Invalidate(ctx, 3)) // a few round trips
		equal(w, "calls that have ended", len(done), 0)
		fill()
		w.ok(receive(w.T, done))
		w.ttlIsAbout(1, time.Minute*10)
		equal(w, "loads", w.db.loadsOf(1), 1)
	}
	for name, call := range map[string]func(*loader) error{
		"Warm":  func(l *loader) error { return l.Warm(ctx, corral.KeysOf(1)) },
		"Close": (*loader).Close,
		"the next read": func(l *loader) error {
			if _, info, err := l.GetInfo(ctx, 1); err != nil || info.Source != corral.FromRedis {
				return fmt.Errorf("got an answer from %v, and %w", info.Source, err)
			}
			return nil
		},
	} {
		t.Run(name+" waits for it", func(t *testing.T) {
			w := simpleWorld(t)
			w.base = append(w.base, exact)
			l, fill := w.missEarly()
			waitsForFill(w, fill, func() error { return call(l) })
		})
	}
	t.Run("a caller need not", func(t *testing.T) {
		w := simpleWorld(t)
		l, _ := w.missEarly()
		brief, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		_, err := l.Get(brief, 1)
		w.is(err, context.DeadlineExceeded)
	})
	t.Run("a write overtakes it", func(t *testing.T) {
		w := simpleWorld(t)
		l, fill := w.missEarly(corral.WithLocal(10))
		w.db.write(1)
		w.ok(w.instance().Invalidate(ctx, 1))
		reply := start(ctx, l, 1)
		fill()
		w.gives(reply, 2)
		w.sees(w.instance(), 1, 2)
	})
	t.Run("an observer ends its goroutine", func(t *testing.T) {
		w := simpleWorld(t)
		l, fill := w.missEarly(corral.WithLocal(10), corral.WithObserver(corral.Observer{Event: func(e corral.Event) {
			if e.Kind == corral.EventRevokedFill {
				runtime.Goexit()
			}
		}}))
		w.db.write(1)
		w.ok(w.instance().Invalidate(ctx, 1))
		fill()
		w.gives(start(ctx, l, 1), 2)
	})
	t.Run("a local copy goes if it fails", func(t *testing.T) {
		w := simpleWorld(t)
		l, fill := w.missEarly(corral.WithLocal(10))
		w.ok(w.admin.Del(ctx, w.key(1)).Err())
		fill()
		l.AwaitFills(1)
		equal(w, "source", w.sees(l, 1, 1).Source, corral.FromLoad)
	})
}
