package deploy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// grant runs the ACL commands that the docs give, and returns a check that the server has denied nothing.
func grant(t *testing.T, server *testenv.RedisServer, cluster bool, prefix string) (checkDenials func()) {
	admin := server.Client(t)
	lines := matches(t, `(?m)^(ACL SETUSER corral .*)$`, read(t, "../../docs/operations.md"))
	if !cluster {
		lines = lines[:1]
	}
	for _, line := range lines {
		var command []any
		for word := range strings.FieldsSeq(line) {
			if prefix != "" {
				word = strings.Replace(word, "corral:*", prefix+"*", 1)
			}
			command = append(command, word)
		}
		must(t, admin.Do(t.Context(), command...).Err())
	}
	return func() {
		denials, err := admin.ACLLog(t.Context(), 100).Result()
		must(t, err)
		for _, denial := range denials {
			if !strings.HasPrefix(denial.Object, "client") { // go-redis introduces itself, and takes no for an answer
				t.Errorf("%s denied the %s %s", server.Addr, denial.Reason, denial.Object)
			}
		}
	}
}

func TestDocumentedACL(t *testing.T) {
	t.Parallel()
	for name, prefix := range map[string]string{"no prefix": "", "prefix": "shop:"} {
		t.Run("single, "+name, func(t *testing.T) {
			t.Parallel()
			server := testenv.Redis(t)
			defer grant(t, server, false, prefix)()
			rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "corral", Password: "PASSWORD"})
			defer rdb.Close()
			useEverything(t, rdb, prefix)
		})
		t.Run("cluster, "+name, func(t *testing.T) {
			t.Parallel()
			cluster := testenv.Cluster(t, 0)
			for _, node := range cluster.Nodes {
				defer grant(t, node, true, prefix)()
			}
			login := func(o *redis.ClusterOptions) { o.Username, o.Password, o.ReadOnly = "corral", "PASSWORD", true }
			useEverything(t, cluster.Client(t, login), prefix)
		})
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// useEverything takes two instances down each path that has Redis commands of its own.
func useEverything(t *testing.T, rdb redis.UniversalClient, prefix string) {
	const plain, contested, missing, failing = 1, 2, 3, 4
	ctx, release := t.Context(), make(chan struct{})
	load := func(_ context.Context, id int) (string, error) {
		switch id {
		case contested:
			<-release
		case missing:
			return "", corral.ErrNotFound
		case failing:
			return "", errors.New("no such column")
		}
		return fmt.Sprint("row ", id), nil
	}
	var fleet [2]*corral.Loader[int, string]
	for i := range fleet {
		loader, err := corral.New(rdb, "user", load,
			corral.WithPrefix(prefix), corral.WithLocal(100), corral.WithBloom[string](100, corral.KeysOf(plain, contested, missing, failing)),
			corral.WithTags[string](func(int) []string { return []string{"tenant"} }),
			corral.WithLogicalExpiry(corral.Forever), corral.WithReplicaLag(time.Duration(i)*time.Millisecond),
			corral.WithRedisTimeout(10*time.Second), corral.WithLogger(slog.New(slog.NewTextHandler(t.Output(), nil))))
		must(t, err)
		defer loader.Close()
		fleet[i] = loader
		eventually(t, "a local hit and a Bloom rejection", func() bool {
			_, hit, _ := loader.GetInfo(ctx, plain)
			_, rejection, _ := loader.GetInfo(ctx, 404+rand.IntN(1e9))
			return hit.Source == corral.FromLocal && rejection.Source == corral.FromFilter
		})
	}

	var readers sync.WaitGroup
	for _, loader := range fleet {
		readers.Go(func() {
			if _, err := loader.Get(ctx, contested); err != nil {
				t.Error(err)
			}
		})
	}
	eventually(t, "a waiter", func() bool { return fleet[0].Stats().Waits+fleet[1].Stats().Waits > 0 })
	close(release)
	readers.Wait()

	for _, loader := range fleet {
		if rows, err := loader.GetMany(ctx, []int{plain, contested, missing, failing}); len(rows) != 2 || err == nil {
			t.Errorf("GetMany: %v, %v", rows, err)
		}
		must(t, loader.Refresh(ctx, corral.KeysOf(plain)))
		must(t, loader.Invalidate(ctx, plain))
		must(t, loader.InvalidateTags(ctx, "tenant"))
		must(t, loader.Clear(ctx))
		must(t, loader.Close())
		if failures := loader.Stats().RedisErrors; failures > 0 {
			t.Errorf("%d requests to Redis failed", failures)
		}
	}
}
