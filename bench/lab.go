package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv"
)

type topology int

const (
	oneRedis topology = iota
	threeShards
	slowLink // one Redis behind a proxy that delays it
	nearLink // the same, as within one data centre
)

// delay returns what the proxy adds in each direction.
func (t topology) delay() time.Duration {
	switch t {
	case slowLink:
		return time.Millisecond // about the least that an idle Go process can sleep
	case nearLink:
		return 250 * time.Microsecond
	}
	return 0
}

// lab holds one workload's servers. It is the testing.TB that testenv asks for, as far as testenv uses one.
type lab struct {
	testing.TB

	addrs  []string             // where contenders connect
	server *testenv.RedisServer // nil on Cluster
	nodes  []*redis.Client      // the harness's own connections

	mu       sync.Mutex
	cleanups []func()
	failure  error
}

// labAborted is the panic by which Fatalf leaves a workload.
type labAborted struct{}

// withLab starts servers, runs f, and stops them again.
func withLab(t topology, f func(*lab) error) (err error) {
	l := &lab{}
	defer func() {
		for _, cleanup := range slices.Backward(l.cleanups) {
			cleanup()
		}
		if p := recover(); p != nil && p != (labAborted{}) {
			panic(p)
		}
		err = errors.Join(err, l.failure)
	}()
	if t == threeShards {
		cluster := testenv.Cluster(l, 0)
		l.addrs = cluster.Addrs
		for _, node := range cluster.Nodes {
			l.nodes = append(l.nodes, node.Client(l))
		}
		return f(l)
	}
	l.server = testenv.Redis(l)
	l.addrs, l.nodes = []string{l.server.Addr}, []*redis.Client{l.server.Client(l)}
	if t.delay() > 0 {
		sharpenTimers(l)
		proxy := testenv.Proxy(l, l.server.Addr)
		proxy.Delay(t.delay())
		l.addrs = []string{proxy.Addr}
	}
	return f(l)
}

func (l *lab) Helper() {}

func (l *lab) Cleanup(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cleanups = append(l.cleanups, f)
}

func (l *lab) Errorf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = errors.Join(l.failure, fmt.Errorf(format, args...))
}

func (l *lab) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	panic(labAborted{})
}

func (l *lab) Skipf(format string, args ...any) { l.Fatalf(format, args...) }

// redisUsage is what the servers have done since they started.
type redisUsage struct{ lookups, cpuSeconds float64 }

func (l *lab) usage() (total redisUsage) {
	for _, node := range l.nodes {
		info := node.InfoMap(context.Background(), "everything")
		figure := func(section, name string) float64 {
			n, err := strconv.ParseFloat(info.Item(section, name), 64)
			if err != nil {
				l.Fatalf("%s in INFO: %v", name, errors.Join(info.Err(), err))
			}
			return n
		}
		total.lookups += figure("Stats", "keyspace_hits") + figure("Stats", "keyspace_misses")
		total.cpuSeconds += figure("CPU", "used_cpu_sys") + figure("CPU", "used_cpu_user")
	}
	return total
}

func (l *lab) flush() {
	for _, node := range l.nodes {
		if err := node.FlushAll(context.Background()).Err(); err != nil {
			l.Fatalf("emptying Redis: %v", err)
		}
	}
}
