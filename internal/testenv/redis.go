package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/corraltest"
)

// RedisServer is a private redis-server process.
type RedisServer struct {
	// Addr is the server's host:port.
	Addr string

	*process
	port string
}

// Redis starts an empty Redis without persistence. The extra arguments are redis-server's, such as
// "--maxmemory", "1mb".
func Redis(tb testing.TB, extraArgs ...string) *RedisServer {
	tb.Helper()
	defaults := []string{"--save", "", "--repl-diskless-sync-delay", "0", "--repl-diskless-load", "swapdb"}
	return startRedis(tb, tempDir(tb), slices.Concat(defaults, extraArgs)...)
}

// AnyRedis returns the address of a private real Redis, or of an embedded one where there is none.
func AnyRedis(tb testing.TB) string {
	tb.Helper()
	if redisProgram.find(tb) == "" {
		return corraltest.New(tb).Addr()
	}
	return Redis(tb).Addr
}

func startRedis(tb testing.TB, dir string, args ...string) *RedisServer {
	tb.Helper()
	binary := redisProgram.findOrSkip(tb)
	port := FreePort(tb)
	s := &RedisServer{Addr: net.JoinHostPort(host, port), port: port}
	argv := slices.Concat([]string{binary}, args, []string{"--bind", host, "--port", port})
	s.process = startProcess(tb, dir, argv, s.answers)
	return s
}

// Client returns a new client with go-redis's default options, closed when the test ends.
func (s *RedisServer) Client(tb testing.TB) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	tb.Cleanup(func() { client.Close() })
	return client
}

// Save writes the snapshot that the next Restart loads.
func (s *RedisServer) Save() { s.mustDo("SAVE") }

// Replica starts a server that follows s.
func (s *RedisServer) Replica(tb testing.TB) *RedisServer {
	tb.Helper()
	replica := Redis(tb)
	s.mustDo("CONFIG", "SET", "repl-diskless-sync", "no") // which holds back the first writes for up to a second
	replica.mustDo("REPLICAOF", host, s.port)
	must(tb, replica.awaitReply("master_link_status:up", "INFO", "replication"))
	must(tb, s.awaitReply(fmt.Sprintf("port=%s,state=online", replica.port), "INFO", "replication"))
	return replica
}

// FallBehind lets a replica of primary get all that has been written so far, and nothing after that.
func (s *RedisServer) FallBehind(primary *RedisServer) {
	written := primary.infoField("master_repl_offset")
	report(s.tb, await("the replica "+s.Addr, func() error {
		if has := s.infoField("slave_repl_offset"); has < written {
			return fmt.Errorf("it has %d of %d bytes", has, written)
		}
		return nil
	}))
	s.mustDo("CONFIG", "SET", "masterauth", "a password that the primary does not take")
	s.mustDo("CLIENT", "KILL", "TYPE", "master")
}

// Promote makes a replica a primary, outside Sentinel and Cluster.
func (s *RedisServer) Promote() { s.mustDo("REPLICAOF", "NO", "ONE") }

func (s *RedisServer) infoField(name string) int64 {
	_, rest, _ := strings.Cut(s.mustDo("INFO", "replication"), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	n, _ := strconv.ParseInt(value, 10, 64)
	return n
}

func (s *RedisServer) answers() error {
	// go-redis would log each refused attempt, and pause after it.
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return err
	}
	conn.Close()
	_, err = s.do("PING")
	if redis.IsAuthError(err) {
		return nil
	}
	return err
}

// admin runs f on a connection of its own, so that none is left to show in the server's statistics.
func admin[T any](s *RedisServer, f func(context.Context, *redis.Client) (T, error)) (T, error) {
	client := redis.NewClient(&redis.Options{Addr: s.Addr, Protocol: 2, MaxRetries: -1, ReadTimeout: patience})
	defer client.Close()
	return f(context.Background(), client)
}

// do runs one command and returns its reply as text.
func (s *RedisServer) do(args ...any) (string, error) {
	reply, err := admin(s, func(ctx context.Context, c *redis.Client) (any, error) {
		return c.Do(ctx, args...).Result()
	})
	if err != nil && !errors.Is(err, redis.Nil) {
		return "", fmt.Errorf("%v on %s: %w", args, s.Addr, err)
	}
	return fmt.Sprint(reply), nil
}

func (s *RedisServer) mustDo(args ...any) string {
	s.tb.Helper()
	reply, err := s.do(args...)
	must(s.tb, err)
	return reply
}

// awaitReply repeats a command until its reply contains want.
func (s *RedisServer) awaitReply(want string, args ...any) error {
	return await(fmt.Sprintf("%q from %s", want, s.Addr), func() error {
		reply, err := s.do(args...)
		if err == nil && !strings.Contains(reply, want) {
			return fmt.Errorf("%v gave %s", args, reply)
		}
		return err
	})
}

// awaitReplicas waits until n replicas follow the server's writes. It empties the server.
func (s *RedisServer) awaitReplicas(n int) error {
	return await("the replicas of "+s.Addr, func() error {
		acked, err := admin(s, func(ctx context.Context, c *redis.Client) (int64, error) {
			// FLUSHALL is replicated even when there is nothing to flush, and needs no slot.
			if err := c.FlushAll(ctx).Err(); err != nil {
				return 0, err
			}
			return c.Do(ctx, "WAIT", n, 50).Int64()
		})
		if err == nil && acked < int64(n) {
			return fmt.Errorf("%d of %d in step", acked, n)
		}
		return err
	})
}

func (s *RedisServer) isLivePrimary() bool {
	if !s.running() {
		return false
	}
	info, _ := s.do("INFO", "replication")
	return strings.Contains(info, "role:master")
}
