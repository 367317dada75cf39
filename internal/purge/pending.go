package purge

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/store"
)

// MaxPending is how many invalidations may queue. One more turns them all into a Clear.
const MaxPending = 100_000

var everything = target{kind: fleet.All}

// pending is the queue of undelivered invalidations.
type pending struct {
	count atomic.Int64
	mu    sync.RWMutex
	jobs  map[target]job
	seq   uint64
}

// Pending returns how many invalidations are queued.
func (p *Purger) Pending() int { return int(p.pending.count.Load()) }

// PendingInvalidation reports whether an invalidation of the entry is pending, and where it has yet to arrive.
func (p *Purger) PendingInvalidation(key string, tags []string) (copies store.CopySet, pending bool) {
	if p.Pending() == 0 {
		return 0, false
	}
	p.pending.mu.RLock()
	defer p.pending.mu.RUnlock()
	check := func(t target) {
		if j, ok := p.pending.jobs[t]; ok {
			copies, pending = copies|j.left, true
		}
	}
	check(everything)
	check(target{fleet.Keys, key})
	for _, tag := range tags {
		check(target{fleet.Tags, tag})
	}
	return copies, pending
}

func (q *pending) add(jobs []job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.jobs) == 0 {
		q.jobs = map[target]job{}
	}
	for _, j := range jobs {
		q.seq++
		if old, ok := q.jobs[j.target]; ok {
			j.left, j.hold = j.left|old.left, max(j.hold, old.hold)
		}
		j.seq = q.seq
		q.jobs[j.target] = j
		if len(q.jobs) > MaxPending {
			q.jobs = map[target]job{everything: {target: everything, left: store.AllCopies, hold: j.hold, seq: q.seq}}
		}
	}
	q.count.Store(int64(len(q.jobs)))
}

func (q *pending) list(kind fleet.Kind) (jobs []job) {
	q.mu.RLock()
	defer q.mu.RUnlock()
	for _, j := range q.jobs {
		if j.kind == kind {
			jobs = append(jobs, j)
		}
	}
	return jobs
}

// update records a replay. A target that was queued again meanwhile stays as it is: the replay may
// have come before that write.
func (q *pending) update(tried, undone []job) {
	stays := make(map[target]bool, len(undone))
	for _, j := range undone {
		stays[j.target] = true
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range tried {
		switch {
		case q.jobs[j.target].seq != j.seq:
		case stays[j.target]:
			q.jobs[j.target] = j
		default:
			delete(q.jobs, j.target)
		}
	}
	q.count.Store(int64(len(q.jobs)))
}

// describe names what is queued, for an operator who has to make it good.
func (q *pending) describe() string {
	const shown = 10
	var names []string
	for _, kind := range kinds {
		for _, j := range q.list(kind) {
			names = append(names, map[fleet.Kind]string{
				fleet.All: "a Clear", fleet.Tags: fmt.Sprintf("tag %q", j.text), fleet.Keys: fmt.Sprintf("key %q", j.text),
			}[kind])
			if len(names) > shown {
				return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), q.count.Load()-shown)
			}
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}
