package corraltest_test

import (
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/corral/corral/corraltest"
)

var _ redis.UniversalClient = (*corraltest.Redis)(nil)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestKeysExpireInRealTime(t *testing.T) {
	rdb, ctx := corraltest.New(t), t.Context()
	must(t, rdb.Set(ctx, "short", "v", 30*time.Millisecond).Err())
	must(t, rdb.Set(ctx, "long", "v", time.Hour).Err())
	for deadline := time.Now().Add(10 * time.Second); !errors.Is(rdb.Get(ctx, "short").Err(), redis.Nil); {
		if time.Now().After(deadline) {
			t.Fatal("the key never expired")
		}
		time.Sleep(5 * time.Millisecond)
	}
	if ttl := rdb.PTTL(ctx, "long").Val(); ttl >= time.Hour || ttl < 59*time.Minute {
		t.Errorf("a one-hour key has %v left", ttl)
	}
}

func TestOutageCutsEveryoneAndKeepsData(t *testing.T) {
	rdb, ctx := corraltest.New(t), t.Context()
	other := redis.NewClient(&redis.Options{Addr: rdb.Addr()})
	defer other.Close()
	must(t, rdb.Set(ctx, "k", "v", 0).Err())
	subscription := other.Subscribe(ctx, "news")
	defer subscription.Close()
	_, err := subscription.Receive(ctx)
	must(t, err)

	rdb.SetOutage(true)
	if _, err := subscription.Receive(ctx); err == nil {
		t.Error("the subscriber was not cut")
	}
	if rdb.Del(ctx, "k").Err() == nil {
		t.Error("a command succeeded during the outage")
	}

	rdb.SetOutage(false)
	for _, client := range []redis.Cmdable{rdb, other} {
		if got, err := client.Get(ctx, "k").Result(); got != "v" {
			t.Errorf("after the outage GET = %q, %v", got, err)
		}
	}
}

func TestCloseTwice(t *testing.T) {
	rdb, err := corraltest.Start()
	must(t, err)
	must(t, rdb.Ping(t.Context()).Err())
	must(t, rdb.Close())
	must(t, rdb.Close())
	if err := rdb.Ping(t.Context()).Err(); !errors.Is(err, redis.ErrClosed) {
		t.Errorf("Ping after Close = %v", err)
	}
}
