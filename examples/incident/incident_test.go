package main

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// The tests count, so a pause of a busy machine must not pass for an outage of Redis.
func init() { common = corral.Settings(common, corral.WithRedisTimeout(5*time.Second)) }

var short = plan{rate: 2_000, ttl: time.Second, seconds: 2, flood: 1_000, bloomFlood: 50_000}

// onRealServers returns the short plan, on servers that hold someone else's data. When the test ends
// they must hold that and nothing more.
func onRealServers(t *testing.T) plan {
	redis, mysql := testenv.Redis(t), testenv.MySQL(t)
	rdb, db, ctx := redis.Client(t), mysql.DB(t), context.Background()
	if err := rdb.Set(ctx, "corral:theirs:{}:1", "x", 0).Err(); err != nil {
		t.Fatal(err)
	}
	if _, err := db.Exec("CREATE TABLE theirs (id INT)"); err != nil {
		t.Fatal(err)
	}
	if _, err := db.Exec("SET GLOBAL binlog_format = ROW"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if keys, err := rdb.Keys(ctx, "*").Result(); err != nil || len(keys) != 1 || keys[0] != "corral:theirs:{}:1" {
			t.Errorf("Redis is left with %d keys, %q, %v", len(keys), keys[:min(len(keys), 5)], err)
		}
		var tables string
		err := db.QueryRow("SELECT GROUP_CONCAT(table_name) FROM information_schema.tables WHERE table_schema = DATABASE()").Scan(&tables)
		if err != nil || tables != "theirs" {
			t.Errorf("MySQL is left with the tables %q, %v", tables, err)
		}
	})
	p := short
	p.redisURL, p.mysqlDSN = "redis://"+redis.Addr, mysql.DSN
	return p
}

func TestIncidentOnRealServers(t *testing.T) {
	t.Parallel()
	s, err := openStage(t.Context(), onRealServers(t))
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	r, err := s.incident(t.Context(), &out)
	t.Log("\n" + out.String())
	if closeErr := s.close(); err != nil || closeErr != nil {
		t.Fatal(err, closeErr)
	}

	for _, c := range []struct {
		what          string
		got, from, to int
	}{
		{"copies of a query, naive", r.naive.total.mostCopies, 2, million},
		{"copies of a query, corral", r.corral.total.mostCopies, 1, 1},
		{"queries of the replay, corral", r.corral.total.queries, 1, short.rate * short.seconds / 2},
		{"keys expiring in a second, naive", r.naiveExpiring, regions / 3, regions},
		{"keys expiring in a second, corral", r.corralExpiring, 1, 8},
		{"queries of the flood, naive", r.naiveFlood.queries, short.flood, short.flood},
		{"queries of the flood, Bloom on", r.bloomFlood.queries, 0, short.bloomFlood/200 - 1},
		{"nulls, Bloom off", r.nullFlood.mostNulls, 1, short.flood},
		{"queries of the rebuild by GetMany", r.rebuildByGetMany, 3, 30},
		{"queries of the rebuild by Get", r.rebuildByGet, 3, regions / 2}, // a slow machine spreads the Gets out
	} {
		if c.got < c.from || c.got > c.to {
			t.Errorf("%s: %d, want %d to %d", c.what, c.got, c.from, c.to)
		}
	}
	checkAudited(t, r.audited)
	if w := r.followed; w.unavailable != nil || w.written <= r.audited.written {
		t.Errorf("the write with a follower: %+v", w)
	}
}

func checkAudited(t *testing.T, w forgotten) {
	t.Helper()
	if w.readAtOnce == w.written || w.readLater != w.written || w.repairedAfter == 0 || !strings.Contains(w.log, "BasisPoints") {
		t.Errorf("the write without Invalidate: %+v", w)
	}
}

func TestAuditOnStandIns(t *testing.T) {
	t.Parallel()
	s, err := openStage(t.Context(), short)
	if err != nil {
		t.Fatal(err)
	}
	w, err := s.auditForgottenWrite(t.Context(), func() error { return nil })
	if closeErr := s.close(); err != nil || closeErr != nil {
		t.Fatal(err, closeErr)
	}
	checkAudited(t, w)
}

func TestFollowerIsLeftOutWithoutRowLogging(t *testing.T) {
	t.Parallel()
	mysql, p := testenv.MySQL(t), short
	if _, err := mysql.DB(t).Exec("SET GLOBAL binlog_format = STATEMENT"); err != nil {
		t.Fatal(err)
	}
	p.mysqlDSN = mysql.DSN
	s, err := openStage(t.Context(), p)
	if err != nil {
		t.Fatal(err)
	}
	w, err := measure(t.Context(), s, withCorral(), (*fleet).followForgottenWrite)
	if closeErr := s.close(); err != nil || closeErr != nil {
		t.Fatal(err, closeErr)
	}
	if w.unavailable == nil || !strings.Contains(w.unavailable.Error(), "binlog_format") {
		t.Errorf("got %v, want the setting to change", w.unavailable)
	}
}

// interrupter cancels a run when it prints a word.
type interrupter struct {
	word   string
	cancel func()
}

func (w interrupter) Write(p []byte) (int, error) {
	if strings.Contains(string(p), w.word) {
		w.cancel()
	}
	return len(p), nil
}

func TestInterruptCleansUp(t *testing.T) {
	p := onRealServers(t)
	p.ttl, p.seconds = time.Hour, 1 // so that no key goes by itself
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := run(ctx, p, interrupter{"Replaying with corral", cancel}); err == nil || err.Error() != "interrupted" {
		t.Fatalf("got %v, want interrupted", err)
	}
}

func TestGuideOnStandIns(t *testing.T) {
	var out strings.Builder
	p := plan{guide: true, rate: 100, ttl: time.Minute, seconds: 0, flood: 50}
	if err := run(t.Context(), p, &out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"an embedded stand-in", "an in-process stand-in", "+ local tier", "+ Bloom filter"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the output lacks %q:\n%s", want, &out)
		}
	}
}

func TestPasswordsAreNotPrinted(t *testing.T) {
	closed := "127.0.0.1:" + testenv.FreePort(t)
	for _, p := range []plan{
		{redisURL: "redis://:hunter2%zz@" + closed},
		{redisURL: "redis://:hunter2@" + closed + "?max_retries=-1"},
		{mysqlDSN: "root:hunter2@" + closed + "/db"},
		{mysqlDSN: "root:hunter2(" + closed + ")/db"},
		{mysqlDSN: "root:hunter2@tcp(" + closed + ")/db"},
	} {
		if err := run(t.Context(), p, io.Discard); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s%s: got %v", p.redisURL, p.mysqlDSN, err)
		}
	}
}
