package binlog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv"
)

const (
	instances = 3
	soakTime  = 2 * time.Minute
	// patience is how long the test waits for something that must happen. It is no speed target.
	patience = time.Minute
	// auditTime is longer than the audit takes to confirm a mismatch.
	auditTime = 7 * time.Second
)

var soaking = os.Getenv("CORRAL_SOAK") == "1"

func TestEveryKeyIsRightAfterEachFault(t *testing.T) {
	f := newFleet(t)
	start := time.Now()
	if soaking {
		f.replica = f.primary.DelayedReplica(t, 0)
		f.round(fault{"database failed over", (*fleet).failOver})
	}
	for pass := 0; pass == 0 || soaking && time.Since(start) < soakTime; pass++ {
		for _, i := range rand.Perm(len(faults)) {
			f.round(faults[i])
		}
	}
	if soaking {
		time.Sleep(auditTime)
	}
	total := f.total()
	t.Logf("%d rounds, %d writes, %d hits, %d audits, %d mismatches", f.rounds, f.writes.Load(), total.Hits, total.Audits, total.Mismatches)
	maps.DeleteFunc(total.Clears, func(_ string, count uint64) bool { return count == 0 })
	t.Logf("clears: %v", total.Clears)
	for _, what := range slices.Sorted(maps.Keys(f.longest)) {
		t.Logf("longest %s: %v", what, f.longest[what].Round(time.Millisecond))
	}
	if !soaking {
		return // on a starved machine the follower may be late, and Redis may count as down
	}
	if total.Audits == 0 || total.Mismatches > 0 {
		t.Error("the audit does not agree")
	}
	f.checkTheChecks()
}

// checkTheChecks makes a write that no follower can see. The test and the audit must both notice.
func (f *fleet) checkTheChecks() {
	f.eventually("the cache to be full", f.compare)
	conn, err := f.db.Conn(f.t.Context())
	must(f.t, err)
	defer conn.Close()
	for _, statement := range []string{"SET sql_log_bin = 0", "UPDATE items SET version = version + 1"} {
		_, err := conn.ExecContext(f.t.Context(), statement)
		must(f.t, err)
	}
	if f.compare() == nil {
		f.t.Error("an unlogged write went unnoticed")
	}
	f.eventually("the audit to find the unlogged write", func() error {
		if f.total().Mismatches == 0 {
			return errors.New("no mismatch")
		}
		return nil
	})
}

// fleet is the application, its servers, and a writer that tells nobody.
type fleet struct {
	t                       *testing.T
	redis                   *testenv.RedisServer
	primary, replica        *testenv.MySQLServer
	appProxy, followerProxy *testenv.FaultProxy
	db                      *sql.DB
	setup                   Setup
	children                []*child

	stopWriting               func()
	writes                    atomic.Int64
	rounds, columns, restarts int
	retired                   []Status
	longest                   map[string]time.Duration
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{t: t, redis: testenv.Redis(t), primary: testenv.DefaultMySQL(t), longest: map[string]time.Duration{}}
	f.appProxy, f.followerProxy = testenv.Proxy(t, f.primary.Addr), testenv.Proxy(t, f.primary.Addr)
	through := func(p *testenv.FaultProxy) string { return strings.Replace(f.primary.DSN, f.primary.Addr, p.Addr, 1) }
	f.setup = Setup{Redis: f.redis.Addr, DSN: through(f.appProxy), FollowerDSN: through(f.followerProxy)}
	var err error
	f.db, err = sql.Open("mysql", f.setup.DSN)
	must(t, err)
	t.Cleanup(func() { f.db.Close() })
	f.exec("CREATE TABLE items (id INT PRIMARY KEY, team INT, version BIGINT, KEY (team))")
	values := make([]string, rows)
	for id := range values {
		values[id] = fmt.Sprintf("(%d, %d, 1)", id, id%teams)
	}
	f.exec("INSERT INTO items VALUES " + strings.Join(values, ", "))
	return f
}

// round stops the writes when the fault ends: a later write of a key would hide a lost invalidation.
func (f *fleet) round(fault fault) {
	for len(f.children) < instances {
		f.children = append(f.children, startChild(f.t, f.setup))
	}
	f.awaitLeader()
	f.eventually("a full cache before: "+fault.name, f.compare)
	f.startWriting()
	defer f.stopWriting()
	aWhile()
	fault.run(f)
	f.stopWriting()

	f.awaitLeader()
	returned := time.Now()
	var began time.Time
	f.eventually("every key to be right after: "+fault.name, func() error {
		began = time.Now()
		return f.compare()
	})
	f.took("time to be right after: "+fault.name, began.Sub(returned), 2*time.Second)
	f.rounds++
}

func (f *fleet) startWriting() {
	ctx, stop := context.WithCancel(context.Background())
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(15 * time.Millisecond) {
				statement := fmt.Sprintf("REPLACE INTO items (id, team, version) VALUES (%d, %d, %d)", rand.IntN(rows), rand.IntN(teams), rand.Int32())
				if rand.IntN(10) == 0 {
					statement = fmt.Sprint("DELETE FROM items WHERE id = ", rand.IntN(rows))
				}
				if _, err := f.db.Exec(statement); err == nil { // errors come with the faults
					f.writes.Add(1)
				}
			}
		})
	}
	f.stopWriting = func() {
		stop()
		writers.Wait()
	}
}

// compare reads every key on every instance, and fails if any differs from the database.
func (f *fleet) compare() error {
	versions, err := f.query(versionQuery)
	if err != nil {
		return err
	}
	totals, err := f.query(totalQuery)
	if err != nil {
		return err
	}
	for i, c := range f.children {
		var got Values
		if err := c.client.Call("Instance.Read", None{}, &got); err != nil {
			return err
		}
		if !maps.Equal(got.Versions, versions) || !maps.Equal(got.Totals, totals) {
			return fmt.Errorf("instance %d has old values: %+v", i, c.status())
		}
	}
	return nil
}

func (f *fleet) query(query string) (map[int]int64, error) {
	result, err := f.db.Query(query)
	if err != nil {
		return nil, err
	}
	defer result.Close()
	values := map[int]int64{}
	for result.Next() {
		var key int
		var value int64
		if err := result.Scan(&key, &value); err != nil {
			return nil, err
		}
		values[key] = value
	}
	return values, result.Err()
}

// awaitLeader returns the index of a child that leads and has no error.
func (f *fleet) awaitLeader() (leader int) {
	f.eventually("a leader", func() error {
		leader = slices.IndexFunc(f.children, func(c *child) bool { return c.status().Following })
		if leader < 0 {
			return fmt.Errorf("nobody follows: %+v", f.children[0].status())
		}
		return nil
	})
	return leader
}

// retire keeps the figures of a child that is about to die.
func (f *fleet) retire(c *child) { f.retired = append(f.retired, c.status()) }

func (f *fleet) total() Status {
	all, total := slices.Clone(f.retired), Status{Clears: map[string]uint64{}}
	for _, c := range f.children {
		all = append(all, c.status())
	}
	for _, s := range all {
		total.Hits += s.Hits
		total.Audits += s.Audits
		total.Mismatches += s.Mismatches
		for cause, count := range s.Clears {
			total.Clears[cause] += count
		}
	}
	return total
}

func (f *fleet) took(what string, d, limit time.Duration) {
	f.longest[what] = max(f.longest[what], d)
	if soaking && d > limit {
		f.t.Errorf("%s: %v, over %v", what, d, limit)
	}
}

func (f *fleet) exec(statement string) {
	f.t.Helper()
	_, err := f.db.Exec(statement)
	must(f.t, err)
}

func (f *fleet) eventually(what string, check func() error) {
	f.t.Helper()
	for end := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(end) {
			f.t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
