package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cmd/corral/internal/doctor"
	"github.com/corral/corral/internal/testenv"
)

// cache is an application's use of Redis.
type cache struct {
	t   *testing.T
	rdb redis.UniversalClient
}

func newCache(t *testing.T, extraArgs ...string) (cache, *testenv.RedisServer) {
	t.Parallel()
	server := testenv.Redis(t, extraArgs...)
	return cache{t, server.Client(t)}, server
}

// each runs a command on the keys prefix+from to prefix+(to-1).
func (c cache) each(prefix string, from, to int, command func(pipe redis.Pipeliner, key string, i int)) {
	pipe := c.rdb.Pipeline()
	for i := from; i < to; i++ {
		command(pipe, fmt.Sprint(prefix, i), i)
	}
	_, err := pipe.Exec(c.t.Context())
	must(c.t, err)
}

// fill writes keys whose expiries are spread over six minutes.
func (c cache) fill(prefix string, n int) {
	c.each(prefix, 0, n, func(pipe redis.Pipeliner, key string, i int) {
		pipe.Set(c.t.Context(), key, "row", time.Hour-time.Duration(i%360)*time.Second)
	})
}

func (c cache) read(prefix string, n int) {
	c.each(prefix, 0, n, func(pipe redis.Pipeliner, key string, _ int) { pipe.MGet(c.t.Context(), key) })
}

func (c cache) expireAt(prefix string, n int, at time.Time) {
	c.each(prefix, 0, n, func(pipe redis.Pipeliner, key string, _ int) { pipe.PExpireAt(c.t.Context(), key, at) })
}

// expire makes keys expire now. PEXPIRE would delete a key, and not count it as expired, whenever the
// millisecond ends within the command.
func (c cache) expire(prefix string, n int) {
	c.each(prefix, 0, n, func(pipe redis.Pipeliner, key string, _ int) { pipe.Set(c.t.Context(), key, "row", time.Millisecond) })
	time.Sleep(5 * time.Millisecond)
}

// examine runs the doctor, and calls traffic before each of its probes.
func examine(t *testing.T, addr string, traffic func(step int), args ...string) outcome {
	t.Helper()
	step := 0
	return call{
		args: append([]string{"doctor", addr, "--for", "1s"}, args...),
		onProgress: func(line string) {
			if traffic != nil && strings.HasPrefix(line, "watching") {
				traffic(step)
				step++
			}
		},
	}.run(t)
}

func TestHealthyAndReadOnly(t *testing.T) {
	c, server := newCache(t)
	c.fill("user:", 300)
	must(t, c.rdb.Do(t.Context(), "ACL", "SETUSER", "oncall", "on", ">p@ss/word", "~*", "+info", "+scan", "+pttl").Err())
	examine(t, "redis://oncall:p@ss/word@"+server.Addr, func(int) { c.read("user:", 303) }).
		want(exitOK, "HEALTHY: the hit rate is 99%", "from all 300 keys", "user:* 300").lacks("p@ss")
	if denied := server.Client(t).ACLLog(t.Context(), 10).Val(); len(denied) > 0 {
		t.Errorf("the doctor also sent %s", denied[0].Object)
	}
}

func TestOwnReadsDoNotCount(t *testing.T) {
	c, server := newCache(t)
	c.fill("user:", 300)
	examine(t, server.Addr, nil).want(exitOK, "too few reads", "no reads, expiries or evictions")
}

func TestRedisDown(t *testing.T) {
	t.Run("refusing", func(t *testing.T) {
		_, server := newCache(t)
		server.Kill()
		examine(t, server.Addr, nil).want(exitFound, "REDIS DOWN", "connection refused", "WithRedisTimeout").lacks("TLS")
	})
	t.Run("frozen meanwhile", func(t *testing.T) {
		_, server := newCache(t)
		examine(t, server.Addr, func(step int) {
			if step == 0 {
				server.Freeze()
			} else {
				server.Thaw()
			}
		}).want(exitFound, "REDIS DOWN", "failed 1 of 4 probes: no answer within 2 s")
	})
	t.Run("restarted meanwhile", func(t *testing.T) {
		_, server := newCache(t)
		examine(t, server.Addr, func(step int) {
			if step == 1 {
				server.Restart()
			}
		}).want(exitFound, "REDIS DOWN", "restarted during the watch")
	})
	t.Run("slow", func(t *testing.T) {
		_, server := newCache(t)
		proxy := testenv.Proxy(t, server.Addr)
		proxy.Delay(125 * time.Millisecond)
		examine(t, proxy.Addr, nil).want(exitFound, "TIMING OUT", "typically takes")
	})
}

func TestPenetration(t *testing.T) {
	c, server := newCache(t)
	c.fill("user:", 300)
	c.read("user:", 300)
	examine(t, server.Addr, func(int) { c.read("user:", 1000) }).
		want(exitFound, "PENETRATION: the hit rate is steadily low, at 30%", "WithBloom", "WithNullTTL").lacks("AVALANCHE")
}

func TestAvalanche(t *testing.T) {
	for want, lose := range map[string]func(cache){
		"177 keys expired": func(c cache) { c.expire("policy:", 177) },
		"177 keys were deleted": func(c cache) {
			c.each("policy:", 0, 177, func(pipe redis.Pipeliner, key string, _ int) { pipe.Del(c.t.Context(), key) })
		},
	} {
		t.Run(want, func(t *testing.T) {
			c, server := newCache(t)
			c.fill("policy:", 300)
			examine(t, server.Addr, func(step int) {
				if step == 1 {
					lose(c)
				}
				c.read("policy:", 300)
			}).want(exitFound, "AVALANCHE: the hit rate fell from 100% to 41% as "+want, "WithJitter").lacks("PENETRATION")
		})
	}
}

func TestAvalancheToCome(t *testing.T) {
	c, server := newCache(t)
	c.fill("user:", 1000)
	c.fill("policy:", 300)
	c.expireAt("policy:", 287, time.Now().Add(28*time.Second))
	examine(t, server.Addr, nil).want(exitFound, "AVALANCHE TO COME: 287 of 300 keys expire in the same second, in 2", "(policy:*)")
	examine(t, server.Addr, nil, "--match", "user:*").want(exitOK, "HEALTHY").lacks("policy")
}

func TestBreakdown(t *testing.T) {
	_, server := newCache(t)
	database := testenv.MySQL(t)
	db := database.DB(t)
	ids := make(chan int, 32)
	for i := range cap(ids) {
		ids <- min(i, 20) // twelve callers want row 20
	}
	background(t, cap(ids), func() {
		id := <-ids
		_, _ = db.ExecContext(t.Context(), fmt.Sprintf("/* trace %p */ SELECT SLEEP(60), 'ann@example.com' = '%d'", &id, id))
	})
	for running := 0; running < cap(ids); time.Sleep(10 * time.Millisecond) {
		must(t, db.QueryRow("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE '/* trace%'").Scan(&running))
	}
	examine(t, server.Addr, nil, "--mysql", database.DSN).
		want(exitFound, "BREAKDOWN: one query ran 12 times at once", "SELECT SLEEP(?), ? = ?", "WithMutex").lacks("ann@", "trace")

	server.Kill()
	report := decode[doctor.Report](examine(t, server.Addr, nil, "--mysql", database.Addr, "--json").want(exitFound))
	if len(report.Findings) != 2 || report.Verdict != doctor.RedisDown || report.Findings[1].Verdict != doctor.Breakdown {
		t.Errorf("with Redis down too: %+v", report.Findings)
	}
}

func TestUnreachableMySQLIsNotHealthy(t *testing.T) {
	_, server := newCache(t)
	examine(t, server.Addr, nil, "--mysql", "app:hunter2@127.0.0.1:"+testenv.FreePort(t)).
		want(exitUnknown, "INCONCLUSIVE", "Not checked: The queries on MySQL").lacks("hunter2")
}

func TestLargeKeyspaceIsSampled(t *testing.T) {
	c, server := newCache(t, "--enable-debug-command", "yes")
	must(t, c.rdb.Do(t.Context(), "DEBUG", "POPULATE", 200_000, "\x1b[2Jbig").Err())
	report := decode[doctor.Report](examine(t, server.Addr, nil, "--json", "--sample", "1000").want(exitOK))
	if s := report.Sample; s.Keys != 1000 || s.Complete || s.Prefixes[0].NoTTL != 1000 {
		t.Errorf("sample: %+v", s)
	}
	if stats := c.rdb.Info(t.Context(), "commandstats").Val(); !strings.Contains(stats, "cmdstat_pttl:calls=1000,") {
		t.Errorf("want 1000 PTTLs:\n%s", stats)
	}
}

func TestKeysAreEscaped(t *testing.T) {
	c, server := newCache(t)
	c.fill("corral:\x1b[2J\u202e\xff:{}:", 60)
	examine(t, server.Addr, func(int) { c.read("corral:\x1b[2J\u202e\xff:{}:", 60) }).
		want(exitOK, `corral:\x1b[2J\u202e\xff:*`, "Generation keys").lacks("\x1b", "\u202e")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.Cluster(t, 0)
	c := cache{t, cluster.Client(t)}
	c.fill("user:", 300)
	examine(t, cluster.Addrs[1], func(int) { c.read("user:", 303) }).
		want(exitOK, "Cluster with 3 primaries", "the hit rate is 99%", "from all 300 keys")
	for _, addr := range cluster.Addrs {
		corral(t, "inspect", "user:7", "--redis", addr).want(exitOK, "Node "+cluster.PrimaryOf("user:7").Addr, "Size 3 bytes")
	}

	cluster.Nodes[2].Kill()
	examine(t, cluster.Addrs[0], nil).want(exitFound, "REDIS DOWN OR TIMING OUT: 1 of 3 primaries", cluster.Addrs[2]+": connection refused")
}

func TestSentinelPointsToThePrimary(t *testing.T) {
	t.Parallel()
	sentinel := testenv.Sentinel(t)
	examine(t, sentinel.Addrs[0], nil).want(exitUnknown, "is a sentinel", sentinel.Primary().Addr)
}
