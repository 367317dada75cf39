package binlog

import (
	"context"
	"database/sql"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/rpc"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/corral/corral"
	"github.com/corral/corral/corralbinlog"
)

// childVariable makes the test binary run one instance, driven over its standard input and output.
const childVariable = "CORRAL_SOAK_CHILD"

const rows, teams = 600, 200

// The queries give a key and its value.
const (
	versionQuery = "SELECT id, version FROM items"
	totalQuery   = "SELECT team, SUM(version) FROM items GROUP BY team"
)

func TestMain(m *testing.M) {
	logging.Disable()
	_ = mysql.SetLogger(&mysql.NopLogger{})
	if os.Getenv(childVariable) == "" {
		m.Run()
		return
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	if err := rpc.Register(&Instance{}); err != nil {
		panic(err)
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout}) // until the parent closes the pipe, or dies
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// Instance is one process of the application. net/rpc wants all this exported.
type Instance struct {
	// versions is by id, under a Keys rule, and totals by team, under a Tags rule.
	versions, totals *corral.Loader[int, int64]
	follower         *corralbinlog.Follower
}

type (
	None   struct{}
	Setup  struct{ Redis, DSN, FollowerDSN string }
	Values struct{ Versions, Totals map[int]int64 }
	Status struct {
		Following                bool
		Clears                   map[string]uint64
		Hits, Audits, Mismatches uint64
	}
)

// Open starts the Loaders, the follower, and reads that keep the cache full.
func (in *Instance) Open(s Setup, _ *None) error {
	rdb := redis.NewClient(&redis.Options{Addr: s.Redis})
	db, err := sql.Open("mysql", s.DSN)
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	loader := func(name, query string, option corral.Option[int, int64]) (*corral.Loader[int, int64], error) {
		return corral.New(rdb, name, func(ctx context.Context, key int) (value int64, err error) {
			err = db.QueryRowContext(ctx, query+strconv.Itoa(key)).Scan(&value)
			return value, err
		}, option, corral.WithTTL(time.Hour), corral.WithNullTTL(time.Hour), corral.WithAudit(0.1))
	}
	in.versions, err = loader("version", "SELECT version FROM items WHERE id = ", corral.WithLocal(rows))
	if err != nil {
		return err
	}
	in.totals, err = loader("total", "SELECT SUM(version) FROM items GROUP BY team HAVING team = ",
		corral.WithTags[int64](func(team int) []string { return []string{strconv.Itoa(team)} }))
	if err != nil {
		return err
	}
	in.follower, err = corralbinlog.Start(rdb, s.FollowerDSN, "soak",
		corralbinlog.Keys("items", in.versions, "id"), corralbinlog.Tags("items", in.totals, "team"))
	go func() {
		for range time.Tick(25 * time.Millisecond) {
			from := rand.IntN(teams)
			_, _ = in.versions.GetMany(context.Background(), keys(0, rows)) // errors come with the faults
			_, _ = in.totals.GetMany(context.Background(), keys(from, min(from+20, teams)))
		}
	}()
	return err
}

func keys(from, to int) (keys []int) {
	for key := from; key < to; key++ {
		keys = append(keys, key)
	}
	return keys
}

// Read reads every key through the cache.
func (in *Instance) Read(_ None, v *Values) (err error) {
	v.Versions, err = in.versions.GetMany(context.Background(), keys(0, rows))
	if err == nil {
		v.Totals, err = in.totals.GetMany(context.Background(), keys(0, teams))
	}
	return err
}

func (in *Instance) Status(_ None, s *Status) error {
	follower := in.follower.Stats()
	s.Following, s.Clears = follower.Leader && follower.Err == nil, follower.Clears
	for _, stats := range []corral.Stats{in.versions.Stats(), in.totals.Stats()} {
		s.Hits += stats.LocalHits + stats.RedisHits
		s.Audits += stats.Audits
		s.Mismatches += stats.AuditMismatches
	}
	return nil
}

// child is the parent's handle on an Instance.
type child struct {
	t       *testing.T
	process *exec.Cmd
	client  *rpc.Client
}

func startChild(t *testing.T, setup Setup) *child {
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"=1", "GORACE=halt_on_error=1"), os.Stderr
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	c := &child{t, cmd, rpc.NewClient(pipes{output, input})}
	t.Cleanup(c.kill)
	must(t, c.client.Call("Instance.Open", setup, new(None)))
	return c
}

func (c *child) kill() {
	// Errors only say that it was killed, now or before.
	_ = c.process.Process.Kill()
	_ = c.process.Wait()
}

func (c *child) status() (s Status) {
	must(c.t, c.client.Call("Instance.Status", None{}, &s))
	return s
}
