package corralbinlog

import (
	"context"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/corral/corral/internal/tasks"
)

const (
	// maxQueued bounds the bytes that wait for delivery, beside the last transaction to come.
	maxQueued           = maxChanges
	transactionOverhead = 512
)

// transaction is what the binlog holds between two positions.
type transaction struct {
	changes
	end checkpoint
	// isCommit is false for one that only marks a position, such as the start of a file.
	isCommit bool
	gtid     *replication.GTIDEvent // on MySQL with GTIDs
	xid      string                 // of an XA COMMIT
}

func (t *transaction) weight() int { return t.size + transactionOverhead }

// queue holds the transactions that have been read and not yet delivered, in the order of the log.
type queue struct {
	// urgent is signalled when there is something to invalidate, and room when there may be room.
	urgent, room chan struct{}

	mu     sync.Mutex
	items  []*transaction
	weight int
	stuck  bool
}

func newQueue() *queue { return &queue{urgent: make(chan struct{}, 1), room: make(chan struct{}, 1)} }

// put waits for room.
func (q *queue) put(ctx context.Context, t *transaction) error {
	for !q.tryPut(t) {
		tasks.Signal(q.urgent)
		if !tasks.Sleep(ctx, time.Second, q.room) {
			return ctx.Err()
		}
	}
	return nil
}

func (q *queue) tryPut(t *transaction) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.weight >= maxQueued {
		// A fence may need later transactions to prove an earlier one, so a stuck queue takes them without their keys.
		if !q.stuck || q.weight >= 3*maxQueued {
			return false
		}
		t.dropKeys()
	}
	q.items = append(q.items, t)
	q.weight += t.weight()
	if !t.empty() {
		tasks.Signal(q.urgent)
	}
	return true
}

// peek returns the transactions, which stay in the queue.
func (q *queue) peek() []*transaction {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.items
}

// remove takes out the first n. stuck says that the fence has let none through for a long time.
func (q *queue) remove(n int, stuck bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range q.items[:n] {
		q.weight -= t.weight()
	}
	clear(q.items[:n])
	q.items, q.stuck = q.items[n:], stuck
	tasks.Signal(q.room)
}
