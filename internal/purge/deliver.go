package purge

import (
	"context"
	"slices"
	"time"

	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/store"
)

// delivery is how far one attempt at some jobs got. Each job says which of its copies are left.
type delivery struct {
	// announced reports that every member has heard of the jobs that were deleted.
	announced bool
	readers   []fleet.Profile
	err       error
}

// undone returns those of jobs that have to be tried again.
func (d *delivery) undone(jobs []job) []job {
	switch {
	case d.err == nil:
		return nil
	case d.announced:
		return slices.DeleteFunc(slices.Clone(jobs), job.dropped)
	}
	return jobs
}

// deliver does jobs, which are of one kind. It announces a job that is only partly done just the first
// time, so that replays do not keep emptying local tiers.
func (p *Purger) deliver(ctx context.Context, jobs []job, first bool) delivery {
	lag := p.Lag()
	for i := range jobs {
		lag = max(lag, jobs[i].hold)
	}
	w := p.write(ctx, jobs, lag, first)
	readers, err := w.awaitMembers(ctx)
	if err != nil {
		return delivery{err: err}
	}
	for _, server := range w.servers {
		if err := p.Recovery.Protect(ctx, server, p.Fleet.AskForBeat); err != nil {
			return delivery{err: err}
		}
	}
	if p.learnLag(readers) > lag {
		for i := range jobs {
			jobs[i].left = store.AllCopies
		}
		return p.deliver(ctx, jobs, first)
	}
	return delivery{announced: true, readers: readers, err: w.err}
}

// Announce logs a message that deletes nothing, and returns once every member has applied it.
func (p *Purger) Announce(ctx context.Context, m fleet.Message) error {
	var w written
	p.logAndPublish(ctx, &w, m)
	_, err := w.awaitMembers(ctx)
	return err
}

// message returns the message for jobs, which are of that kind.
func message(kind fleet.Kind, jobs []job) fleet.Message {
	m := fleet.Message{Kind: kind}
	for i := range jobs {
		switch kind {
		case fleet.Keys:
			m.Hashes = append(m.Hashes, keyspace.KeyHash([]byte(jobs[i].text)))
		case fleet.Tags:
			m.Hashes = append(m.Hashes, keyspace.TagHash(jobs[i].text))
		}
	}
	return m
}

// Lag returns the longest replica lag that this instance or a reader has asked for.
func (p *Purger) Lag() time.Duration { return max(p.Own.Lag, time.Duration(p.fleetLag.Load())) }

// learnLag takes the readers' replica lag, so that a writer need not be told it.
func (p *Purger) learnLag(readers []fleet.Profile) (lag time.Duration) {
	for _, reader := range readers {
		lag = max(lag, reader.Lag)
	}
	if readers != nil {
		p.fleetLag.Store(int64(lag))
	}
	return lag
}
