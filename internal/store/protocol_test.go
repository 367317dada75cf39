package store_test

import (
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/store"
	"github.com/corral/corral/internal/testenv"
)

// oneKey drives the protocol for one key, a step at a time.
type oneKey struct {
	*testing.T
	admin *redis.Client
	store *store.Store
	key   string
	tags  []string
}

func newOneKey(t *testing.T, tags ...string) *oneKey {
	t.Parallel()
	rdb := testenv.Redis(t).Client(t)
	space, _ := keyspace.New("", "user")
	l, err := link.New(rdb, time.Minute, func(string, error) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	config := store.Config{Link: l, Space: space, Shape: 1, Lease: time.Minute, LoadTime: time.Second}
	return &oneKey{T: t, admin: rdb, store: store.New(config), key: space.Entries + "1", tags: tags}
}

// withShape is the same key in a build whose values have another shape.
func (k *oneKey) withShape(shape uint64) *oneKey {
	other, config := *k, k.store.Config
	config.Shape = shape
	other.store = store.New(config)
	return &other
}

func (k *oneKey) look() *store.View {
	k.Helper()
	v := &store.View{Key: k.key, Tags: k.tags}
	if err := errors.Join(k.store.Lookup(k.Context(), []*store.View{v}), v.Err); err != nil {
		k.Fatal(err)
	}
	return v
}

func (k *oneKey) claim(v *store.View) *store.Lease {
	k.Helper()
	l := new(store.Lease)
	l.Reset(v)
	k.store.Claim([]*store.Lease{l})
	if l.Err != nil {
		k.Fatal(l.Err)
	}
	return l
}

func (k *oneKey) fill(l *store.Lease, payload string) {
	l.Fill(&entry.Record{LoadedAt: time.Now().UnixMilli(), TTL: time.Hour.Milliseconds(), Payload: payload})
	k.store.Settle([]*store.Lease{l}).Wait()
}

func (k *oneKey) load(payload string) { k.fill(k.claim(k.look()), payload) }

func (k *oneKey) run(op link.Op) int64 {
	k.Helper()
	done := k.store.Link.One(op)
	if done.Err != nil {
		k.Fatal(done.Err)
	}
	return done.Int()
}

func (k *oneKey) wantPayload(want string) {
	k.Helper()
	got := ""
	if r := k.look().Record(); r != nil {
		got = r.Payload
	}
	if got != want {
		k.Fatalf("the key holds %q, want %q", got, want)
	}
}

func (k *oneKey) want(what string, holds bool) {
	k.Helper()
	if !holds {
		k.Fatal("want " + what)
	}
}

func TestOneOfTwoClaimsWins(t *testing.T) {
	k := newOneKey(t)
	for _, payload := range []string{"on an absent key", "on an entry"} {
		a, b := k.look(), k.look()
		first, second := k.claim(a), k.claim(b)
		k.want("only the first claim to win", first.Won && !second.Won)
		k.want("the winner's token in Redis", k.look().Holder() == first.Token())
		k.fill(first, payload)
		k.want("the value stored and the lease gone", first.Stored && k.look().Holder() == 0)
		k.wantPayload(payload)
	}
}

func TestNoFillOutlivesAnInvalidation(t *testing.T) {
	for name, invalidate := range map[string]func(*oneKey) link.Op{
		"key":   func(k *oneKey) link.Op { return store.DropEntry(k.key, 0) },
		"tag":   func(k *oneKey) link.Op { return store.DropGeneration(k.store.Space.Tag(0, "red"), 0) },
		"Clear": func(k *oneKey) link.Op { return store.DropGeneration(k.store.Space.Generation(0), 0) },
	} {
		t.Run(name, func(t *testing.T) {
			k := newOneKey(t, "red")
			k.load("first")
			slow := k.claim(k.look())
			k.wantPayload("first")
			k.run(invalidate(k))
			k.wantPayload("")
			k.want("no lease to wait for", k.look().Holder() == 0)

			k.load("new")
			k.fill(slow, "old")
			k.want("the slow lease revoked", slow.Revoked && !slow.Stored)
			k.wantPayload("new")
		})
	}
}

func TestOtherTagsLeaveAnEntryAlone(t *testing.T) {
	k := newOneKey(t, "red")
	k.load("value")
	k.run(store.DropGeneration(k.store.Space.Tag(0, "blue"), 0))
	k.wantPayload("value")
}

func TestTwoShapesShareAKeyAndOneDelete(t *testing.T) {
	k := newOneKey(t)
	other := k.withShape(2)
	k.load("one")
	other.wantPayload("")
	other.load("two")
	k.wantPayload("one")
	other.wantPayload("two")
	k.run(store.DropEntry(k.key, 0))
	k.wantPayload("")
	other.wantPayload("")
}

func TestGenerationOutlivesItsEntries(t *testing.T) {
	k := newOneKey(t, "red")
	k.load("value")
	entryLife := k.admin.PTTL(k.Context(), k.key).Val()
	for _, key := range []string{k.store.Space.Generation(0), k.store.Space.Tag(0, "red")} {
		k.want(key+" to last longer", entryLife > 0 && k.admin.PTTL(k.Context(), key).Val() > entryLife)
	}
}

func TestWriteMarkerReachesTheNextLease(t *testing.T) {
	for name, invalidate := range map[string]func(*oneKey) link.Op{
		"key":   func(k *oneKey) link.Op { return store.DropEntry(k.key, time.Hour) },
		"Clear": func(k *oneKey) link.Op { return store.DropGeneration(k.store.Space.Generation(0), time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			k := newOneKey(t)
			k.load("value")
			k.run(invalidate(k))
			k.wantPayload("")
			until := time.Until(time.UnixMilli(k.claim(k.look()).ReplicaLagUntil()))
			k.want("a lag of about an hour", until > 50*time.Minute && until < 61*time.Minute)
		})
	}
}

func TestDeleteReportsWaiters(t *testing.T) {
	k := newOneKey(t)
	k.claim(k.look())
	k.want("no waiters yet", k.run(store.DropEntry(k.key, 0)) == 0)
	k.claim(k.look())
	waiter := k.look()
	k.want("a lease to wait for", k.store.Await(waiter))
	k.want("a waiter", k.run(store.DropEntry(k.key, 0)) == 1)
	k.want("no wait for a lease that has ended", !k.store.Await(waiter))
}

func TestDamageIsAMissThatAFillRepairs(t *testing.T) {
	k := newOneKey(t)
	k.admin.Set(k.Context(), k.key, "not an entry", 0)
	k.want("damage", k.look().Damaged)
	k.load("value")
	k.wantPayload("value")
}

func TestPendingInvalidationKeepsAKeyFromBeingRead(t *testing.T) {
	k := newOneKey(t)
	k.load("value")
	v := &store.View{Key: k.key, PendingInvalidation: store.AllCopies}
	k.want("no error", k.store.Lookup(k.Context(), []*store.View{v}) == nil)
	k.want("no record, and the reason", v.Record() == nil && errors.Is(v.Err, store.ErrPendingInvalidation))
}
