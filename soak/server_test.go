package soak

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv"
)

// server is a Redis process, and what an operator can do to it.
type server struct {
	*testenv.RedisServer
	t     *testing.T
	admin *redis.Client
}

func manage(t *testing.T, processes ...*testenv.RedisServer) (servers []*server) {
	for _, p := range processes {
		// go-redis stops dialing for a second after as many failures as the pool has places.
		admin := redis.NewClient(&redis.Options{Addr: p.Addr, PoolSize: 10_000, DialerRetries: 1, ReadTimeout: patience})
		t.Cleanup(func() { admin.Close() })
		servers = append(servers, &server{p, t, admin})
	}
	return servers
}

func (s *server) do(args ...any) {
	s.t.Helper()
	if err := s.admin.Do(ctx, args...).Err(); err != nil {
		s.t.Fatalf("%v on %s: %v", args, s.Addr, err)
	}
}

// info returns fields of INFO, all from one process. There are none if the server is dead.
func (s *server) info(sections ...string) map[string]string {
	fields, pipe := map[string]string{}, s.admin.Pipeline()
	for _, section := range sections {
		pipe.Info(ctx, section)
	}
	replies, _ := pipe.Exec(ctx)
	for _, reply := range replies {
		for line := range strings.Lines(reply.(*redis.StringCmd).Val()) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
			fields[name] = value
		}
	}
	return fields
}

func (s *server) figure(section, name string) int {
	s.t.Helper()
	n, err := strconv.Atoi(s.info(section)[name])
	must(s.t, err)
	return n
}

// has returns an error unless a field of INFO has this value.
func (s *server) has(section, name, want string) error {
	if got := s.info(section)[name]; got != want {
		return fmt.Errorf("%s has %s:%s, not %s", s.Addr, name, got, want)
	}
	return nil
}

func (s *server) isPrimary() error { return s.has("replication", "role", "master") }

// follows returns an error unless the server is a replica that is getting the primary's writes.
func (s *server) follows(primary *server) error {
	info := s.info("replication")
	if net.JoinHostPort(info["master_host"], info["master_port"]) != primary.Addr || info["master_link_status"] != "up" {
		return fmt.Errorf("%s does not follow %s: %v", s.Addr, primary.Addr, info)
	}
	return primary.isPrimary()
}

func (s *server) hostAndPort() (host, port string) {
	host, port, err := net.SplitHostPort(s.Addr)
	must(s.t, err)
	return host, port
}

func (s *server) follow(primary *server) {
	host, port := primary.hostAndPort()
	s.do("REPLICAOF", host, port)
}

func (s *server) flush() { s.do("FLUSHALL") }

// snapshot waits if Redis is saving by itself.
func (s *server) snapshot() { eventually(s.t, func() error { return s.admin.Save(ctx).Err() }) }

// ownTag returns a hash tag that puts a key on this primary, or "" if it takes no keys at present.
func (s *server) ownTag() string {
	for i := range 100 {
		if tag := fmt.Sprintf("{%d}", i); s.admin.Exists(ctx, tag).Err() == nil {
			return tag
		}
	}
	return ""
}
