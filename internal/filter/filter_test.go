package filter

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/changelog"
	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
	"github.com/corral/corral/internal/testenv"
)

// The table holds the hashes 1 to rows.
const rows = 100

// instance is a filter whose steps the test takes, in place of Run.
type instance struct {
	*Shared
	t        *testing.T
	scans    int
	troubles []error
}

func redisFor(t *testing.T) *redis.Client {
	t.Parallel()
	return testenv.Redis(t).Client(t)
}

func newInstance(t *testing.T, rdb *redis.Client, change ...func(*Config)) *instance {
	l, err := link.New(rdb, time.Minute, func(string, error) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	in := &instance{t: t}
	config := Config{
		Capacity: 1000, FalsePositives: 1e-6, RebuildEvery: time.Hour,
		Scan: func(_ context.Context, add func(uint64)) error {
			for hash := range uint64(rows) {
				add(hash + 1)
			}
			return nil
		},
		Built:    func(uint64, time.Duration) { in.scans++ },
		Announce: func(ctx context.Context, m fleet.Message) error { return record(ctx, in.store, m) },
		Opened:   func(error) {},
		Trouble:  func(_ string, cause error) { in.troubles = append(in.troubles, cause) },
	}
	for _, f := range change {
		f(&config)
	}
	space, _ := keyspace.New("", "user")
	// The instance hears no messages, so it has only what it reads from the log.
	member := fleet.New(fleet.Config{Link: l, Space: space, Member: true, Apply: func(fleet.Message) {}, PubSubLost: func(error) {}})
	member.Join(t.Context())
	in.Shared = New(t.Context(), config, store.New(store.Config{Link: l, Space: space}), member, new(tasks.Group))
	return in
}

// step syncs once, and sees a scan that this starts to its end.
func (in *instance) step() {
	in.nextScan = 0
	in.dropIfServerReplaced()
	in.sync()
	if in.build != nil {
		<-in.build.done
		in.sync()
	}
}

func (in *instance) log(kind fleet.Kind, hashes ...uint64) {
	in.t.Helper()
	if err := record(in.t.Context(), in.store, fleet.Message{Kind: kind, Hashes: hashes}); err != nil {
		in.t.Fatal(err)
	}
}

// rejects takes a time at which any member that has joined is trusted.
func (in *instance) rejects(hash uint64) bool { return in.Rejects(hash, nil, 0) }

func (in *instance) want(what string, holds bool) {
	in.t.Helper()
	if !holds {
		in.t.Fatalf("want %s (scans: %d, troubles: %v)", what, in.scans, in.troubles)
	}
}

func TestSnapshotAndLogMakeTheWholeFilter(t *testing.T) {
	rdb := redisFor(t)
	a, b := newInstance(t, rdb), newInstance(t, rdb)
	a.want("no rejection before a scan", !a.rejects(500))
	a.step()
	a.log(fleet.Keys, 500)
	b.step()
	b.want("the snapshot taken from Redis", b.scans == 0 && b.rejects(501))
	b.want("scanned and logged keys let through", !b.rejects(1) && !b.rejects(rows) && !b.rejects(500))
}

func TestFilterIsOpenFromAGapUntilItHasReadTheLog(t *testing.T) {
	in := newInstance(t, redisFor(t))
	in.step()
	in.log(fleet.Keys, 500)
	in.Apply(fleet.Message{Kind: fleet.All})
	in.want("no rejection after a gap", !in.rejects(500) && !in.rejects(501))
	in.step()
	in.want("the missed key added, without a scan", !in.rejects(500) && in.rejects(501) && in.scans == 1)
}

func TestSnapshotThatCannotBeProvedIsScannedAgain(t *testing.T) {
	for name, damage := range map[string]func(*instance, *redis.Client){
		"lost log": func(in *instance, _ *redis.Client) { in.log(fleet.All) },
		"changed piece": func(in *instance, rdb *redis.Client) {
			rdb.SetRange(t.Context(), in.pieceKey(&manifest{id: in.current.Load().id}, 0), 0, "damaged!")
		},
	} {
		t.Run(name, func(t *testing.T) {
			rdb := redisFor(t)
			a, b := newInstance(t, rdb), newInstance(t, rdb)
			a.step()
			damage(a, rdb)
			b.step()
			b.want("a scan", b.scans == 1 && b.rejects(500))
		})
	}
}

func TestNewPrimaryWithAShorterLogCostsNoScan(t *testing.T) {
	rdb := redisFor(t)
	in := newInstance(t, rdb)
	in.step()
	key := changelog.Key(in.store.Space)
	replicated := rdb.Get(t.Context(), key).Val()
	in.log(fleet.Keys, 500, 501)
	in.step()

	rdb.Set(t.Context(), key, replicated, time.Hour)
	in.ServerReplaced()
	in.log(fleet.Keys, 600)
	in.step()
	in.want("the new primary's log, and no scan", !in.rejects(600) && in.rejects(700) && in.scans == 1)
}

func TestSnapshotFromAClockThatWasAhead(t *testing.T) {
	rdb := redisFor(t)
	ahead, a, b := newInstance(t, rdb), newInstance(t, rdb), newInstance(t, rdb)
	ahead.sync()
	<-ahead.build.done
	ahead.build.bits.builtAt += (24 * time.Hour).Milliseconds()
	ahead.sync()

	a.step()
	b.step()
	a.want("a rebuild within the interval", a.scans == 0 && a.rejects(500) && a.rebuildAt <= mono.Now()+time.Hour)
	a.rebuildAt = 0
	a.step()
	b.step()
	b.want("the newer snapshot taken", a.scans == 1 && b.scans == 0 && b.current.Load().id == a.current.Load().id)
}

func TestBuildsWithOtherOptionsDoNotScanInTurns(t *testing.T) {
	rdb := redisFor(t)
	old := newInstance(t, rdb, func(c *Config) { c.Capacity = rows / 10 })
	changed := newInstance(t, rdb, func(c *Config) { c.Capacity, c.FalsePositives, c.RebuildEvery = 50_000, 0.01, time.Minute })
	for range 5 {
		old.step()
		changed.step()
	}
	old.want("one scan, and one because it was too small", old.scans+changed.scans == 2)
	old.want("one filter for both", old.current.Load().id == changed.current.Load().id)
}

func TestOnlyARowWhoseInvalidationNeverComesWithdrawsTheFilter(t *testing.T) {
	in := newInstance(t, redisFor(t))
	in.step()
	passGrace := func() {
		for hash := range in.unannounced {
			in.unannounced[hash] -= invalidationGrace + time.Millisecond
		}
		in.step()
	}
	probe := func(hash uint64) {
		for !in.Ready(mono.Now()) { // trust lapses on a starved machine
			time.Sleep(time.Millisecond)
		}
		in.Exists(hash)
		in.tasks.Wait(time.Minute)
	}
	probe(500)
	in.Apply(fleet.Message{Kind: fleet.Keys, Hashes: []uint64{500}})
	passGrace()
	in.want("nothing but the key added", !in.rejects(500) && in.scans == 1 && in.troubles == nil)

	probe(600)
	passGrace()
	in.want("a report and a scan", in.scans == 2 && errors.Is(errors.Join(in.troubles...), errUnannounced))
}
