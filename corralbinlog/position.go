package corralbinlog

import (
	"cmp"
	"context"
	"math"
	"time"
)

// maxBacklog is the most bytes of binlog that are replayed. Beyond that a Clear makes the cache right sooner.
const maxBacklog = 64 << 20

// position is a place in the binlog between two transactions. It is wider than the protocol's, which wraps at 4 GiB.
type position struct {
	File   string
	Offset uint64
}

// compare orders two positions of one server. The number in a file's name may outgrow its six digits.
func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(len(p.File), len(q.File)), cmp.Compare(p.File, q.File), cmp.Compare(p.Offset, q.Offset))
}

// checkpoint is a position before which everything is delivered. Redis holds it as JSON.
type checkpoint struct {
	position
	// Server and FileCreated tell the file from one of the same name after a failover, a restore or a reset.
	Server      string
	FileCreated uint32
	// AsOf is a time before which every commit is delivered.
	AsOf time.Time
}

// whyNotResume returns the cause of the Clear that must stand in for a replay from stored, or "".
func (c *conn) whyNotResume(ctx context.Context, stored checkpoint) (cause, error) {
	switch {
	case stored.File == "":
		return noPosition, nil
	case stored.Server != c.identity:
		return failover, nil
	case stored.Offset > math.MaxUint32:
		return lostPosition, nil
	}
	files, err := c.query(ctx, "SHOW BINARY LOGS")
	var size uint64
	for _, file := range files {
		if file[0] == stored.File || size > 0 {
			size += number(file[1])
		}
	}
	if size > stored.Offset+maxBacklog {
		return backlog, err
	}
	return "", err
}
