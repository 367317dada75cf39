package corralbinlog

import (
	"context"
	"crypto/rand"
	_ "embed" // the scripts
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	leaseTime     = 3 * time.Second
	checkpointTTL = 24 * time.Hour
	redisTimeout  = time.Second
)

// Each script has one key, and does no harm if it runs twice or late. Even reads are scripts, since a
// client may send GET to a replica.
var (
	//go:embed lease.lua
	leaseSource string
	leaseScript = redis.NewScript(leaseSource)
	//go:embed checkpoint.lua
	checkpointSource string
	checkpointScript = redis.NewScript(checkpointSource)
)

var errCheckpointMoved = errors.New("the position in Redis is not the one that this instance stored")

// store keeps the lease and the checkpoint in Redis. The lease only saves work: two leaders at once are
// safe, since each stores only what it has delivered.
type store struct {
	rdb                     redis.UniversalClient
	leaseKey, checkpointKey string
	token                   string
	// stored is the checkpoint's text as it was last seen in Redis.
	stored string
}

func newStore(rdb redis.UniversalClient, name string, rules []*Rule) *store {
	prefix := rules[0].target.Stats().Prefix
	for _, r := range rules {
		prefix = min(prefix, r.target.Stats().Prefix) // the same choice in whatever order the rules come
	}
	home := prefix + "corral:{" + name + "}:binlog:" + digest(rules)
	return &store{rdb: rdb, leaseKey: home + ":lease", checkpointKey: home + ":position", token: rand.Text()}
}

// lead takes or renews the lease, and reports whether this instance has it.
func (s *store) lead(ctx context.Context) (bool, error) {
	holder, err := s.run(ctx, leaseScript, s.leaseKey, s.token, leaseTime.Milliseconds())
	if redis.IsOOMError(err) {
		// A full Redis stores no lease, but it still serves old rows and takes invalidations.
		return true, nil
	}
	return holder == s.token, err
}

func (s *store) resign(ctx context.Context) {
	_, _ = s.run(ctx, leaseScript, s.leaseKey, s.token, 0) // otherwise the lease runs out
}

// load returns the zero checkpoint if Redis has none that can be read.
func (s *store) load(ctx context.Context) (c checkpoint, err error) {
	s.stored, err = s.run(ctx, checkpointScript, s.checkpointKey)
	if err != nil || json.Unmarshal([]byte(s.stored), &c) != nil {
		return checkpoint{}, err
	}
	return c, nil
}

// save fails with errCheckpointMoved if Redis has lost the last checkpoint, and so perhaps the
// invalidations that came before it.
func (s *store) save(ctx context.Context, c checkpoint) error {
	text, err := json.Marshal(c)
	if err != nil {
		return err
	}
	found, err := s.run(ctx, checkpointScript, s.checkpointKey, s.stored, string(text), checkpointTTL.Milliseconds())
	if err != nil {
		return err
	}
	if found != string(text) {
		return errCheckpointMoved
	}
	s.stored = found
	return nil
}

// run waits no longer than redisTimeout. By default go-redis does not end a call with its context.
func (s *store) run(ctx context.Context, script *redis.Script, key string, args ...any) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	reply := make(chan *redis.Cmd, 1)
	go func() { reply <- script.Run(ctx, s.rdb, []string{key}, args...) }()
	select {
	case cmd := <-reply:
		if cmd.Err() != nil {
			return "", fmt.Errorf("reach Redis: %w", cmd.Err())
		}
		return cmd.Text()
	case <-ctx.Done():
		return "", fmt.Errorf("reach Redis: %w", ctx.Err())
	}
}
