package main

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cmd/corral/internal/inspect"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/testenv"
)

func TestInspect(t *testing.T) {
	t.Parallel()
	addr := testenv.AnyRedis(t)
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	space, err := keyspace.New("", "user")
	must(t, err)

	must(t, rdb.Set(t.Context(), space.Generation(0), make([]byte, 14), 0).Err()) // gives the stamp zero

	// Spans this long print the same however slowly the test runs.
	const hour = 3_600_000
	now := time.Now().UnixMilli()
	fresh := entry.Record{Shape: 0xabc, LoadedAt: now - 2*hour, TTL: 5 * hour, Payload: "secret row"}
	stale := entry.Record{LoadedAt: now - 5*hour, TTL: 2 * hour, Stale: 7 * hour, Compressed: true, Payload: "secret"}
	forever, expired := stale, stale
	forever.Stale, expired.Stale = entry.Forever, 0
	held := &entry.Header{Leased: true, Token: 7, Until: now + 2*hour, Waiters: true}

	for _, test := range []struct {
		key   string
		value []byte
		ttl   time.Duration
		want  []string
	}{
		{space.Entries + "fresh", entry.Encode(&entry.Header{}, fresh), 4 * time.Hour, []string{
			"Kind value", "Payload 10 bytes, shape 0000000000000abc", "Age 2 h", "Logical expiry in 3 h (fresh)", "Physical expiry in 4 h", "Mutex free"}},
		{space.Entries + "rebuilding", entry.Encode(held, stale), 0, []string{
			"6 bytes compressed", "3 h ago (stale, and served for 4 h more", "held, with other instances waiting; the lease ends in 2 h"}},
		{space.Entries + "shapes", entry.Encode(&entry.Header{}, forever, expired), 0, []string{
			"served until it is rebuilt", "Other shape", "expired: the next read", "Physical expiry never"}},
		{space.Entries + "null", entry.Encode(&entry.Header{}, entry.Record{Null: true, LoadedAt: now, TTL: hour}), 0, []string{"Kind null"}},
		{space.Entries + "loading", entry.Encode(held), 0, []string{"Kind loading", "Mutex held"}},
		{space.Entries + "abandoned", entry.Encode(&entry.Header{Leased: true, Until: now - 2*hour}, fresh), 0, []string{"Mutex abandoned"}},
		{space.Entries + "failing", entry.Encode(&entry.Header{Failures: 3, Until: now + 2*hour, ReplicaLagUntil: now + 3*hour}), 0, []string{
			"a marker", "Failed loads 3 in a row; the next try is in 2 h", "a replica may lack it for 3 h"}},
		{space.Entries + "cut", entry.Encode(held, fresh)[:50], 0, []string{"Kind damaged", "Size 50 bytes"}},
		{space.Generation(3), []byte("secret"), 0, []string{"bookkeeping"}},
		{"other\x1b[2J", []byte("secret"), 0, []string{`Key other\x1b[2J`, "not corral's", "Redis type string"}},
	} {
		must(t, rdb.Set(t.Context(), test.key, test.value, test.ttl).Err())
		corral(t, "inspect", test.key, "--redis", addr).want(exitOK, test.want...).lacks("secret", "\x1b")
	}

	must(t, rdb.HSet(t.Context(), "-hash", "a", "b").Err())
	corral(t, "inspect", "--redis", addr, "--", "-hash").want(exitOK, "Redis type hash")
	corral(t, "inspect", "nothing", "--redis", addr).want(exitFound, "Kind absent")

	report := decode[inspect.Report](corral(t, "inspect", "--json", " "+space.Entries+"rebuilding\n", "--redis", addr).want(exitOK))
	if report.Kind != inspect.Value || !report.Mutex.Held || report.PhysicalExpiryMS != nil || report.Records[0].AgeMS < 5*hour {
		t.Errorf("%+v", report)
	}
}
