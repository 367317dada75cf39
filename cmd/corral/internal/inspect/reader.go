package inspect

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cmd/corral/internal/target"
)

const maxRedirects = 5

// reader follows a Cluster's redirections, which spares it from knowing whether there is a Cluster.
type reader struct {
	to      *target.Redis
	clients map[string]*redis.Client
	addr    string // of the node that answered last
	asking  bool
}

func newReader(to *target.Redis) *reader {
	return &reader{to: to, clients: map[string]*redis.Client{}, addr: to.Addr()}
}

func (r *reader) close() {
	for _, client := range r.clients {
		client.Close()
	}
}

func (r *reader) client() *redis.Client {
	if r.clients[r.addr] == nil {
		r.clients[r.addr] = r.to.Client(r.addr)
	}
	return r.clients[r.addr]
}

func (r *reader) do(ctx context.Context, args ...any) (reply *redis.Cmd) {
	for range maxRedirects {
		reply = r.send(ctx, args)
		if addr, moved := redis.IsMovedError(reply.Err()); moved {
			r.addr, r.asking = addr, false
		} else if addr, moving := redis.IsAskError(reply.Err()); moving {
			r.addr, r.asking = addr, true
		} else {
			break
		}
	}
	return reply
}

func (r *reader) send(ctx context.Context, args []any) *redis.Cmd {
	if !r.asking {
		return r.client().Do(ctx, args...)
	}
	pipe := r.client().Pipeline()
	pipe.Do(ctx, "ASKING")
	reply := pipe.Do(ctx, args...)
	_, _ = pipe.Exec(ctx) // the reply has the error
	return reply
}

// get returns "" for a key that holds no string, as a Loader's read does.
func (r *reader) get(ctx context.Context, key string) (string, error) {
	text, err := r.do(ctx, "GET", key).Text()
	if errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "WRONGTYPE") {
		return "", nil
	}
	return text, err
}
