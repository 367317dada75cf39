package target

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cmd/corral/internal/show"
)

// Connect returns a client that can write any key: one for the whole Cluster, if the server is part of one.
func (r *Redis) Connect(ctx context.Context) (redis.UniversalClient, error) {
	seed := r.Client(r.Addr())
	clustered, err := inCluster(ctx, seed)
	if err == nil && !clustered {
		return seed, nil
	}
	seed.Close()
	if err != nil {
		return nil, r.Failure("use", r.Addr(), err)
	}
	o := r.options
	return redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{o.Addr}, Username: o.Username, Password: o.Password, TLSConfig: o.TLSConfig,
		DialerRetries: o.DialerRetries, DialTimeout: o.DialTimeout, ReadTimeout: o.ReadTimeout, WriteTimeout: o.WriteTimeout,
		ContextTimeoutEnabled: true, Protocol: o.Protocol, DisableIdentity: true,
	}), nil
}

// inCluster asks with HELLO, which needs no permission. It refuses a server that leads to no primary.
func inCluster(ctx context.Context, client *redis.Client) (bool, error) {
	hello, err := client.Do(ctx, "HELLO", client.Options().Protocol).Slice()
	if _, refused := errors.AsType[redis.Error](err); refused && !redis.IsAuthError(err) { // a proxy, or an old server
		return client.Do(ctx, "CLUSTER", "SLOTS").Err() == nil, nil
	}
	says := func(field, value string) bool {
		at := slices.Index(hello, any(field))
		return at >= 0 && at+1 < len(hello) && hello[at+1] == value
	}
	switch {
	case says("mode", "cluster"):
		return true, nil
	case says("mode", "sentinel"):
		return false, errors.New("it is a sentinel: name the primary instead, which corral doctor tells you")
	case says("role", "replica"):
		return false, errors.New("it is a replica: name its primary instead")
	}
	return false, err
}

// Failure returns the error to print when the command cannot do something at the node addr.
func (r *Redis) Failure(do, addr string, err error) error {
	text, _ := r.Explain(err)
	if redis.IsPermissionError(err) && strings.Contains(text, "key") {
		text += " (if the Loader has WithPrefix, check --prefix)"
	}
	return errors.New(strings.TrimSpace(fmt.Sprintf("cannot %s Redis at %s: %s\n%s", do, show.Text(addr, 100), text, r.TLSHint(err))))
}
