package fleet

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/tasks"
)

const (
	pingInterval = 500 * time.Millisecond
	// A connection is dead after this many pings without a word. Counting pings, not time, keeps a
	// process that was paused from blaming the connection.
	silentPings    = 2
	refusedRetry   = 10 * time.Second
	reconnectPause = 100 * time.Millisecond
)

var errSilent = errors.New("the subscriber connection has gone silent")

// keepConnected runs one connection after another. go-redis would reconnect by itself, but silently.
func (h *hub) keepConnected(ctx context.Context) {
	for {
		err := h.serve(ctx)
		h.mu.Lock()
		worked := len(h.confirmed) > 0
		clear(h.confirmed)
		h.problem = err
		h.mu.Unlock()
		if worked {
			h.losses.Add(1)
		}
		h.everyone((*Fleet).subscriptionChanged)
		if !tasks.Sleep(ctx, reconnectPause, nil) {
			return
		}
	}
}

// serve keeps one connection's subscriptions equal to what the listeners want, until it fails.
func (h *hub) serve(ctx context.Context) error {
	conn := h.client.WithTimeout(hubTimeout).Subscribe(ctx)
	defer func() { _ = conn.Close() }() // the only way to wake Receive
	if err := conn.Subscribe(ctx, h.inbox); err != nil {
		return err
	}
	var unanswered atomic.Int32
	var receiveErr error
	failed := make(chan struct{})
	h.tasks.Go(func() {
		defer close(failed)
		receiveErr = h.receive(ctx, conn, &unanswered)
	})

	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	asked := map[string]time.Time{h.inbox: time.Now()}
	for err := h.reconcile(ctx, conn, asked); ; {
		if err != nil {
			_ = conn.Close()
			<-failed // no confirmation from this connection may follow its end
			return err
		}
		select {
		case <-failed:
			return receiveErr
		case <-ctx.Done():
			err = ctx.Err()
		case <-h.changed:
			err = h.reconcile(ctx, conn, asked)
		case <-ping.C:
			if !h.subscribed() && unanswered.Load() < 0 {
				err = h.reconcile(ctx, conn, asked) // refused: there is nothing to keep alive
			} else if unanswered.Add(1) > silentPings {
				err = errSilent
			} else if err = h.ping(ctx, conn); err == nil {
				err = h.reconcile(ctx, conn, asked)
			}
		}
	}
}

// ping goes the way of a real message, so that it is missed on a connection to a primary that has
// been replaced. Where publishing is refused, subscribing again at least shows that the link is alive.
func (h *hub) ping(ctx context.Context, conn *redis.PubSub) error {
	ops := []link.Op{link.Command(h.inbox, "publish", h.inbox, "")}
	if err := h.acks.Do(ctx, ops); err != nil || !link.Refused(ops[0].Err) {
		return err
	}
	return conn.Subscribe(ctx, h.inbox)
}

func (h *hub) reconcile(ctx context.Context, conn *redis.PubSub, asked map[string]time.Time) error {
	var subscribe, unsubscribe []string
	h.mu.Lock()
	want := func(channel string) {
		if at, ok := asked[channel]; !ok || !h.confirmed[channel] && time.Since(at) > refusedRetry {
			subscribe, asked[channel] = append(subscribe, channel), time.Now()
		}
	}
	want(h.inbox)
	for channel := range h.listeners {
		want(channel)
	}
	for channel := range asked {
		if channel != h.inbox && h.listeners[channel] == nil {
			unsubscribe = append(unsubscribe, channel)
			delete(asked, channel)
		}
	}
	h.mu.Unlock()

	for _, channel := range subscribe { // one by one: an ACL refuses the whole command
		if err := conn.Subscribe(ctx, channel); err != nil {
			return err
		}
	}
	if unsubscribe == nil {
		return nil
	}
	return conn.Unsubscribe(ctx, unsubscribe...)
}

// receive handles what arrives. It sets unanswered to 0 on any word from Redis, and to -1 on a refusal.
func (h *hub) receive(ctx context.Context, conn *redis.PubSub, unanswered *atomic.Int32) error {
	for {
		received, err := conn.Receive(ctx)
		if err != nil && !isRefusal(err) {
			return err
		}
		unanswered.Store(0)
		if err != nil {
			unanswered.Store(-1)
			h.note(func() bool { h.problem = err; return true })
		}
		switch r := received.(type) {
		case *redis.Message:
			h.dispatch(r.Channel, r.Payload)
		case *redis.Subscription:
			h.note(func() bool {
				was, is := h.confirmed[r.Channel], r.Kind == "subscribe"
				if h.confirmed[r.Channel] = is; !is {
					delete(h.confirmed, r.Channel)
				}
				if r.Channel == h.inbox && !was {
					h.problem = nil
				}
				return was != is
			})
		}
	}
}

// note runs update under the lock, and tells the fleets if it reports a change.
func (h *hub) note(update func() bool) {
	h.mu.Lock()
	changed := update()
	h.mu.Unlock()
	if changed {
		h.everyone((*Fleet).subscriptionChanged)
	}
}

// isRefusal reports a reply that says pub/sub is not on offer, as opposed to a passing condition.
func isRefusal(err error) bool {
	return link.Refused(err) && (redis.IsPermissionError(err) ||
		redis.HasErrorPrefix(err, "unknown command") || redis.HasErrorPrefix(err, "unsupported command"))
}
