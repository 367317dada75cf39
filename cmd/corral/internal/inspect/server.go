package inspect

import (
	"context"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// maxRecordKeys is how many keys a Cluster node's record may be under, as in package recovery.
const maxRecordKeys = 4096

// checkServer reads the record that package recovery keeps on the entry's node. After a restart or a failover
// the generation keys look right until a Loader has connected and deleted them.
func (c *checker) checkServer(ctx context.Context) objection {
	node := c.clients[c.node]
	record, err := readRecord(ctx, node, c.space.Prefix)
	if err != nil {
		return c.unreadable("the node's record of restarts", err)
	}
	if len(record) == 0 {
		return objection{}
	}
	if voided := record["voided"]; voided != "" && voided != record["cache:"+c.space.Name] {
		return objection{Invalidated, "Redis came back with older data, and the first Loader of this name to connect will discard it"}
	}
	same, err := isServer(ctx, node, record["server"])
	switch {
	case err != nil:
		return c.unreadable("the server's identity", err)
	case !same || record["deadline"] != "0":
		return objection{Unknown, "this server is a replica, or has restarted or taken over, and no Loader has accepted its data yet"}
	}
	return objection{}
}

// readRecord follows no redirection: the node's record is under the first of its possible keys that it holds.
func readRecord(ctx context.Context, node *redis.Client, prefix string) (record map[string]string, err error) {
	for i := range maxRecordKeys {
		record, err = node.HGetAll(ctx, prefix+"corral:{#"+strconv.Itoa(i)+"}:server").Result()
		if _, elsewhere := redis.IsMovedError(err); !elsewhere {
			break
		}
	}
	return record, err
}

// isServer takes a run id, or the marker that a Loader without the right to INFO leaves in the script cache.
func isServer(ctx context.Context, node *redis.Client, id string) (bool, error) {
	if marker, ok := strings.CutPrefix(id, "script:"); ok {
		digest, _, _ := strings.Cut(marker, ":")
		cached, err := node.ScriptExists(ctx, digest).Result()
		return len(cached) == 1 && cached[0], err
	}
	info, err := node.Info(ctx, "server").Result()
	return strings.Contains(info, "run_id:"+id), err
}
