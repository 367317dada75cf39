package recovery

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
)

// surveyEvery is how often Survey looks for shards that have been added.
const surveyEvery = time.Second

// Survey returns nil once the client watches the record of every Cluster shard, and LastVoid speaks for all of
// them. Otherwise it watches only those that it has used. Only the first survey waits, or can fail.
func (t *Tracker) Survey(ctx context.Context) error {
	last, now := time.Duration(t.surveyed.Load()), mono.Now()
	if !t.link.Sharded() || last != 0 && now-last < surveyEvery {
		return nil
	}
	ops, err := t.opForEachShard(ctx)
	if last != 0 {
		t.surveyed.Store(int64(now))
		t.link.Send(ops...)
		return nil
	}
	if err := errors.Join(err, t.link.Do(ctx, ops)); err != nil {
		return err
	}
	if err := link.FirstError(ops); err != nil {
		return err
	}
	t.surveyed.Store(int64(now))
	return nil
}

// opForEachShard returns ops that do nothing but bring about the check of a connection.
func (t *Tracker) opForEachShard(ctx context.Context) (ops []link.Op, unroutable error) {
	seen := map[*link.Node]bool{}
	for index := range maxRecordKeys {
		key := t.recordKey(index)
		node, err := t.link.Route(ctx, key)
		if err != nil {
			return ops, err
		}
		if !seen[node] {
			seen[node], ops = true, append(ops, link.ReadTTL(key))
		}
	}
	return ops, nil
}
