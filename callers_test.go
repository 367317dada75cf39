package corral_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/value/mem"
)

// requestBuffer hands out strings over one buffer, as fasthttp does.
type requestBuffer [5]byte

func (b *requestBuffer) text(s string) string { return mem.String(b[:copy(b[:], s)]) }

type tenantKey struct {
	ID     int
	Tenant string
}

func TestAKeyIsNotReadAfterItsCall(t *testing.T) {
	type loader = corral.Loader[tenantKey, string]
	alice, mallet := tenantKey{1, "alice"}, tenantKey{1, "bobby"}
	reads := map[string]func(context.Context, *loader, tenantKey){
		"Get":     func(ctx context.Context, l *loader, key tenantKey) { _, _ = l.Get(ctx, key) },
		"GetMany": func(ctx context.Context, l *loader, key tenantKey) { _, _ = l.GetMany(ctx, []tenantKey{key}) },
		"Warm": func(ctx context.Context, l *loader, key tenantKey) {
			_ = l.Warm(ctx, func(context.Context) iter.Seq2[tenantKey, error] {
				return func(yield func(tenantKey, error) bool) { yield(key, nil) }
			})
		},
	}
	for name, read := range reads {
		t.Run(name, func(t *testing.T) {
			w := simpleWorld(t)
			g := w.db.hold(t, 1)
			l := open(t, w.admin, w.name, func(ctx context.Context, key tenantKey) (string, error) {
				_, err := w.db.one(ctx, 1)
				return "row of " + key.Tenant, err
			}, corral.WithTags[string](func(key tenantKey) []string { return []string{key.Tenant} }), corral.WithLocal(10))
			var buffer requestBuffer
			request, cancel := context.WithCancel(ctx)
			go func() { <-g.arrived; cancel() }()
			read(request, l, tenantKey{1, buffer.text(alice.Tenant)})
			buffer.text(mallet.Tenant)
			g.open()

			for _, key := range []tenantKey{alice, mallet, alice} {
				got, err := l.Get(ctx, key)
				w.ok(err)
				equal(w, "row", got, "row of "+key.Tenant)
			}
			equal(w, "loads", w.db.loadsOf(1), 2)
		})
	}
}

func TestTheLocalTierAndRefreshesHaveTheirOwnKeys(t *testing.T) {
	w := simpleWorld(t)
	var version atomic.Int64
	proceed := make(chan struct{})
	load := func(_ context.Context, key string) (string, error) {
		if version.Load() > 0 {
			<-proceed
		}
		return fmt.Sprint(key, version.Load()), nil
	}
	options := []corral.Option[string, string]{corral.WithTTL(time.Hour), corral.WithEarlyRefresh(0.9999999)}
	_, err := open(t, w.admin, w.name, load, options...).Get(ctx, "alice")
	w.ok(err)
	version.Store(1)

	l := open(t, w.admin, w.name, load, append(options, corral.WithLocal(10))...)
	var buffer requestBuffer
	w.eventually("a local hit, and a refresh", func() bool {
		_, info, _ := l.GetInfo(ctx, buffer.text("alice"))
		buffer.text("bobby")
		return info.Source == corral.FromLocal && l.Stats().LoadsInFlight == 1
	})
	_, info, _ := l.GetInfo(ctx, "alice")
	equal(w, "source", info.Source, corral.FromLocal)
	close(proceed)
	w.eventually("the refreshed row", func() bool { got, _ := l.Get(ctx, "alice"); return got == "alice1" })
}

func TestAPendingTagIsNotReadAfterItsCall(t *testing.T) {
	w, server := realWorld(t)
	tagged := corral.WithTags[row](func(int) []string { return []string{"alice"} })
	writer, proxy := w.proxied(server, tagged)
	reader := w.instance(tagged)
	w.sees(reader, 1, 1)
	proxy.Cut()
	w.db.write(1)
	var buffer requestBuffer
	w.is(writer.InvalidateTags(ctx, buffer.text("alice")), corral.ErrPending)
	buffer.text("bobby")
	proxy.Restore()
	w.eventuallySees(reader, 1, 2)
}

func TestKeysOfCopiesItsKeys(t *testing.T) {
	var buffer requestBuffer
	list := []string{buffer.text("alice"), "carol"}
	keys := corral.KeysOf(list...)
	buffer.text("bobby")
	list[1] = "dave"
	var got string
	for key, err := range keys(ctx) {
		if err != nil {
			t.Fatal(err)
		}
		got += key
	}
	if got != "alicecarol" {
		t.Errorf("got %q", got)
	}
}

func TestALocalHitAllocatesNothing(t *testing.T) {
	// Not parallel: it counts allocations.
	w := newWorld(t, at(redisFor(t)))
	l := open(t, w.admin, w.name, func(context.Context, tenantKey) (int, error) { return 7, nil }, corral.WithLocal(10))
	w.eventually("local hits without an allocation", func() bool {
		return testing.AllocsPerRun(1000, func() { _, _ = l.Get(ctx, tenantKey{1000, "alice"}) }) == 0
	})
}

// pooledContext is a request's context that a web framework takes back for the next request.
type pooledContext struct {
	context.Context
	t        *testing.T
	returned atomic.Bool
}

type traceKey struct{}

func (c *pooledContext) use() context.Context {
	if c.returned.Load() {
		c.t.Error("a context was used after its call had returned")
	}
	return c.Context
}

func (c *pooledContext) Deadline() (time.Time, bool) { return c.use().Deadline() }
func (c *pooledContext) Done() <-chan struct{}       { return c.use().Done() }
func (c *pooledContext) Err() error                  { return c.use().Err() }
func (c *pooledContext) Value(key any) any           { return c.use().Value(key) }

func TestAContextIsNotReadAfterItsCall(t *testing.T) {
	w := simpleWorld(t)
	traces, inGuard, admit := make(chan [2]any, 10), make(chan struct{}, 10), make(chan struct{})
	observer := func(cause func(context.Context) context.Context, seen *any) corral.Setting {
		return corral.WithObserver(corral.Observer{
			Cause: cause,
			Load: func(ctx context.Context, _ corral.LoadInfo, causes []context.Context) (context.Context, func(error)) {
				*seen = causes[0].Value(traceKey{})
				return ctx, nil
			},
		})
	}
	var plain, copied any
	w.db.on(func(ctx context.Context, _ []int) error {
		ctx.Value(traceKey{})
		traces <- [2]any{plain, copied}
		return nil
	})
	l := w.instance(corral.WithTTL(time.Hour), corral.WithEarlyRefresh(0.9999999),
		corral.WithLoadContext(func(_, caller context.Context) context.Context { return caller }),
		observer(nil, &plain),
		observer(func(caller context.Context) context.Context {
			return context.WithValue(ctx, traceKey{}, caller.Value(traceKey{}))
		}, &copied),
		corral.WithGuard(guardFunc(func(context.Context, corral.LoadInfo) (func(error), error) {
			inGuard <- struct{}{}
			<-admit
			return nil, nil
		})))
	request := func(parent context.Context, call func(context.Context)) {
		c := &pooledContext{Context: context.WithValue(parent, traceKey{}, "trace"), t: t}
		call(c)
		c.returned.Store(true)
	}

	// The caller that began a load leaves, and it goes on for another.
	leaving, leave := context.WithCancel(ctx)
	left := make(chan struct{})
	go func() { request(leaving, func(ctx context.Context) { _, _ = l.Get(ctx, 1) }); close(left) }()
	receive(t, inGuard)
	staying := start(ctx, l, 1)
	w.eventually("the second caller", func() bool { return l.Stats().SharedLoads == 1 })
	leave()
	receive(t, left)
	admit <- struct{}{}
	w.gives(staying, 1)
	equal(w, "what the observers saw of a caller that had left", receive(t, traces), [2]any{nil, "trace"})

	w.eventually("a refresh", func() bool {
		request(ctx, func(ctx context.Context) { _, _ = l.Get(ctx, 1) })
		return len(inGuard) > 0
	})
	admit <- struct{}{}
	equal(w, "what they saw of the read behind a refresh", receive(t, traces), [2]any{nil, "trace"})

	close(admit)
	request(ctx, func(ctx context.Context) { _, _ = l.Get(ctx, 2) })
	equal(w, "what they saw of a caller that waited", receive(t, traces), [2]any{"trace", "trace"})
	request(ctx, func(ctx context.Context) {
		w.ok(errors.Join(l.Invalidate(ctx, 1), l.Clear(ctx), l.Warm(ctx, corral.KeysOf(3)), l.Refresh(ctx, corral.KeysOf(3))))
	})
	w.ok(l.Close())
}

func TestPatienceCountsOnceForACall(t *testing.T) {
	w := simpleWorld(t)
	// A wait for each chunk would take 250 times the patience, and the test would time out.
	const rows, patient = 1000, 100 * time.Millisecond
	options := []option{exact, corral.WithTTL(time.Millisecond), corral.WithStaleOnError(time.Hour, patient), corral.WithLoadTimeout(time.Hour)}
	w.findsAll(w.instance(options...), span(1, rows))
	l, g := w.instance(append(options, corral.WithMaxLoads(4))...), w.db.hold(t, rows)
	done := make(chan map[int]row)
	go func() {
		found, _ := l.GetMany(ctx, span(1, rows))
		done <- found
	}()
	equal(w, "rows", len(receive(t, done)), rows)
	g.open()
	w.eventually("the reloads behind the stale answers", func() bool { return w.db.loadsOf(span(1, rows)...) == 2*rows })
}
