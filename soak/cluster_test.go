package soak

import (
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv"
)

const shards = 3

// cluster is three primaries with a replica each.
type cluster struct {
	t      *testing.T
	env    *testenv.RedisCluster
	nodes  []*server
	shards [shards]shard // as of the last settle
}

func startCluster(t *testing.T) topology {
	env := testenv.Cluster(t, 1)
	return &cluster{t: t, env: env, nodes: manage(t, env.Nodes...)}
}

func (c *cluster) servers() []*server { return c.nodes }

func (c *cluster) connect() route { return routeTo(c.t, endpoint{Addrs: c.env.Addrs}, c.nodes) }

func (c *cluster) settle() {
	eventually(c.t, func() error {
		for i := range c.shards {
			s := shard{c.nodes[i], c.nodes[i+shards]}
			if s.primary.isPrimary() != nil {
				s = shard{s.replica, s.primary}
			}
			if err := s.replica.follows(s.primary); err != nil {
				return err
			}
			c.shards[i] = s
		}
		for _, node := range c.nodes {
			state := node.admin.ClusterInfo(ctx).Val() + node.admin.ClusterNodes(ctx).Val()
			if !strings.Contains(state, "cluster_state:ok") || strings.Count(state, "master - ") != shards ||
				strings.Contains(state, ",fail") {
				return fmt.Errorf("%s says:\n%s", node.Addr, state)
			}
		}
		return nil
	})
}

func (c *cluster) pick(rng *rand.Rand) shard { return c.shards[rng.IntN(shards)] }

func (c *cluster) handOver(s shard, meanwhile func()) {
	meanwhile()
	command := []any{"CLUSTER", "FAILOVER"}
	if s.replica.follows(s.primary) != nil {
		command = append(command, "FORCE") // otherwise it waits for the replica to catch up
	}
	// Redis gives up on the request after five seconds, as it must if the last election was recent.
	var asked time.Time
	eventually(c.t, func() error {
		err := s.replica.isPrimary()
		if err != nil && time.Since(asked) > 5*time.Second {
			asked = time.Now()
			s.replica.do(command...)
		}
		return err
	})
}

func (c *cluster) replaceDead(s shard) { eventually(c.t, s.replica.isPrimary) }

func (c *cluster) faults() []fault {
	return append(withEachWriter("address moved", c.moveAddress),
		fault{name: "slots moved", inject: c.moveSlots},
		fault{name: "cut off from one shard", single: true, inject: func(f *fleet, victim int, d time.Duration) {
			proxy := f.routes[victim].proxies[slices.Index(c.nodes, c.pick(f.rng).primary)]
			hold(proxy.Blackhole, d, proxy.Restore)
		}})
}

// moveAddress has a primary announce another port for a while, and closes its usual one to the clients.
func (c *cluster) moveAddress(f *fleet, s shard, d time.Duration, lastWrites func()) {
	alias := testenv.Proxy(c.t, s.primary.Addr)
	_, port, err := net.SplitHostPort(alias.Addr)
	must(c.t, err)
	lastWrites()
	s.primary.do("CONFIG", "SET", "cluster-announce-port", port)
	for _, r := range f.routes {
		r.proxies[slices.Index(c.nodes, s.primary)].Cut()
	}
	time.Sleep(d)
	f.awaitRecovery()

	s.primary.do("CONFIG", "SET", "cluster-announce-port", 0)
	f.onAllProxies((*testenv.FaultProxy).Restore)
	alias.Cut()
}

// moveSlots reshards under load. Each kind of key has the same chance, though most are entries.
func (c *cluster) moveSlots(f *fleet, _ int, d time.Duration) {
	patterns := []string{"corral:*:{}:*", "corral:{*}:generation*", "corral:{*}:roster", "corral:server:*"}
	for end := time.Now().Add(d); time.Now().Before(end); {
		order := f.rng.Perm(shards)
		from, to := c.shards[order[0]].primary, c.shards[order[1]].primary
		keys, err := from.admin.Keys(ctx, patterns[f.rng.IntN(len(patterns))]).Result()
		must(c.t, err)
		if len(keys) > 0 {
			slot := c.env.SlotOf(keys[0])
			f.log.Info("moving a slot", "key", keys[0], "from", from.Addr, "to", to.Addr)
			c.env.MoveSlot(slot, to.RedisServer)
		}
	}
}
