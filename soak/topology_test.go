package soak

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv"
)

// topology is one way to deploy Redis.
type topology interface {
	servers() []*server
	// connect returns the way in for one process, through proxies of its own.
	connect() route
	// settle repairs what a fault has left, and returns once a failover is possible again.
	settle()
	// pick returns a primary, and the replica that would replace it.
	pick(*rand.Rand) shard
	// handOver makes the replica the primary on request, while the old one runs. It calls meanwhile when
	// writes to the old one are the most likely to be lost.
	handOver(s shard, meanwhile func())
	// replaceDead returns once the replica has taken the place of a primary that was killed.
	replaceDead(shard)
	// faults returns those that only this topology has.
	faults() []fault
}

type shard struct{ primary, replica *server }

type route struct {
	endpoint
	proxies []*testenv.FaultProxy
}

// routeTo puts a proxy before each of servers.
func routeTo(t *testing.T, e endpoint, servers []*server) route {
	r := route{endpoint: e}
	r.Proxies = map[string]string{}
	for _, s := range servers {
		proxy := testenv.Proxy(t, s.Addr)
		r.proxies, r.Proxies[s.Addr] = append(r.proxies, proxy), proxy.Addr
	}
	return r
}

// single is one Redis behind an address that can move to a standby, as a hosted service's does.
type single struct {
	t *testing.T
	shard
	proxies []*testenv.FaultProxy
}

func startSingle(t *testing.T) topology {
	const defaultSnapshots = "3600 1 300 100 60 10000"
	servers := manage(t, testenv.Redis(t, "--save", defaultSnapshots), testenv.Redis(t, "--save", defaultSnapshots))
	return &single{t: t, shard: shard{servers[0], servers[1]}}
}

func (s *single) servers() []*server { return []*server{s.primary, s.replica} }

func (s *single) connect() route {
	proxy := testenv.Proxy(s.t, s.primary.Addr)
	s.proxies = append(s.proxies, proxy)
	return route{direct(proxy.Addr), []*testenv.FaultProxy{proxy}}
}

func (s *single) settle() {
	s.replica.follow(s.primary)
	eventually(s.t, func() error { return s.replica.follows(s.primary) })
}

func (s *single) pick(*rand.Rand) shard { return s.shard }

// handOver leaves connections open to the old primary, which is now a replica.
func (s *single) handOver(_ shard, meanwhile func()) {
	meanwhile()
	s.replica.Promote()
	s.primary.follow(s.replica)
	s.moveAddress()
}

func (s *single) replaceDead(shard) {
	s.replica.Promote()
	s.moveAddress()
}

func (s *single) moveAddress() {
	s.primary, s.replica = s.replica, s.primary
	for _, proxy := range s.proxies {
		proxy.MoveTo(s.primary.Addr)
	}
}

func (s *single) faults() []fault {
	return withEachWriter("address moved, old primary still running", func(f *fleet, old shard, d time.Duration, lastWrites func()) {
		old.replica.Promote()
		time.Sleep(d / 4)
		lastWrites()
		s.moveAddress()
		f.awaitSwitch(old)
	})
}
