package soak

import (
	"cmp"
	"context"
	"net"

	"github.com/redis/go-redis/v9"
)

// endpoint says how a process reaches Redis. Its fields are exported so that it can be sent to a child.
type endpoint struct {
	// Addrs holds one server, the sentinels of MasterName, or the nodes of a Cluster.
	Addrs      []string
	MasterName string
	// Proxies has the address to dial in place of a server's, which Sentinel or Cluster gives out.
	Proxies                        map[string]string
	ClientName, Username, Password string
}

func direct(addr string) endpoint { return endpoint{Addrs: []string{addr}} }

// connect returns a client whose other options are go-redis's defaults.
func (e endpoint) connect() redis.UniversalClient {
	options := &redis.UniversalOptions{
		Addrs: e.Addrs, MasterName: e.MasterName, ClientName: e.ClientName, Username: e.Username, Password: e.Password,
	}
	if e.Proxies != nil {
		options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, cmp.Or(e.Proxies[addr], addr))
		}
	}
	return redis.NewUniversalClient(options)
}
