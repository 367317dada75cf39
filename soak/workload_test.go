package soak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral"
)

// The first hotKeys are read and written all the time. The next as many are only read all the time,
// so that they live to be refreshed and to expire.
const hotKeys = 16

var errInjected = errors.New("an injected query failure")

// traffic describes the random calls that one instance makes.
type traffic struct {
	Seed             uint64
	Journals         string // a folder
	Readers, Writers int
	// The longest pauses between one goroutine's calls. Chores are the calls that cover many keys.
	ReadPause, WritePause, ChorePause time.Duration
	// Failures is the share of loads that fail.
	Failures float64
	// Skip names a method that is recorded as having returned nil, and not called.
	Skip string
}

// workload makes random calls on an instance and records them. Readers and writers are separate
// goroutines, so reads go on while a fault holds up every writer.
type workload struct {
	traffic
	in      *instance
	journal *journal
	cancel  context.CancelFunc
	group   errgroup.Group
	chores  int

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
					err = step(rng)
				}
				return err
			})
		}
	}
	repeat(tr.Readers, tr.ReadPause, w.read)
	repeat(tr.Writers, tr.WritePause, w.writeKeys)
	repeat(1, tr.ChorePause, w.chore)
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

// pickKeys returns from 1 to most keys, which may repeat. Two in three are below hot.
func pickKeys(rng *rand.Rand, most, hot int) []int {
	keys := make([]int, 1+rng.IntN(most))
	for i := range keys {
		if keys[i] = rng.IntN(tableSize); rng.IntN(3) > 0 {
			keys[i] %= hot
		}
	}
	return keys
}

func (w *workload) read(rng *rand.Rand) error {
	caller := ctx
	if rng.IntN(10) == 0 { // a caller that may give up while others share its load
		var cancel context.CancelFunc
		caller, cancel = context.WithTimeout(ctx, upTo(rng, 5*time.Millisecond))
		defer cancel()
	}
	keys, many := pickKeys(rng, 8, 2*hotKeys), rng.IntN(8) == 0
	redisErrors := w.in.redisErrors.Load()
	e := event{Instance: w.in.ID, Begin: now()}
	record := func(key int, r row, err error) {
		e.Kind, e.Key, e.Row, e.Err = answered, key, r, ""
		e.RedisFailed = w.in.redisDown.Load() > 0 || w.in.redisErrors.Load() != redisErrors
		switch {
		case err == nil || errors.Is(err, corral.ErrNotFound):
		case errors.Is(err, errInjected) || caller.Err() != nil && errors.Is(err, caller.Err()):
			return
		case errors.Is(err, corral.ErrOverloaded):
			e.Kind, e.Err = refused, err.Error()
		default:
			e.Kind, e.Err = failed, err.Error()
		}
		w.journal.add(e)
		r.scribble()
	}

	if !many {
		r, info, err := w.in.GetInfo(caller, keys[0])
		e.End, e.Info = now(), info
		record(keys[0], r, err)
		w.count("Get")
		return nil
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
	return nil
}

func (w *workload) write(keys []int) error {
	for _, key := range keys {
		begin := now()
		version, err := w.in.db.write(key)
		if err != nil {
			return fmt.Errorf("writing key %d: %w", key, err)
		}
		w.journal.add(event{Kind: wrote, Key: key, Row: row{Version: version}, Begin: begin, End: now()})
	}
	return nil
}

func (w *workload) writeKeys(rng *rand.Rand) error {
	keys := pickKeys(rng, 2, hotKeys)
	// A few writes go unannounced: only the lifetimes bound what is read after those.
	if err := w.write(keys); err != nil || rng.IntN(50) == 0 {
		return err
	}
	var scopes []scope
	for _, key := range keys {
		scopes = append(scopes, keyScope(key))
	}
	return w.invalidate("Invalidate", func() error { return w.in.Invalidate(ctx, keys...) }, scopes...)
}

func (w *workload) chore(rng *rand.Rand) error {
	keys := pickKeys(rng, 24, 2*hotKeys)
	// Clears come by turn, and staggered, so that a short history has one and a filter has time to build.
	w.chores++
	// Warm and Refresh may fail with Redis or the database. What they leave behind is checked by reads.
	switch choice := rng.IntN(3); {
	case (w.chores+10*w.in.ID)%25 == 0:
		return errors.Join(w.write(keys), w.invalidate("Clear", func() error { return w.in.Clear(ctx) }, scope{}))
	case choice == 0:
		_ = w.in.Warm(ctx, corral.KeysOf(keys...))
		w.count("Warm")
	case choice == 1:
		_ = w.in.Refresh(ctx, corral.KeysOf(keys...))
		w.count("Refresh")
	default:
		tag := tagsOf(keys[0])[rng.IntN(2)]
		keys = slices.DeleteFunc(keys, func(key int) bool { return !slices.Contains(tagsOf(key), tag) })
		return errors.Join(w.write(keys),
			w.invalidate("InvalidateTags", func() error { return w.in.InvalidateTags(ctx, tag) }, scope{Tag: tag}))
	}
	return nil
}

func (w *workload) invalidate(method string, call func() error, scopes ...scope) (err error) {
	e := event{Kind: invalidated, Instance: w.in.ID, Begin: now()}
	if method != w.Skip {
		err = call()
	}
	if e.End = now(); errors.Is(err, corral.ErrPending) {
		e.Kind = postponed
	} else if err != nil {
		return fmt.Errorf("%s: %w", method, err)
	}
	w.count(method)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e.Scope = range scopes {
		if w.journal.add(e); e.Kind == postponed {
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

// caughtUp returns an error unless the instance reads every row as the database has it. Without
// writes that must come about by itself, for rows that nobody invalidated too.
func (in *instance) caughtUp() error {
	keys := keysBelow(tableSize)
	versions, dbErr := in.db.versions(ctx, keys)
	rows, err := in.GetMany(ctx, keys)
	if err = errors.Join(dbErr, err); err != nil {
		return err
	}
	for key, version := range versions {
		if !exists(key, version) {
			version = 0
		}
		if got := rows[key].Version; got != version {
			return fmt.Errorf("instance %d reads version %d of key %d, not %d", in.ID, got, key, version)
		}
	}
	return nil
}
