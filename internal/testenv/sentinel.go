package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
)

const sentinelConfig = `sentinel monitor %[1]s %[2]s %[3]s 1
sentinel known-replica %[1]s %[2]s %[4]s
sentinel down-after-milliseconds %[1]s 500
sentinel failover-timeout %[1]s 3000
`

// RedisSentinel is a private primary and replica, watched by one sentinel.
type RedisSentinel struct {
	// MasterName and Addrs are what a failover client needs.
	MasterName string
	Addrs      []string

	sentinel *RedisServer

	mu               sync.Mutex
	primary, replica *RedisServer
}

// Sentinel starts the three servers and waits until a failover is possible.
func Sentinel(tb testing.TB) *RedisSentinel {
	tb.Helper()
	s := &RedisSentinel{MasterName: "corral", primary: Redis(tb)}
	s.replica = s.primary.Replica(tb)
	must(tb, s.primary.awaitReplicas(1))

	dir := tempDir(tb)
	config := filepath.Join(dir, "sentinel.conf")
	must(tb, os.WriteFile(config, fmt.Appendf(nil, sentinelConfig, s.MasterName, host, s.primary.port, s.replica.port), 0o600))
	s.sentinel = startRedis(tb, dir, config, "--sentinel")
	s.Addrs = []string{s.sentinel.Addr}
	must(tb, s.sentinel.awaitReply("master-link-status ok", "SENTINEL", "REPLICAS", s.MasterName))
	return s
}

// Client returns a new failover client with go-redis's default options, closed when the test ends.
func (s *RedisSentinel) Client(tb testing.TB) *redis.Client {
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.MasterName, SentinelAddrs: s.Addrs})
	tb.Cleanup(func() { client.Close() })
	return client
}

// Primary returns the server that takes writes.
func (s *RedisSentinel) Primary() *RedisServer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.primary
}

// Replica returns the other server. After a Failover that is the old primary, which is dead.
func (s *RedisSentinel) Replica() *RedisServer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.replica
}

// Failover kills the primary and waits until the sentinel has promoted the replica and told its clients.
func (s *RedisSentinel) Failover() {
	s.Primary().Kill()
	s.AwaitSwitch()
}

// BeginFailover orders a failover, and returns once the replica is a primary. The old primary takes writes
// for some seconds more, and clients hear of the new one after about a second.
func (s *RedisSentinel) BeginFailover() {
	report(s.sentinel.tb, s.sentinel.awaitReply("OK", "SENTINEL", "FAILOVER", s.MasterName))
	report(s.sentinel.tb, s.Replica().awaitReply("role:master", "INFO", "replication"))
}

// AwaitSwitch waits until the sentinel has told its clients of the new primary.
func (s *RedisSentinel) AwaitSwitch() {
	old, next := s.Primary(), s.Replica()
	// The master's record changes last, together with the +switch-master message.
	report(s.sentinel.tb, s.sentinel.awaitReply(" port "+next.port+" ", "SENTINEL", "MASTER", s.MasterName))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.primary, s.replica = next, old
}
