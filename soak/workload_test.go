package soak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral"
)

// The first hotKeys are read and written all the time. The next as many are only read all the time,
// so that they live to be refreshed and to expire.
const hotKeys = 16

const burstSize = 40

var errInjected = errors.New("an injected query failure")

// traffic describes the random calls that one instance makes.
type traffic struct {
	Seed             uint64
	Journals         string // a folder
	Readers, Writers int
	// The longest pauses between one goroutine's calls. Chores are the calls that cover many keys;
	// with no pause there are none.
	ReadPause, WritePause, ChorePause time.Duration
	// MoreReads follow each read with no pause. Waking a goroutine costs more than a local hit.
	MoreReads int
	// EvenKeys, if set, spreads the calls evenly over that many keys. Otherwise a few keys are hot.
	EvenKeys int
	// Failures is the share of loads that fail.
	Failures float64
	// Unannounced is the share of writes with no invalidation. Only the lifetimes bound what is read after those.
	Unannounced float64
	// OnRequest traffic flows only while its workload is requested.
	OnRequest bool
	// Skip names a method that is recorded as having returned nil, and not called.
	Skip string
}

// workload makes random calls on an instance and records them. Readers and writers are separate
// goroutines, so reads go on while a fault holds up every writer.
type workload struct {
	traffic
	in        *instance
	journal   *journal
	cancel    context.CancelFunc
	group     errgroup.Group
	chores    int
	requested atomic.Bool

	mu      sync.Mutex
	calls   map[string]int
	pending []event
	loadRNG *rand.Rand
}

func startWorkload(in *instance, tr traffic) (*workload, error) {
	j, err := newJournal(tr.Journals)
	if err != nil {
		return nil, err
	}
	seeds := rand.New(rand.NewPCG(tr.Seed, uint64(in.ID)))
	newRNG := func() *rand.Rand { return rand.New(rand.NewPCG(seeds.Uint64(), 0)) }
	running, cancel := context.WithCancel(ctx)
	w := &workload{traffic: tr, in: in, journal: j, cancel: cancel, calls: map[string]int{}, loadRNG: newRNG()}
	in.afterQuery.Store(new(w.disturbLoad))
	repeat := func(goroutines int, longestPause time.Duration, step func(*rand.Rand) error) {
		for range goroutines {
			rng := newRNG()
			w.group.Go(func() (err error) {
				for err == nil && pause(running, upTo(rng, longestPause)) {
					if !tr.OnRequest || w.requested.Load() {
						err = step(rng)
					}
				}
				return err
			})
		}
	}
	repeat(tr.Readers, tr.ReadPause, func(rng *rand.Rand) error {
		for range 1 + tr.MoreReads {
			w.read(rng)
		}
		return nil
	})
	repeat(tr.Writers, tr.WritePause, w.writeKeys)
	if tr.ChorePause > 0 {
		repeat(1, tr.ChorePause, w.chore)
	}
	repeat(1, 20*time.Millisecond, w.noteReplays)
	return w, nil
}

func (w *workload) stop() error {
	w.cancel()
	err := w.group.Wait()
	w.in.afterQuery.Store(nil)
	return errors.Join(err, w.journal.close())
}

func (w *workload) count(method string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls[method]++
}

func (w *workload) callsSoFar() map[string]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.calls)
}

// disturbLoad holds some loads between their query and their fill, where a write can overtake them.
func (w *workload) disturbLoad(ctx context.Context, _ []int) error {
	w.mu.Lock()
	fate, delay := w.loadRNG.Float64(), upTo(w.loadRNG, 5*time.Millisecond)
	w.mu.Unlock()
	switch {
	case fate < w.Failures:
		return errInjected
	case fate > 0.98:
		pause(ctx, 10*delay)
	case fate > 0.7:
		pause(ctx, delay)
	}
	return nil
}

// pickKeys returns from 1 to most keys, which may repeat. If some are hot, two in three are below hot.
func (w *workload) pickKeys(rng *rand.Rand, most, hot int) []int {
	keys := make([]int, 1+rng.IntN(most))
	for i := range keys {
		switch {
		case w.EvenKeys > 0:
			keys[i] = rng.IntN(w.EvenKeys)
		case rng.IntN(3) > 0:
			keys[i] = rng.IntN(hot)
		default:
			keys[i] = rng.IntN(tableSize)
		}
	}
	return keys
}

func (w *workload) read(rng *rand.Rand) {
	caller := ctx
	if rng.IntN(10) == 0 { // a caller that may give up while others share its load
		var cancel context.CancelFunc
		caller, cancel = context.WithTimeout(ctx, upTo(rng, 5*time.Millisecond))
		defer cancel()
	}
	keys, many := w.pickKeys(rng, 8, 2*hotKeys), rng.IntN(8) == 0
	e := event{Instance: w.in.ID, Begin: now()}
	record := func(key int, r row, err error) {
		e.Kind, e.Key, e.Row, e.Text = answered, key, w.in.withoutBulk(r), ""
		switch {
		case err == nil || errors.Is(err, corral.ErrNotFound):
		case errors.Is(err, errInjected) || caller.Err() != nil && errors.Is(err, caller.Err()):
			return
		case errors.Is(err, corral.ErrOverloaded) && caller != ctx:
			return // the load cap refuses at once what could not be loaded before the deadline
		case errors.Is(err, corral.ErrOverloaded):
			e.Kind, e.Text = refused, err.Error()
		default:
			e.Kind, e.Text = failed, err.Error()
		}
		w.journal.add(e)
		r.scribble()
	}

	if !many {
		r, info, err := w.in.GetInfo(caller, keys[0])
		e.End, e.Info = now(), info
		record(keys[0], r, err)
		w.count("Get")
		return
	}
	rows, err := w.in.GetMany(caller, keys)
	e.End = now()
	keyErrors, partial := errors.AsType[corral.KeyErrors[int]](err)
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if partial {
			err = keyErrors[key]
		}
		record(key, rows[key], err)
	}
	w.count("GetMany")
}

func (w *workload) write(keys []int) error {
	for _, key := range keys {
		begin := now()
		version, err := w.in.db.write(key)
		if err != nil {
			return fmt.Errorf("writing key %d: %w", key, err)
		}
		w.journal.add(event{Kind: wrote, Instance: w.in.ID, Key: key, Row: row{Version: version}, Begin: begin, End: now()})
	}
	return nil
}

func (w *workload) writeKeys(rng *rand.Rand) error {
	keys := w.pickKeys(rng, 2, hotKeys)
	if rng.Float64() < w.Unannounced {
		return w.write(keys)
	}
	return w.updateKeys(keys)
}

func (w *workload) updateKeys(keys []int) error {
	var scopes []scope
	for _, key := range keys {
		scopes = append(scopes, keyScope(key))
	}
	return errors.Join(w.write(keys), w.invalidate("Invalidate", func() error { return w.in.Invalidate(ctx, keys...) }, scopes...))
}

// updateTag writes those of keys that have the tag.
func (w *workload) updateTag(tag string, keys []int) error {
	keys = slices.DeleteFunc(keys, func(key int) bool { return !slices.Contains(tagsOf(key), tag) })
	return errors.Join(w.write(keys),
		w.invalidate("InvalidateTags", func() error { return w.in.InvalidateTags(ctx, tag) }, scope{Tag: tag}))
}

func (w *workload) updateAndClear(keys []int) error {
	return errors.Join(w.write(keys), w.invalidate("Clear", func() error { return w.in.Clear(ctx) }, scope{}))
}

// burst writes many rows, and invalidates them in one call.
func (w *workload) burst(rng *rand.Rand) error {
	keys := rng.Perm(tableSize)
	switch rng.IntN(6) {
	case 0:
		return w.updateAndClear(keys[:burstSize])
	case 1:
		return w.updateTag(tagsOf(keys[0])[0], keys)
	default:
		return w.updateKeys(keys[:burstSize])
	}
}

func (w *workload) chore(rng *rand.Rand) error {
	keys := w.pickKeys(rng, 24, 2*hotKeys)
	// Clears come by turn, and staggered, so that a short history has one and a filter has time to build.
	w.chores++
	// Warm and Refresh may fail with Redis or the database. What they leave behind is checked by reads.
	switch choice := rng.IntN(3); {
	case (w.chores+10*w.in.ID)%25 == 0:
		return w.updateAndClear(keys)
	case choice == 0:
		_ = w.in.Warm(ctx, corral.KeysOf(keys...))
		w.count("Warm")
	case choice == 1:
		_ = w.in.Refresh(ctx, corral.KeysOf(keys...))
		w.count("Refresh")
	default:
		return w.updateTag(tagsOf(keys[0])[rng.IntN(2)], keys)
	}
	return nil
}

func (w *workload) invalidate(method string, call func() error, scopes ...scope) (err error) {
	e := event{Kind: invalidated, Instance: w.in.ID, Begin: now()}
	if method != w.Skip {
		err = call()
	}
	e.End = now()
	if errors.Is(err, corral.ErrPending) {
		e.Kind = postponed
	} else if err != nil {
		return fmt.Errorf("%s: %w", method, err)
	}
	w.count(method)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e.Scope = range scopes {
		w.journal.add(e)
		if e.Kind == postponed {
			w.pending = append(w.pending, e)
		}
	}
	return nil
}

// noteReplays makes postponed invalidations binding once the Loader's queue has been seen empty.
func (w *workload) noteReplays(*rand.Rand) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending != nil && w.in.Stats().PendingInvalidations == 0 {
		for _, e := range w.pending {
			e.Kind, e.End = invalidated, now()
			w.journal.add(e)
		}
		w.pending = nil
	}
	return nil
}
