package testenv

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func refuses(addr string) error {
	conn, err := net.Dial("tcp", addr)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil
	}
	if err == nil {
		conn.Close()
	}
	return errors.Join(fmt.Errorf("%s does not refuse connections", addr), err)
}

func wantValue(t *testing.T, rdb redis.Cmdable, key, want string) {
	t.Helper()
	if got, err := rdb.Get(t.Context(), key).Result(); got != want || err != nil && !errors.Is(err, redis.Nil) {
		t.Fatalf("GET %s = %q, %v; want %q", key, got, err, want)
	}
}

func TestRedisFreezesDiesAndRestarts(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	rdb := server.Client(t)
	must(t, rdb.Set(t.Context(), "k", "v", 0).Err())

	conn := dial(t, server.Addr)
	server.Freeze()
	conn.send("PING")
	conn.wantSilence()
	server.Thaw()
	conn.want("+PONG")

	server.Kill()
	must(t, refuses(server.Addr))
	server.Restart()
	wantValue(t, rdb, "k", "")
}

func TestServerDiesWithTheTestProcess(t *testing.T) {
	if os.Getenv("TESTENV_CHILD") != "" {
		server := Redis(t)
		server.Freeze()
		fmt.Println(server.Addr)
		time.Sleep(patience)
		return
	}
	t.Parallel()
	redisProgram.findOrSkip(t)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "TESTENV_CHILD=1")
	stdout, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	conn := dial(t, strings.TrimSpace(line))
	must(t, child.Process.Kill())
	_ = child.Wait()
	conn.wantClosed()
}

func TestClusterMovesASlotThroughASK(t *testing.T) {
	t.Parallel()
	cluster := Cluster(t, 1)
	rdb := cluster.Client(t, nil)
	must(t, rdb.Set(t.Context(), "k", "v", 0).Err())
	from, to := cluster.PrimaryOf("k"), cluster.Nodes[0]
	if from == to {
		to = cluster.Nodes[1]
	}

	cluster.MoveSlot(cluster.SlotOf("k"), to)
	if got := cluster.PrimaryOf("k"); got != to {
		t.Fatalf("the key is on %s, want %s", got.Addr, to.Addr)
	}
	wantValue(t, rdb, "k", "v")

	// Keep moving the slot until a reader of its first owner has met the window.
	ctx, stop := context.WithCancel(t.Context())
	moved := make(chan struct{})
	go func() {
		defer close(moved)
		for ctx.Err() == nil {
			cluster.MoveSlot(cluster.SlotOf("k"), from)
			cluster.MoveSlot(cluster.SlotOf("k"), to)
		}
	}()
	direct := from.Client(t)
	report(t, await("ASK", func() error {
		if err := direct.Get(ctx, "k").Err(); !redis.HasErrorPrefix(err, "ASK") {
			return errors.Join(errors.New("not redirected by ASK"), err)
		}
		return nil
	}))
	stop()
	<-moved
	wantValue(t, rdb, "k", "v")
}

func TestSentinelPromotesTheReplica(t *testing.T) {
	t.Parallel()
	sentinel := Sentinel(t)
	rdb, replica := sentinel.Client(t), sentinel.Replica()
	must(t, rdb.Set(t.Context(), "before", "1", 0).Err())
	must(t, replica.awaitReply("1", "EXISTS", "before"))

	sentinel.Failover()
	if sentinel.Primary() != replica {
		t.Fatal("the replica is not the new primary")
	}
	must(t, rdb.Set(t.Context(), "after", "2", 0).Err())
	wantValue(t, replica.Client(t), "before", "1")
	wantValue(t, replica.Client(t), "after", "2")
}

func TestMySQLReplicaLags(t *testing.T) {
	t.Parallel()
	server := MySQL(t)
	db := server.DB(t)
	_, err := db.Exec("CREATE TABLE events (id INT PRIMARY KEY, at DATETIME NOT NULL)")
	must(t, err)
	replica := server.DelayedReplica(t, 2*time.Second).DB(t)

	written := time.Now()
	_, err = db.Exec("INSERT INTO events VALUES (1, NOW())")
	must(t, err)
	must(t, await("the row", func() error {
		return replica.QueryRow("SELECT at FROM events").Scan(new(time.Time))
	}))
	if lag := time.Since(written); lag < 900*time.Millisecond {
		t.Errorf("the row reached the replica after %v", lag)
	}

	server.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if db.PingContext(ctx) == nil {
		t.Error("a frozen server answered")
	}
	server.Thaw()
	must(t, db.Ping())
}
