package soak

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv"
)

// sentinel is a primary and a replica, of which Sentinel says which is which.
type sentinel struct {
	t     *testing.T
	env   *testenv.RedisSentinel
	admin *redis.SentinelClient
	pair  []*server
	shard // as of the last settle
}

func startSentinel(t *testing.T) topology {
	env := testenv.Sentinel(t)
	s := &sentinel{t: t, env: env, pair: manage(t, env.Primary(), env.Replica())}
	s.admin = redis.NewSentinelClient(&redis.Options{Addr: env.Addrs[0]})
	t.Cleanup(func() { s.admin.Close() })
	// A restart should be over before Sentinel, which pings once a second, turns it into a failover.
	must(t, s.admin.Set(ctx, env.MasterName, "down-after-milliseconds", "1500").Err())
	return s
}

func (s *sentinel) servers() []*server { return s.pair }

func (s *sentinel) connect() route {
	return routeTo(s.t, endpoint{Addrs: s.env.Addrs, MasterName: s.env.MasterName}, s.pair)
}

// view returns the roles, or an error while Sentinel doubts the primary or is replacing it.
func (s *sentinel) view() (shard, error) {
	master, err := s.admin.Master(ctx, s.env.MasterName).Result()
	if err != nil || master["flags"] != "master" {
		return shard{}, fmt.Errorf("the sentinel's primary is %q: %w", master["flags"], err)
	}
	if net.JoinHostPort(master["ip"], master["port"]) == s.pair[0].Addr {
		return shard{s.pair[0], s.pair[1]}, nil
	}
	return shard{s.pair[1], s.pair[0]}, nil
}

// settle demotes an old primary, which Sentinel itself does only after many seconds.
func (s *sentinel) settle() {
	eventually(s.t, func() (err error) {
		s.shard, err = s.view()
		if err != nil {
			return err
		}
		if s.replica.isPrimary() == nil {
			s.replica.follow(s.primary)
		}
		replicas, err := s.admin.Replicas(ctx, s.env.MasterName).Result()
		if err != nil || len(replicas) != 1 || replicas[0]["flags"] != "slave" {
			return fmt.Errorf("the sentinel's replicas are %v: %w", replicas, err)
		}
		return s.replica.follows(s.primary)
	})
}

func (s *sentinel) pick(*rand.Rand) shard { return s.shard }

// handOver calls meanwhile when both servers are primaries, and Sentinel has yet to tell the clients.
func (s *sentinel) handOver(old shard, meanwhile func()) {
	eventually(s.t, func() error { return s.admin.Failover(ctx, s.env.MasterName).Err() })
	eventually(s.t, old.replica.isPrimary)
	meanwhile()
	s.replaceDead(old)
}

func (s *sentinel) replaceDead(old shard) {
	eventually(s.t, func() error {
		roles, err := s.view()
		if err == nil && roles == old {
			return fmt.Errorf("%s is still the primary", old.primary.Addr)
		}
		return err
	})
}

func (s *sentinel) faults() []fault {
	// No +switch-master message tells the clients of this one.
	return withEachWriter("address moved by hand", func(f *fleet, old shard, d time.Duration, lastWrites func()) {
		old.replica.Promote()
		time.Sleep(d / 4)
		lastWrites()
		old.primary.follow(old.replica)
		eventually(s.t, func() error { return old.primary.follows(old.replica) })
		s.monitor(old.replica)
		f.awaitSwitch(old)
	})
}

func (s *sentinel) monitor(primary *server) {
	name := s.env.MasterName
	settings, err := s.admin.Master(ctx, name).Result()
	must(s.t, err)
	host, port := primary.hostAndPort()
	must(s.t, s.admin.Remove(ctx, name).Err())
	must(s.t, s.admin.Monitor(ctx, name, host, port, settings["quorum"]).Err())
	for _, setting := range []string{"down-after-milliseconds", "failover-timeout"} {
		must(s.t, s.admin.Set(ctx, name, setting, settings[setting]).Err())
	}
}
