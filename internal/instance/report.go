package instance

import (
	"log/slog"
	"time"

	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/recovery"
)

// RedisFailed reports a read, claim or fill that Redis failed or refused.
func (in *Instance) RedisFailed(cause error) {
	in.Meter.Emit(meter.Event{Kind: meter.RedisError, Count: 1, Err: cause})
	if !in.Closed() && in.Store.Link.NodesDown() == 0 {
		in.Meter.Log(slog.LevelWarn, "a request to Redis failed; such reads go to the database", "cause", cause)
	}
}

func (in *Instance) redisChanged(addr string, down error) {
	kind := meter.RedisUp
	if down != nil {
		kind = meter.RedisDown
	}
	in.Meter.Emit(meter.Event{Kind: kind, Count: 1, Err: down})
	in.Meter.LogChange(down, "Redis is not answering; its reads go to the database", "Redis is answering again", "node", addr)
}

func (in *Instance) backlogChanged(cause error) {
	in.Meter.LogChange(cause, "invalidations are pending; other instances may serve old rows until they are delivered",
		"no invalidation is pending any more")
}

func (in *Instance) pubSubChanged(cause error) {
	in.Meter.LogChange(cause, "pub/sub is not available: results stay right, but the local tier and the "+
		"Bloom filter are bypassed and waiters poll", "pub/sub is available again")
}

func (in *Instance) reportRecovery(e recovery.Event) {
	switch e {
	case recovery.Recovered:
		in.Meter.Log(slog.LevelInfo, "Redis has a new primary, and the cache was kept")
	case recovery.Voided:
		in.Meter.Log(slog.LevelWarn, "a Redis node may have lost invalidations, so its entries will be loaded again")
	}
}

func (in *Instance) filterBuilt(keys uint64, took time.Duration) {
	in.Meter.Emit(meter.Event{Kind: meter.BloomBuild, Count: 1, Duration: took})
	in.Meter.Log(slog.LevelInfo, "built the Bloom filter", "keys", keys, "took", took)
}

func (in *Instance) filterOpened(cause error) {
	in.Meter.Log(slog.LevelInfo, "the Bloom filter is open until it is rebuilt", "cause", cause)
}

func (in *Instance) filterFailed(what string, cause error) {
	in.Meter.Log(slog.LevelWarn, what, "cause", cause)
}
