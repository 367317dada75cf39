package testenv

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	primaries = 3
	slots     = 16384
	// askWindow is how long MoveSlot lingers at each stage, so that traffic meets ASK and TRYAGAIN.
	askWindow = 20 * time.Millisecond
)

// RedisCluster is a private Redis Cluster. A dead shard does not stop the others.
type RedisCluster struct {
	// Addrs holds the host:port of each of Nodes.
	Addrs []string
	// Nodes holds the three primaries, then their replicas: Nodes[i] starts in shard i%3.
	Nodes []*RedisServer

	tb     testing.TB
	ids    map[*RedisServer]string
	moving sync.Mutex
}

// Cluster starts three primaries with their replicas. It takes a little over two seconds, because
// Redis keeps a new primary out of service for that long.
func Cluster(tb testing.TB, replicasPerPrimary int) *RedisCluster {
	tb.Helper()
	c := &RedisCluster{tb: tb, ids: map[*RedisServer]string{}}
	for i := range primaries * (1 + replicasPerPrimary) {
		bus := FreePort(tb)
		node := Redis(tb, "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "1500",
			"--cluster-require-full-coverage", "no", "--cluster-allow-replica-migration", "no")
		node.mustDo("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < primaries {
			node.mustDo("CLUSTER", "ADDSLOTSRANGE", i*slots/primaries, (i+1)*slots/primaries-1)
		}
		for _, other := range c.Nodes {
			other.mustDo("CLUSTER", "MEET", host, node.port, bus)
		}
		c.ids[node] = node.mustDo("CLUSTER", "MYID")
		c.Nodes, c.Addrs = append(c.Nodes, node), append(c.Addrs, node.Addr)
	}
	for i, replica := range c.Nodes[primaries:] {
		must(tb, replica.awaitReply("OK", "CLUSTER", "REPLICATE", c.ids[c.Nodes[i%primaries]]))
	}
	for _, primary := range c.Nodes[:primaries] {
		must(tb, primary.awaitReplicas(replicasPerPrimary))
	}
	for _, node := range c.Nodes {
		must(tb, node.awaitReply("cluster_state:ok", "CLUSTER", "INFO"))
		for _, id := range c.ids {
			must(tb, node.awaitReply(id, "CLUSTER", "SLOTS"))
		}
	}
	return c
}

// Client returns a new client, closed when the test ends. It has go-redis's default options, as
// changed by each function that is not nil.
func (c *RedisCluster) Client(tb testing.TB, configure ...func(*redis.ClusterOptions)) *redis.ClusterClient {
	options := &redis.ClusterOptions{Addrs: slices.Clone(c.Addrs)}
	for _, f := range configure {
		if f != nil {
			f(options)
		}
	}
	client := redis.NewClusterClient(options)
	tb.Cleanup(func() { client.Close() })
	return client
}

// SlotOf returns the hash slot of key.
func (c *RedisCluster) SlotOf(key string) int {
	slot, err := askAny(c, func(ctx context.Context, node *redis.Client) (int64, error) {
		return node.ClusterKeySlot(ctx, key).Result()
	})
	report(c.tb, err)
	return int(slot)
}

// PrimaryOf returns the node that serves key, in the view of a running node.
func (c *RedisCluster) PrimaryOf(key string) *RedisServer {
	owner, err := c.owner(c.SlotOf(key))
	report(c.tb, err)
	return owner
}

// ReplicaOf returns the replica that the primary started with.
func (c *RedisCluster) ReplicaOf(primary *RedisServer) *RedisServer {
	return c.Nodes[primaries+slices.Index(c.Nodes, primary)]
}

// TakeOver makes a replica the primary of its shard, whatever it lacks, and waits until all running nodes know.
func (c *RedisCluster) TakeOver(replica *RedisServer) {
	replica.mustDo("CLUSTER", "FAILOVER", "TAKEOVER")
	for _, node := range c.Nodes {
		if node != replica && node.running() {
			report(c.tb, node.awaitPrimary(c.ids[replica]))
		}
	}
}

func (s *RedisServer) awaitPrimary(id string) error {
	isPrimary := regexp.MustCompile(`(?m)^` + id + ` \S+ master `)
	return await("the new primary, on "+s.Addr, func() error {
		nodes, err := s.do("CLUSTER", "NODES")
		if err == nil && !isPrimary.MatchString(nodes) {
			return errors.New(nodes)
		}
		return err
	})
}

// MoveSlot migrates a slot and its keys to another primary, as a resharding does. For some tens of
// milliseconds the old owner answers ASK for the keys that it no longer has.
func (c *RedisCluster) MoveSlot(slot int, to *RedisServer) {
	c.moving.Lock()
	defer c.moving.Unlock()
	report(c.tb, c.moveSlot(slot, to))
}

func (c *RedisCluster) moveSlot(slot int, to *RedisServer) error {
	from, err := c.owner(slot)
	if err != nil || from == to {
		return err
	}
	if _, err := to.do("CLUSTER", "SETSLOT", slot, "IMPORTING", c.ids[from]); err != nil {
		return err
	}
	if _, err := from.do("CLUSTER", "SETSLOT", slot, "MIGRATING", c.ids[to]); err != nil {
		return err
	}
	time.Sleep(askWindow)
	if err := migrateKeys(slot, from, to); err != nil {
		return err
	}
	time.Sleep(askWindow)
	// The new owner hears first: otherwise the two could send a client back and forth.
	for _, node := range slices.Concat([]*RedisServer{to, from}, c.Nodes) {
		if !node.isLivePrimary() {
			continue
		}
		if _, err := node.do("CLUSTER", "SETSLOT", slot, "NODE", c.ids[to]); err != nil {
			return err
		}
	}
	return nil
}

func migrateKeys(slot int, from, to *RedisServer) error {
	_, err := admin(from, func(ctx context.Context, source *redis.Client) (struct{}, error) {
		for {
			keys, err := source.ClusterGetKeysInSlot(ctx, slot, 100).Result()
			if err != nil || len(keys) == 0 {
				return struct{}{}, err
			}
			args := []any{"MIGRATE", host, to.port, "", 0, patience.Milliseconds(), "REPLACE", "KEYS"}
			for _, key := range keys {
				args = append(args, key)
			}
			if err := source.Do(ctx, args...).Err(); err != nil {
				return struct{}{}, fmt.Errorf("migrating slot %d: %w", slot, err)
			}
		}
	})
	return err
}

func (c *RedisCluster) owner(slot int) (*RedisServer, error) {
	ranges, err := askAny(c, func(ctx context.Context, node *redis.Client) ([]redis.ClusterSlot, error) {
		return node.ClusterSlots(ctx).Result() //nolint:staticcheck // the view that go-redis routes by
	})
	if err != nil {
		return nil, err
	}
	for _, r := range ranges {
		if i := slices.Index(c.Addrs, r.Nodes[0].Addr); i >= 0 && r.Start <= slot && slot <= r.End {
			return c.Nodes[i], nil
		}
	}
	return nil, fmt.Errorf("slot %d has no owner", slot)
}

// askAny puts a question to a running primary. Replicas hear of a moved slot later.
func askAny[T any](c *RedisCluster, ask func(context.Context, *redis.Client) (T, error)) (T, error) {
	for _, node := range c.Nodes {
		if node.isLivePrimary() {
			return admin(node, ask)
		}
	}
	var none T
	return none, errors.New("no primary of the cluster is running")
}
