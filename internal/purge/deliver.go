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
	"github.com/corral/corral/internal/store"
)

// deliver does jobs, which are of one kind, and returns those that are not done. It announces a job
// that is only partly done just the first time, so that replays do not keep emptying local tiers.
func (p *Purger) deliver(ctx context.Context, jobs []job, first bool) (undone []job, readers []fleet.Profile, err error) {
	lag := p.Lag()
	for i := range jobs {
		lag = max(lag, jobs[i].hold)
	}
	result := p.write(ctx, jobs, lag, first)
	if !result.logged {
		return jobs, nil, result.err
	}
	readers, err = p.Fleet.Announce(ctx, result.message)
	if err != nil {
		return jobs, nil, err
	}
	for _, server := range result.servers {
		if err := p.Recovery.Protect(ctx, server, p.Fleet.AskForBeat); err != nil {
			return jobs, nil, err
		}
	}
	if p.learnLag(readers) > lag {
		for i := range jobs {
			jobs[i].left = store.AllCopies
		}
		return p.deliver(ctx, jobs, first)
	}
	return slices.DeleteFunc(slices.Clone(jobs), job.dropped), readers, result.err
}

// written is how far a write to Redis got.
type written struct {
	err     error
	servers []string // those that confirmed a part of it
	// logged reports that the Bloom filter's log has message, which may now be announced.
	logged  bool
	message fleet.Message
}

func (w *written) confirmedBy(server string) {
	if !slices.Contains(w.servers, server) {
		w.servers = append(w.servers, server)
	}
}

// write deletes what is left of jobs, which are of one kind. Then it brings those that are deleted, or
// with partial all, to the Bloom filter's log and to this instance's memory.
func (p *Purger) write(ctx context.Context, jobs []job, lag time.Duration, partial bool) (result written) {
	if err := ctx.Err(); err != nil {
		return written{err: err}
	}
	attempt := p.recent.begin(jobs)
	defer func() { p.recent.end(attempt, result.servers != nil) }()
	p.drop(ctx, jobs, lag, &result)
	told := jobs
	if !partial {
		told = slices.DeleteFunc(slices.Clone(jobs), func(j job) bool { return !j.dropped() })
	}
	if ctx.Err() != nil || len(told) == 0 {
		result.err = cmp.Or(ctx.Err(), result.err)
		return result
	}

	result.message = message(jobs[0].kind, told)
	ops := []link.Op{filter.LogOp(p.Store.Space, result.message, store.ReplicaLagUntil(lag))}
	err := p.Store.Link.Do(ctx, ops)
	if err == nil {
		err = ops[0].Err
	}
	p.Fleet.Apply(result.message)
	if err != nil {
		result.err = err
		return result
	}
	result.confirmedBy(ops[0].Server)
	result.logged = true
	return result
}

// part is the copies of a job that one op deletes.
type part struct {
	job    *job
	copies store.CopySet
}

// drop deletes what is left of each job in Redis.
func (p *Purger) drop(ctx context.Context, jobs []job, lag time.Duration, result *written) {
	ops, parts := p.dropOps(jobs, lag)
	result.err = p.Store.Link.Do(ctx, ops)
	if result.err != nil {
		return
	}
	var waited []uint64
	voided := false
	for i, part := range parts {
		if ops[i].Err != nil {
			result.err = cmp.Or(result.err, ops[i].Err)
			continue
		}
		part.job.left &^= part.copies
		result.confirmedBy(ops[i].Server)
		if part.job.kind != fleet.Keys {
			voided = true
		} else if ops[i].Int() == 1 {
			waited = append(waited, keyspace.KeyHash([]byte(ops[i].Key)))
		}
	}
	if voided || waited != nil {
		p.Fleet.Wake(waited)
	}
}

func (p *Purger) dropOps(jobs []job, lag time.Duration) ([]link.Op, []part) {
	ops, parts := make([]link.Op, 0, len(jobs)), make([]part, 0, len(jobs))
	for i := range jobs {
		j := &jobs[i]
		if j.kind == fleet.Keys {
			if !j.dropped() {
				ops, parts = append(ops, store.DropEntry(j.text, lag)), append(parts, part{j, j.left})
			}
			continue
		}
		j.left &= p.Store.Copies()
		for copyIndex := range uint8(keyspace.Copies) {
			if !j.left.Has(copyIndex) {
				continue
			}
			key := p.Store.Space.Generation(copyIndex)
			if j.kind == fleet.Tags {
				key = p.Store.Space.Tag(copyIndex, j.text)
			}
			ops, parts = append(ops, store.DropGeneration(key, lag)), append(parts, part{j, 1 << copyIndex})
		}
	}
	return ops, parts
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
