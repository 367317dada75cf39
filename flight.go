package corral

import (
	"context"
	"sync"
	"time"

	"github.com/corral/corral/internal/fence"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
)

// flight is this process's attempt to get one key, on behalf of every caller who may share it.
type flight[K comparable, V any] struct {
	subject
	key  K
	want goal
	// private keeps it out of the table: it loads for one caller, at once and without a lease.
	private bool
	// caller is the context of the read that began it, for observers and WithLoadContext only.
	caller context.Context

	view     store.View
	mark     fence.Mark
	lease    store.Lease
	replaces uint64 // the token of the record that was not good enough
	singly   bool   // a batch could not say whether its row exists
	waiting

	// Guarded by the shard's lock.
	next    *flight[K, V]
	started uint64 // the tick at which its load began
	token   uint64
	stamp   uint64
	ticket  store.Ticket
	nudged  chan struct{}

	done   chan struct{}
	result *result[V]
}

// result is how a flight ended.
type result[V any] struct {
	held[V]
	err    error
	source Source
	loaded time.Time

	// The result is current as of tick, and came from the lease with this token and stamp.
	tick, token, stamp uint64
	// unstored is why Redis does not have it, if Redis is to blame.
	unstored error
	// inconclusive sends foreground callers round again: a background flight gave up.
	inconclusive bool
	// uncopyable is set for a value that cannot be copied. It goes to the one caller who locks this.
	uncopyable *sync.Mutex
}

// flights is the flights in the air, by key. A key has at most three: two whose loads have started,
// and one that takes all later callers.
type flights[K comparable, V any] struct {
	shards [64]flightShard[K, V]
}

type flightShard[K comparable, V any] struct {
	sync.Mutex
	byHash map[uint64]*flight[K, V]
}

func (t *flights[K, V]) lock(hash uint64) *flightShard[K, V] {
	s := &t.shards[hash>>58]
	s.Lock()
	return s
}

// board puts r on a flight, and reports whether that is a new one, which the caller must fly.
//
// Joining whatever is in the air would break the promise about writes: a load that began before the
// read did may have seen a row that has been invalidated since. So a read joins only a load that
// starts after it began, or one whose lease it has just seen standing in Redis.
func (t *flights[K, V]) board(ctx context.Context, r *read[K, V], want goal, parent *frame, mayWait bool) (isNew bool) {
	s := t.lock(r.hash)
	defer s.Unlock()
	private := r.wantsOwn || !mayWait && (s.byHash[r.hash] != nil || r.view.Holder() != 0)
	for f := s.byHash[r.hash]; f != nil && !private; f = f.next {
		if f.text == r.view.Key && (f.started == 0 || f.started > r.began || want != wantReload && r.saw(f.token, f.stamp)) {
			r.flight = f
			f.joined(!want.background(), parent)
			return false
		}
	}
	if r.cause != nil {
		ctx = r.cause
	}
	f := &flight[K, V]{
		key: r.key, want: want, caller: ctx, view: r.view, mark: r.mark, replaces: tokenOf(r.view.Record()),
		done: make(chan struct{}),
	}
	f.hash, f.text, f.parent = r.hash, r.view.Key, parent
	if r.flight, f.private = f, private; private {
		return true
	}
	if s.byHash == nil {
		s.byHash = map[uint64]*flight[K, V]{}
	}
	f.next, s.byHash[r.hash] = s.byHash[r.hash], f
	return true
}

func (r *read[K, V]) saw(token, stamp uint64) bool {
	return token != 0 && token == r.view.Holder() && stamp == r.view.HolderStamp()
}

// accepts reports whether res is new enough for r.
func (r *read[K, V]) accepts(res *result[V], want goal) bool {
	switch {
	case res.inconclusive:
		return want.background()
	case res.err != nil:
		return true
	case want != wantReload:
		return res.tick > r.began || r.saw(res.token, res.stamp)
	case res.source == FromRedis:
		return res.tick > r.began && res.token != r.known[0] && res.token != r.known[1]
	default:
		return res.tick > r.began
	}
}

// update runs change under the lock that guards f.
func (t *flights[K, V]) update(f *flight[K, V], change func()) {
	s := t.lock(f.hash)
	defer s.Unlock()
	change()
}

// others returns how many more flights f's key has.
func (t *flights[K, V]) others(f *flight[K, V]) (count int) {
	s := t.lock(f.hash)
	defer s.Unlock()
	for other := s.byHash[f.hash]; other != nil; other = other.next {
		if other != f && other.text == f.text {
			count++
		}
	}
	return count
}

// land ends f with res, unless it has ended.
func (t *flights[K, V]) land(f *flight[K, V], res *result[V]) {
	s := t.lock(f.hash)
	defer s.Unlock()
	if f.result != nil {
		return
	}
	f.result = res
	defer close(f.done)
	if f.private {
		return
	}
	first := s.byHash[f.hash]
	at := &first
	for *at != f {
		at = &(*at).next
	}
	if *at = f.next; first == nil {
		delete(s.byHash, f.hash)
	} else {
		s.byHash[f.hash] = first
		nudge(first)
	}
}

// wake tells the flights of these keys, or with none all flights, to look at Redis again.
func (t *flights[K, V]) wake(hashes []uint64) {
	for _, hash := range hashes {
		s := t.lock(hash)
		nudge(s.byHash[hash])
		s.Unlock()
	}
	if len(hashes) == 0 {
		t.each(func(f *flight[K, V]) { tasks.Signal(f.nudged) })
	}
}

func nudge[K comparable, V any](first *flight[K, V]) {
	for f := first; f != nil; f = f.next {
		tasks.Signal(f.nudged)
	}
}

// each calls visit for every flight, under its lock.
func (t *flights[K, V]) each(visit func(*flight[K, V])) {
	for i := range t.shards {
		s := &t.shards[i]
		s.Lock()
		for _, f := range s.byHash {
			for ; f != nil; f = f.next {
				visit(f)
			}
		}
		s.Unlock()
	}
}
