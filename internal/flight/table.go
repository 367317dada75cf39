package flight

import (
	"iter"
	"sync"

	"github.com/corral/corral/internal/admit"
	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

// table lists the flights by key. A key has at most three: two whose loads have started, and one that
// takes all later callers.
type table struct {
	buckets [1024]bucket
}

// bucket holds a list of flights, newest first. It may mix keys.
type bucket struct {
	sync.Mutex
	first *flight
}

// listing is what others need to know of a flight. Its bucket's lock guards it.
type listing struct {
	// private keeps the flight out of the table: it loads for one caller, at once and without a lease.
	private bool
	next    *flight

	started      uint64 // the tick at which its load began
	token, stamp uint64 // of its lease
	ticket       store.Ticket
	wake         chan struct{}

	// open says that reads may follow it, and mark is from before its last look; see Follow.
	open bool
	mark fence.Mark

	// filling says that its callers have their answer, and its fill is on its way.
	filling bool
	filled  chan struct{} // made when somebody waits for that
}

func (t *table) lock(hash uint64) *bucket {
	b := &t.buckets[hash%uint64(len(t.buckets))]
	b.Lock()
	return b
}

// of returns the flights of the keys with this hash.
func (b *bucket) of(hash uint64) iter.Seq[*flight] {
	return func(yield func(*flight) bool) {
		for f := b.first; f != nil; f = f.listing.next {
			if f.demand.Hash == hash && !yield(f) {
				return
			}
		}
	}
}

// joinOrStart puts r on a flight, and reports whether that is a new one, which the caller must run.
func (t *table) joinOrStart(r *Read, policy Policy, caller admit.Caller, mayWait bool) (isNew bool) {
	b := t.lock(r.Hash)
	defer b.Unlock()
	private := r.wantsOwn || !mayWait && r.View.Holder() != 0
	for f := range b.of(r.Hash) {
		private = private || !mayWait
		if private || !r.mayJoin(f, policy) {
			continue
		}
		if joined := f.demand.Join(caller); joined {
			r.flight = f
			return false
		}
	}
	f := &flight{
		key: r.Key, policy: policy, origin: r.origin, seen: r.Sighting, answered: make(chan struct{}),
		demand:  admit.Demand{Hash: r.Hash, Text: r.View.Key, Parent: caller.From},
		listing: listing{private: private}, wait: waitHistory{rejected: recordToken(&r.View)},
	}
	f.listing.noteLook(&f.seen)
	f.demand.Join(caller)
	r.flight = f
	if !private {
		f.listing.next, b.first = b.first, f
	}
	return true
}

// leave takes a reader off its flight, which then finds out whether it is still wanted.
func (t *table) leave(r *Read) {
	r.flight.demand.Leave(r.Result == nil)
	t.update(r.flight, func(l *listing) { tasks.Signal(l.wake) })
}

// mayJoin is the join rule. Joining any flight of the key would break the promise about writes: a load
// that began before the read did may have seen a row that has been invalidated since. So a read joins
// only a load that starts after the read began, or one whose lease it has just seen standing in Redis.
func (r *Read) mayJoin(f *flight, policy Policy) bool {
	startsLater := f.listing.started == 0 || f.listing.started > r.began
	return f.demand.Text == r.View.Key && f.policy.Uncached == policy.Uncached &&
		(startsLater || !policy.Reload && r.sawLease(f.listing.token, f.listing.stamp))
}

// update changes f's listing.
func (t *table) update(f *flight, change func(*listing)) {
	b := t.lock(f.demand.Hash)
	defer b.Unlock()
	change(&f.listing)
}

// others returns how many more flights f's key has.
func (t *table) others(f *flight) (count int) {
	b := t.lock(f.demand.Hash)
	defer b.Unlock()
	for other := range b.of(f.demand.Hash) {
		if other != f && other.demand.Text == f.demand.Text {
			count++
		}
	}
	return count
}

// answer wakes the callers of flights that have yet to finish.
func (t *table) answer(flights []*flight) {
	for _, f := range flights {
		t.update(f, func(l *listing) { l.filling = true })
		close(f.answered)
	}
}

// fills returns a channel for each of the key's fills that is on its way, which is closed at its end.
func (t *table) fills(hash uint64) (ends []chan struct{}) {
	b := t.lock(hash)
	defer b.Unlock()
	for f := range b.of(hash) {
		if !f.listing.filling {
			continue
		}
		if f.listing.filled == nil {
			f.listing.filled = make(chan struct{})
		}
		ends = append(ends, f.listing.filled)
	}
	return ends
}

// finish is the one place where flights end.
func (t *table) finish(flights []*flight) {
	for _, f := range flights {
		if !f.listing.private {
			t.remove(f)
		}
		if !f.listing.filling {
			close(f.answered)
		}
		if f.listing.filled != nil {
			close(f.listing.filled)
		}
	}
}

func (t *table) remove(f *flight) {
	hash := f.demand.Hash
	b := t.lock(hash)
	defer b.Unlock()
	at := &b.first
	for *at != f {
		at = &(*at).listing.next
	}
	*at = f.listing.next
	b.wake(hash)
}

func (t *table) wake(hashes []uint64) {
	for _, hash := range hashes {
		b := t.lock(hash)
		b.wake(hash)
		b.Unlock()
	}
	if len(hashes) == 0 {
		t.each(func(l *listing) { tasks.Signal(l.wake) })
	}
}

func (b *bucket) wake(hash uint64) {
	for f := range b.of(hash) {
		tasks.Signal(f.listing.wake)
	}
}

// each calls visit for every flight, under its lock.
func (t *table) each(visit func(*listing)) {
	for i := range t.buckets {
		b := &t.buckets[i]
		b.Lock()
		for f := b.first; f != nil; f = f.listing.next {
			visit(&f.listing)
		}
		b.Unlock()
	}
}
