package purge

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// maxWrites is how many of an instance's writes are on their way to Redis at once. The calls that come
// meanwhile share the next one, and so one message and one acknowledgement from each member.
const maxWrites = 2

// maxGroups bounds those that wait, which callers who give up leave behind.
const maxGroups = MaxPending / chunkSize

var errTooManyWaiting = errors.New("too many invalidations are waiting for Redis")

// groups holds the calls that wait for their turn to write.
type groups struct {
	mu      sync.Mutex
	writing int
	waiting []*group // oldest first
}

// group is the jobs of several calls, all of one kind and with one hold.
type group struct {
	jobs   []job
	result delivery // final, like jobs, once done is closed
	done   chan struct{}
}

// deliverWithOthers is the first delivery of jobs. Their caller's ctx ends only its own wait.
func (p *Purger) deliverWithOthers(ctx context.Context, jobs []job) delivery {
	g, place, err := p.groups.join(jobs)
	if err != nil {
		return delivery{err: err}
	}
	if g == nil {
		return p.deliverInTurn(ctx, jobs)
	}
	select {
	case <-g.done:
		copy(jobs, g.jobs[place:])
		return g.result
	case <-ctx.Done():
		return delivery{err: ctx.Err()}
	}
}

// deliverInTurn passes the turn on before it waits for the members, so that a silent one holds up no other write.
func (p *Purger) deliverInTurn(ctx context.Context, jobs []job) delivery {
	w := p.write(ctx, jobs, p.lagFor(jobs), true)
	if next := p.groups.passTurn(); next != nil {
		p.Tasks.Go(func() {
			next.result = p.deliverInTurn(context.Background(), next.jobs)
			close(next.done)
		})
	}
	return p.confirm(ctx, w)
}

// join returns the group that has taken copies of jobs, and their place in it. With nil the caller has a turn.
func (q *groups) join(jobs []job) (_ *group, place int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.writing < maxWrites {
		q.writing++
		return nil, 0, nil
	}
	fits := func(g *group) bool {
		return g.jobs[0].kind == jobs[0].kind && g.jobs[0].hold == jobs[0].hold && len(g.jobs)+len(jobs) <= chunkSize
	}
	at := slices.IndexFunc(q.waiting, fits)
	if at < 0 && len(q.waiting) == maxGroups {
		return nil, 0, errTooManyWaiting
	}
	if at < 0 {
		at, q.waiting = len(q.waiting), append(q.waiting, &group{done: make(chan struct{})})
	}
	g := q.waiting[at]
	place, g.jobs = len(g.jobs), append(g.jobs, jobs...)
	return g, place, nil
}

// passTurn returns the group that writes next, or nil.
func (q *groups) passTurn() *group {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.writing--
		return nil
	}
	next := q.waiting[0]
	q.waiting = slices.Delete(q.waiting, 0, 1)
	return next
}
