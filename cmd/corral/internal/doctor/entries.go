package doctor

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/store"
)

// fewEntries is how many of a node's entries are read unless nulls are looked for. Reading one counts as a use of it.
const fewEntries = 250

// entryCounts describes the entries of corral's whose start was read.
type entryCounts struct {
	read    int
	tagged  int
	failing int // they hold only a note of failed loads, which Redis counts as a hit
}

func (c *entryCounts) add(more entryCounts) {
	*c = entryCounts{c.read + more.read, c.tagged + more.tagged, c.failing + more.failing}
}

// readEntries reads the start of corral's entries among keys.
func (s *nodeSample) readEntries(ctx context.Context, client *redis.Client, keys []string) error {
	pipe, replies := client.Pipeline(), map[string]*redis.StringCmd{}
	for _, key := range keys {
		_, sampled := s.keys[key]
		k, ours := corralKey(key)
		if sampled && ours && !k.Bookkeeping && (s.wantNulls || s.entries.read+len(replies) < fewEntries) {
			replies[key] = pipe.GetRange(ctx, key, 0, entry.HeadSize-1)
		}
	}
	_, _ = pipe.Exec(ctx) // each reply has its own error
	for key, reply := range replies {
		err := reply.Err()
		optional := redis.IsPermissionError(err) && !s.wantNulls
		if err != nil && !optional && !slotIsMoving(err) && !redis.HasErrorPrefix(err, "WRONGTYPE") {
			return err
		}
		var e entry.Entry
		if e.ParseHead(reply.Val()) == nil {
			s.count(&e, s.keys[key])
		}
	}
	return nil
}

func (s *nodeSample) count(e *entry.Entry, expiry int64) {
	s.entries.read++
	if len(e.Records()) == 0 {
		if e.Failures > 0 {
			s.entries.failing++
		}
		return
	}
	record := &e.Records()[0]
	if !store.StampHasTags(record.Stamp, nil) {
		s.entries.tagged++
	}
	if record.Null {
		s.nullAges = append(s.nullAges, record.Ends()-record.LoadedAt-expiry) // needs no agreement between clocks
	}
}
