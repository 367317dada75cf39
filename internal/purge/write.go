package purge

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/filter"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// apartFor is how long deletes travel by themselves after Redis has refused them in one command.
const apartFor = 10 * time.Second

// written is a write to Redis, and how far it got.
type written struct {
	jobs []job // of one kind
	lag  time.Duration

	err     error
	servers []string // those that confirmed a part of it
	// announcement is nil unless it was published after the deletes and the log had succeeded. Call End on it.
	announcement      *fleet.Announcement
	roster, published *link.Op
}

func (w *written) confirmedBy(server string) {
	if !slices.Contains(w.servers, server) {
		w.servers = append(w.servers, server)
	}
}

// write deletes what is left of jobs, appends them to the change log, and publishes them. It sends all three
// steps together where it can. A pipeline keeps their order but not their success, so a step that did not
// follow the success of those before it is taken again. With partial, jobs that are not wholly deleted are logged
// and published too.
func (p *Purger) write(ctx context.Context, jobs []job, lag time.Duration, partial bool) *written {
	w := &written{jobs: jobs, lag: lag, err: ctx.Err()}
	if w.err != nil {
		return w
	}
	attempt := p.recent.begin(jobs)
	defer func() { p.recent.end(attempt, w.servers != nil) }()
	if partial && lag == 0 && !p.Store.Link.Sharded() && int64(mono.Now()) >= p.apartUntil.Load() {
		p.writeAtOnce(ctx, w)
	}
	if w.announcement != nil || w.err != nil {
		return w
	}
	p.drop(ctx, w)
	told := jobs
	if !partial {
		told = slices.DeleteFunc(slices.Clone(jobs), func(j job) bool { return !j.dropped() })
	}
	if ctx.Err() != nil || len(told) == 0 {
		w.err = cmp.Or(ctx.Err(), w.err)
		return w
	}
	p.logAndPublish(ctx, w, message(jobs[0].kind, told))
	return w
}

// writeAtOnce takes one round trip. If that leaves w with neither an announcement nor an error, the steps
// are to be taken one by one.
func (p *Purger) writeAtOnce(ctx context.Context, w *written) {
	keys := make([]string, len(w.jobs))
	for i := range w.jobs {
		keys[i] = p.redisKey(&w.jobs[i], 0)
	}
	m := message(w.jobs[0].kind, w.jobs)
	drop, check := p.Store.DropAll(keys)
	ops, err := p.publish(ctx, w, m, drop, check, filter.LogOp(p.Store.Space, m, 0))
	if err != nil {
		w.withdraw()
		w.err = err
		return
	}
	waited, gone := store.Dropped(&ops[0], &ops[1])
	switch err := ops[0].Err; {
	case err == nil:
		w.confirmedBy(ops[0].Server)
		p.wake(m, waited)
	case link.Refused(err):
		p.apartUntil.Store(int64(mono.Now() + apartFor))
	default:
		w.err = err
	}
	if !gone || ops[2].Err != nil || !link.InOrder(ops) {
		w.withdraw()
		return
	}
	for i := range w.jobs {
		w.jobs[i].left = 0
	}
	p.Fleet.Apply(m)
}

// logAndPublish brings m to the change log, to the members and to this instance's memory.
func (p *Purger) logAndPublish(ctx context.Context, w *written, m fleet.Message) {
	defer p.Fleet.Apply(m)
	ops, err := p.publish(ctx, w, m, filter.LogOp(p.Store.Space, m, store.ReplicaLagUntil(w.lag)))
	if err == nil {
		err = ops[0].Err
	}
	if err == nil {
		w.confirmedBy(ops[0].Server)
	}
	if err == nil && !link.InOrder(ops) {
		w.withdraw()
		_, err = p.publish(ctx, w, m)
	}
	if err != nil {
		w.withdraw()
		w.err = err
	}
}

// publish sends some ops and then an announcement of m, in one round trip. It returns all of them.
func (p *Purger) publish(ctx context.Context, w *written, m fleet.Message, before ...link.Op) ([]link.Op, error) {
	w.announcement = p.Fleet.NewAnnouncement(m)
	roster, publish := w.announcement.Ops()
	ops := append(before, roster, publish)
	w.roster, w.published = &ops[len(before)], &ops[len(before)+1]
	return ops, p.Store.Link.Do(ctx, ops)
}

// awaitMembers ends w's announcement, and returns the readers' profiles. If there is none, it returns why.
func (w *written) awaitMembers(ctx context.Context) ([]fleet.Profile, error) {
	if w.announcement == nil {
		return nil, w.err
	}
	defer w.announcement.End()
	return w.announcement.Await(ctx, w.roster, w.published)
}

// withdraw gives up an announcement that came too early: its acknowledgements do not count.
func (w *written) withdraw() {
	w.announcement.End()
	w.announcement = nil
}

// wake tells those who wait for the leases that m has revoked. For keys, waited says which have any.
func (p *Purger) wake(m fleet.Message, waited []int64) {
	if m.Kind != fleet.Keys {
		p.Fleet.Wake(nil)
		return
	}
	var hashes []uint64
	for i, hadWaiters := range waited {
		if hadWaiters == 1 {
			hashes = append(hashes, m.Hashes[i])
		}
	}
	if hashes != nil {
		p.Fleet.Wake(hashes)
	}
}

// part is the copies of a job that one op deletes.
type part struct {
	job    int
	copies store.CopySet
}

// drop deletes what is left of each job, with a command for each key.
func (p *Purger) drop(ctx context.Context, w *written) {
	ops, parts := p.dropOps(w.jobs, w.lag)
	w.err = p.Store.Link.Do(ctx, ops)
	if w.err != nil {
		return
	}
	waited, anyDropped := make([]int64, len(w.jobs)), false
	for i, part := range parts {
		if ops[i].Err != nil {
			w.err = cmp.Or(w.err, ops[i].Err)
			continue
		}
		w.jobs[part.job].left &^= part.copies
		w.confirmedBy(ops[i].Server)
		waited[part.job], anyDropped = ops[i].Int(), true
	}
	if anyDropped {
		p.wake(message(w.jobs[0].kind, w.jobs), waited)
	}
}

func (p *Purger) dropOps(jobs []job, lag time.Duration) ([]link.Op, []part) {
	ops, parts := make([]link.Op, 0, len(jobs)), make([]part, 0, len(jobs))
	for i := range jobs {
		j := &jobs[i]
		if j.kind == fleet.Keys {
			if !j.dropped() {
				ops, parts = append(ops, store.DropEntry(j.text, lag)), append(parts, part{i, j.left})
			}
			continue
		}
		j.left &= p.Store.Copies()
		for copyIndex := range uint8(keyspace.Copies) {
			if j.left.Has(copyIndex) {
				ops, parts = append(ops, store.DropGeneration(p.redisKey(j, copyIndex), lag)), append(parts, part{i, 1 << copyIndex})
			}
		}
	}
	return ops, parts
}

func (p *Purger) redisKey(j *job, copyIndex uint8) string {
	switch j.kind {
	case fleet.Keys:
		return j.text
	case fleet.Tags:
		return p.Store.Space.Tag(copyIndex, j.text)
	}
	return p.Store.Space.Generation(copyIndex)
}
