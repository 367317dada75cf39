package link

import (
	"context"
	"net"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/corral/corral/internal/tasks"
)

// endpoint is how the user's client reaches one address.
type endpoint struct {
	user    *redis.Client
	options *redis.Options // the user's, only to be read
	addr    string
	closed  *atomic.Bool
	owned   bool // user was made here, for a redirect, and is to be closed here
}

func newEndpoint(user *redis.Client) *endpoint {
	return &endpoint{user: user, options: user.Options(), addr: user.Options().Addr, closed: closedFlag(user)}
}

// sibling returns an endpoint for another node of the same Cluster. It goes through the user's
// NewClient, which may translate the address.
func (e *endpoint) sibling(addr string, cluster *redis.ClusterOptions) *endpoint {
	options := connectionOptions(e.options)
	options.Addr, options.Dialer, options.DialTimeout = addr, cluster.Dialer, e.options.DialTimeout
	options.TLSConfig, options.Limiter = cluster.TLSConfig, e.options.Limiter
	user := cluster.NewClient(options)
	inherited := hooksOf(e.user)
	for _, hook := range inherited[min(len(hooksOf(user)), len(inherited)):] {
		user.AddHook(hook)
	}
	sibling := newEndpoint(user)
	sibling.owned = true
	return sibling
}

func (e *endpoint) sentinel() bool { return e.addr == "FailoverClient" }

func (e *endpoint) protocol() int { return e.options.Protocol }

// dial opens a socket the way the user's client does, which covers TLS and asking Sentinel.
func (e *endpoint) dial(ctx context.Context) (conn net.Conn, err error) {
	if limit := e.options.DialTimeout; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	err = tasks.Protect(func() (err error) {
		dial := redis.DialHook(e.options.Dialer)
		for _, hook := range slices.Backward(hooksOf(e.user)) {
			if wrapped := hook.DialHook(dial); wrapped != nil {
				dial = wrapped
			}
		}
		conn, err = dial(ctx, e.options.Network, e.addr)
		return err
	})
	return conn, err
}

// connectionOptions returns the options of a go-redis client that logs in as the user's does, and
// does nothing on its own: it has one connection, and no time limit, retry, cache or handover.
func connectionOptions(user *redis.Options) *redis.Options {
	return &redis.Options{
		Network: user.Network, Addr: user.Addr, Protocol: user.Protocol, DB: user.DB, OnConnect: user.OnConnect,
		Username: user.Username, Password: user.Password, AuthEmptyPassword: user.AuthEmptyPassword,
		CredentialsProvider:          user.CredentialsProvider,
		CredentialsProviderContext:   user.CredentialsProviderContext,
		StreamingCredentialsProvider: user.StreamingCredentialsProvider,
		ClientName:                   user.ClientName, DisableIdentity: user.DisableIdentity, IdentitySuffix: user.IdentitySuffix,
		DisableIndentity: user.DisableIndentity, //nolint:staticcheck // users may still set it
		ReadBufferSize:   user.ReadBufferSize, WriteBufferSize: user.WriteBufferSize,

		// With a PoolSize of 1, a single failed dial would start a goroutine that dials for ever.
		PoolSize: 2, MaxActiveConns: 1, PipelinePoolSize: -1, ConnMaxIdleTime: -1,
		ReadTimeout: -2, WriteTimeout: -2, MaxRetries: -1, DialerRetries: 1, OTelRecorder: noMetrics{},
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

// commandHook is a user's hook without its part in dialling, which endpoint.dial has run.
type commandHook struct{ redis.Hook }

func (commandHook) DialHook(next redis.DialHook) redis.DialHook { return next }
