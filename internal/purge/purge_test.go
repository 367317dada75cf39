package purge

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/fleet"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/recovery"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/tasks"
	"github.com/corral/corral/internal/testenv"
)

func keyJobs(texts ...string) (jobs []job) {
	for _, text := range texts {
		jobs = append(jobs, job{target: target{fleet.Keys, text}, left: store.AllCopies})
	}
	return jobs
}

func numbered(n int) (texts []string) {
	for i := range n {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}

func TestPendingCoversKeysTagsAndAll(t *testing.T) {
	p := New(Config{})
	p.pending.add(append(keyJobs("a"), job{target: target{fleet.Tags, "red"}, left: 0b10}))
	for _, c := range []struct {
		key  string
		tags []string
		want store.CopySet
	}{{"a", nil, store.AllCopies}, {"b", []string{"blue", "red"}, 0b10}, {"red", []string{"a"}, 0}} {
		if got, pending := p.PendingInvalidation(c.key, c.tags); got != c.want || pending != (c.want != 0) {
			t.Errorf("%s with %v: got %b, %v; want %b", c.key, c.tags, got, pending, c.want)
		}
	}
	p.pending.add(keyJobs(numbered(MaxPending - 1)...))
	if got, _ := p.PendingInvalidation("any", nil); got != store.AllCopies || p.Pending() != 1 {
		t.Errorf("a full queue became %d jobs that cover %b, want one Clear", p.Pending(), got)
	}
}

func TestKeyQueuedAgainDuringAReplayStaysQueued(t *testing.T) {
	p := New(Config{})
	p.pending.add(keyJobs("a", "b"))
	replayed := p.pending.list(fleet.Keys)
	p.pending.add(keyJobs("a"))
	p.pending.update(replayed, nil)
	if got := p.pending.describe(); got != `key "a"` {
		t.Errorf("queued: %s", got)
	}
}

func TestRecentWrites(t *testing.T) {
	var r recent
	want := func(since time.Duration, jobs []job) {
		t.Helper()
		targets := map[target]bool{}
		for _, j := range jobs {
			targets[j.target] = true
		}
		if got := r.since(since); !maps.Equal(got, targets) {
			t.Errorf("got %v, want %v", got, targets)
		}
	}
	r.begin(keyJobs("unanswered"))
	r.end(r.begin(keyJobs("early")), true)
	time.Sleep(time.Millisecond)
	mark := mono.Now()
	r.end(r.begin(keyJobs("late")), true)
	r.end(r.begin(keyJobs("refused")), false)
	want(0, keyJobs("unanswered", "early", "late"))
	want(mark, keyJobs("unanswered", "late"))

	var held recent
	held.end(held.begin([]job{{target: everything, hold: time.Hour}}), true)
	if !held.since(mono.Now() + time.Minute)[everything] {
		t.Error("a write whose hold still runs is not repeated")
	}

	clearing := []job{{target: everything}}
	r.forgetBefore(mark)
	want(mark, keyJobs("unanswered", "late"))
	want(0, clearing)
	r.end(r.begin(keyJobs(numbered(maxRecent)...)), true)
	want(mark, clearing)
}

// onRedis returns a purger whose user's rights can be changed, and what Backlog is told.
func onRedis(t *testing.T) (p *Purger, admin *redis.Client, backlog *[]error) {
	t.Parallel()
	server := testenv.Redis(t, "--user", "app", "on", "nopass", "~*", "&*", "+@all")
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "any"})
	t.Cleanup(func() { _ = rdb.Close() })
	l, err := link.New(rdb, time.Minute, func(string, error) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	space, _ := keyspace.New("", "user")
	tracker := recovery.Open(l, "")
	t.Cleanup(func() { tracker.Release(t.Context()) })
	backlog = new([]error)
	return New(Config{
		Store: store.New(store.Config{Link: l, Space: space}), Recovery: tracker, Tasks: new(tasks.Group),
		Fleet:   fleet.New(fleet.Config{Link: l, Space: space, Apply: func(fleet.Message) {}}),
		Backlog: func(cause error) { *backlog = append(*backlog, cause) },
	}), server.Client(t), backlog
}

func TestRefusedInvalidationIsQueuedAndDrained(t *testing.T) {
	p, admin, backlog := onRedis(t)
	ctx := t.Context()
	if err := p.Invalidate(ctx, fleet.Keys, []string{"first"}, 0); err != nil {
		t.Fatal(err)
	}
	admin.Set(ctx, "a", "old", 0)
	admin.Do(ctx, "acl", "setuser", "app", "-del")
	if err := p.Invalidate(ctx, fleet.Keys, []string{"a"}, 0); !errors.Is(err, ErrPending) {
		t.Fatalf("got %v, want ErrPending", err)
	}
	brief, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	if err := p.Drain(brief); !errors.Is(err, ErrPending) || !strings.Contains(err.Error(), `key "a"`) {
		t.Fatalf("got %v, want ErrPending with the key", err)
	}

	admin.Do(ctx, "acl", "setuser", "app", "+del")
	if err := p.Drain(ctx); err != nil || admin.Exists(ctx, "a").Val() != 0 {
		t.Fatalf("the key was not deleted: %v", err)
	}
	if told := *backlog; len(told) != 2 || told[0] == nil || told[1] != nil {
		t.Errorf("Backlog was told %v, want a cause and then nil", told)
	}
}

func TestRepeatDeletesOnlyWhatTheNodeMayLack(t *testing.T) {
	p, admin, _ := onRedis(t)
	ctx := t.Context()
	err := p.Invalidate(ctx, fleet.Keys, []string{"replicated"}, 0)
	since := mono.Now()
	if err := errors.Join(err, p.Invalidate(ctx, fleet.Keys, []string{"lost"}, 0)); err != nil {
		t.Fatal(err)
	}
	admin.MSet(ctx, "replicated", "new", "lost", "old")
	repeated, err := p.Repeat(ctx, since)
	if !repeated || err != nil {
		t.Fatalf("got %v, %v", repeated, err)
	}
	if admin.Exists(ctx, "lost").Val() != 0 || admin.Exists(ctx, "replicated").Val() != 1 {
		t.Errorf("left in Redis: %v", admin.Keys(ctx, "*").Val())
	}
}

func TestCallsShareADeliveryOnlyWithTheirLike(t *testing.T) {
	var q groups
	if g, _ := q.join(keyJobs("first"), 1); g != nil {
		t.Fatal("a lone call waits")
	}
	g, _ := q.join(keyJobs("a", "b"), 1)
	if same, place := q.join(keyJobs("c"), 1); same != g || place != 2 {
		t.Errorf("got another group, or the place %d", place)
	}
	for name, jobs := range map[string][]job{
		"a tag":    {{target: target{fleet.Tags, "red"}}},
		"a hold":   {{target: target{fleet.Keys, "d"}, hold: time.Second}},
		"too many": keyJobs(numbered(chunkSize - 1)...),
	} {
		if other, _ := q.join(jobs, 1); other == g {
			t.Errorf("%s joined the group", name)
		}
	}
	q.end()
	if len(g.turn) == 0 {
		t.Error("the group was not given its turn")
	}
	q.begin(g)
	if late, _ := q.join(keyJobs("late"), 1); late == g {
		t.Error("a call joined a delivery that began before it")
	}
}
