package purge

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/tasks"
)

// Calls that come while an instance delivers an invalidation share the next delivery, and so one message and
// one acknowledgement from each member.
const (
	// distantDeliveries may overlap where waiting for one would cost more than the work that it saves.
	distantDeliveries = 4
	// maxGroupWait keeps a silent member or a slow shard from holding up other deliveries.
	maxGroupWait = 5 * time.Millisecond
)

// groups holds the calls that wait for a delivery to end.
type groups struct {
	mu         sync.Mutex
	delivering int
	waiting    []*group
}

// group is the jobs of several calls, all of one kind and with one hold.
type group struct {
	jobs       []job
	result     delivery // final, like jobs, once done is closed
	turn, done chan struct{}
}

// deliverWithOthers is the first delivery of jobs. Their caller's ctx ends only its own wait.
func (p *Purger) deliverWithOthers(ctx context.Context, jobs []job) delivery {
	limit := 1
	if p.Store.Link.Distant() {
		limit = distantDeliveries
	}
	g, place := p.groups.join(jobs, limit)
	if g == nil {
		defer p.groups.end()
		return p.deliver(ctx, jobs, true)
	}
	if place == 0 {
		p.Tasks.Go(func() { p.deliverGroup(g) })
	}
	select {
	case <-g.done:
		copy(jobs, g.jobs[place:])
		return g.result
	case <-ctx.Done():
		return delivery{err: ctx.Err()}
	}
}

func (p *Purger) deliverGroup(g *group) {
	tasks.Sleep(context.Background(), maxGroupWait, g.turn)
	p.groups.begin(g)
	g.result = p.deliver(context.Background(), g.jobs, true)
	p.groups.end()
	close(g.done)
}

// join returns the group that has taken copies of jobs, and their place in it. With nil, the caller
// delivers them itself, and then calls end.
func (q *groups) join(jobs []job, limit int) (_ *group, place int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	at := slices.IndexFunc(q.waiting, func(g *group) bool {
		return g.jobs[0].kind == jobs[0].kind && g.jobs[0].hold == jobs[0].hold && len(g.jobs)+len(jobs) <= chunkSize
	})
	if at < 0 && (q.delivering < limit || len(jobs) == chunkSize) {
		q.delivering++
		return nil, 0
	}
	if at < 0 {
		at, q.waiting = len(q.waiting), append(q.waiting, &group{turn: make(chan struct{}, 1), done: make(chan struct{})})
	}
	g := q.waiting[at]
	place, g.jobs = len(g.jobs), append(g.jobs, jobs...)
	return g, place
}

// begin closes g to further calls.
func (q *groups) begin(g *group) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.delivering++
	q.waiting = slices.DeleteFunc(q.waiting, func(other *group) bool { return other == g })
}

func (q *groups) end() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.delivering--
	for _, g := range q.waiting {
		tasks.Signal(g.turn)
	}
}
