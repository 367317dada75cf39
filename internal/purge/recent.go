package purge

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/corral/corral/internal/filter"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// maxRecent is how many invalidations are remembered. If more are lost, they are repeated as a Clear.
const maxRecent = MaxPending / 2

// recent holds the invalidations that a replica may lack when it becomes the primary.
type recent struct {
	mu      sync.Mutex
	sending map[*write]bool
	done    []*write // oldest first
	count   int      // of the targets in done
	// forgotten and latest are when the last write that was dropped from done, and the last of all, ended.
	forgotten, latest time.Duration
	holdUntil         time.Duration // the end of the longest hold, on the mono clock
}

// write is one attempt to bring targets to Redis.
type write struct {
	targets []target
	// On the mono clock: when it ended, and when its hold does.
	ended, holdUntil time.Duration
}

// begin comes before anything is sent, so that no change of server can fall between a delete and its note.
func (r *recent) begin(jobs []job) *write {
	w := &write{targets: make([]target, len(jobs))}
	for i := range jobs {
		w.targets[i] = jobs[i].target
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sending == nil {
		r.sending = map[*write]bool{}
	}
	r.sending[w] = true
	now := mono.Now()
	for i := range jobs {
		w.holdUntil = max(w.holdUntil, now+jobs[i].hold)
	}
	r.holdUntil = max(r.holdUntil, w.holdUntil)
	return w
}

// end keeps w if Redis has confirmed any part of it. The rest is pending, and will be sent anyway.
func (r *recent) end(w *write, confirmed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.sending, w)
	if !confirmed {
		return
	}
	w.ended = mono.Now()
	r.done, r.count, r.latest = append(r.done, w), r.count+len(w.targets), w.ended
	for r.count > maxRecent {
		r.forgetOldest()
	}
}

func (r *recent) forgetOldest() {
	r.count, r.forgotten = r.count-len(r.done[0].targets), r.done[0].ended
	r.done[0], r.done = nil, r.done[1:]
}

func (r *recent) forgetBefore(horizon time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.done) > 0 && r.done[0].ended < horizon {
		r.forgetOldest()
	}
}

// since returns the targets of the writes that had not ended by then, and of those that still have a hold:
// a void makes up for a lost delete, but not for a lost hold.
func (r *recent) since(then time.Duration) map[target]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.forgotten > max(0, then) {
		return map[target]bool{everything: true}
	}
	targets, now := map[target]bool{}, mono.Now()
	add := func(w *write) {
		for _, t := range w.targets {
			targets[t] = true
		}
	}
	for w := range r.sending {
		add(w)
	}
	for _, w := range r.done {
		if w.ended >= then || w.holdUntil > now {
			add(w)
		}
	}
	return targets
}

func (r *recent) holdLeft() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holdUntil - mono.Now()
}

// LastWrite returns when Redis last confirmed an invalidation, on the mono clock; zero if it never has.
func (p *Purger) LastWrite() time.Duration {
	p.recent.mu.Lock()
	defer p.recent.mu.Unlock()
	return p.recent.latest
}

// Repeat delivers again what a new primary may lack. It waits for no member: package recovery makes
// them drop their copies, and the message is for those of an earlier version.
func (p *Purger) Repeat(ctx context.Context, since time.Duration) (repeated bool, err error) {
	byKind := map[fleet.Kind][]job{}
	for t := range p.recent.since(since) {
		byKind[t.kind] = append(byKind[t.kind], job{target: t, left: store.AllCopies})
	}
	for _, all := range byKind {
		for jobs := range slices.Chunk(all, chunkSize) {
			w := p.write(ctx, jobs, max(p.Lag(), p.recent.holdLeft()), true)
			if w.announcement != nil {
				w.announcement.End()
			}
			if w.err != nil {
				return true, w.err
			}
		}
	}
	return len(byKind) > 0, nil
}

// VoidOps returns the ops that make every entry and the Bloom filter's snapshot unusable.
func (p *Purger) VoidOps() []link.Op {
	ops := []link.Op{filter.LogOp(p.Store.Space, fleet.Message{Kind: fleet.All}, 0)}
	for copyIndex := range uint8(keyspace.Copies) {
		if p.Store.Copies().Has(copyIndex) {
			ops = append(ops, store.DropGeneration(p.Store.Space.Generation(copyIndex), p.Lag()))
		}
	}
	return ops
}
