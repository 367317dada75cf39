package rolling

import (
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

const (
	releasedCommit = "7b48d04"
	// patience is how long a test waits for something that must happen. It is no speed target.
	patience = 30 * time.Second
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, name string, args ...string) {
	t.Helper()
	if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
}

// buildNodes compiles node against the released commit and against this tree.
func buildNodes(t *testing.T) (released, tree string) {
	dir := t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	if output, err := exec.Command("git", "-C", "../..", "archive", "-o", archive, releasedCommit).CombinedOutput(); err != nil {
		stop := t.Skipf
		if os.Getenv("CORRAL_REQUIRE_SERVERS") == "1" {
			stop = t.Fatalf
		}
		stop("this test needs git, and a clone with its whole history: %v\n%s", err, output)
	}
	source := filepath.Join("..", "..", ".tools", releasedCommit) // the same each time, so that Go's build cache serves it
	must(t, os.RemoveAll(source))
	defer os.RemoveAll(source)
	// The released commit has no module in integration, so there this folder gets the same import path from the root's.
	must(t, os.CopyFS(filepath.Join(source, "integration", "rolling"), os.DirFS(".")))
	run(t, "tar", "-x", "-f", archive, "-C", source)

	released, tree = filepath.Join(dir, "released"), filepath.Join(dir, "tree")
	run(t, "go", "build", "-C", source, "-buildvcs=false", "-tags", "released", "-o", released, "./integration/rolling/node")
	run(t, "go", "build", "-o", tree, "./node")
	return released, tree
}

// build is a binary of node, with the options that it runs with.
type build struct {
	name, binary string
	options      []string
}

// deploy is one Redis and one database. Scenarios run twice, with either build first.
type deploy struct {
	*testing.T
	setup
	first, second build

	db              *table
	redis, database string // addresses
}

func newDeploy(t *testing.T, s setup, first, second build) *deploy {
	d := &deploy{T: t, setup: s, first: first, second: second, db: newTable(), redis: testenv.Redis(t).Addr}
	server := rpc.NewServer()
	must(t, server.RegisterName("Table", d.db))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go server.ServeConn(conn)
		}
	}()
	d.database = listener.Addr().String()
	return d
}

func (d *deploy) eventually(what string, holds func() bool) {
	d.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			d.Fatalf("never saw %s", what)
		}
	}
}

func (d *deploy) wantLoads(id, want int) {
	d.Helper()
	if got := d.db.loadsOf(id); got != want {
		d.Fatalf("row %d was loaded %d times, want %d", id, got, want)
	}
}

// node is a running process.
type node struct {
	d      *deploy
	name   string
	client *rpc.Client
}

func (d *deploy) start(b build, moreOptions ...string) *node {
	process := exec.Command(b.binary, slices.Concat([]string{d.redis, d.database}, b.options, moreOptions)...)
	process.Stderr = d.Output()
	input, err := process.StdinPipe()
	must(d.T, err)
	output, err := process.StdoutPipe()
	must(d.T, err)
	must(d.T, process.Start())
	n := &node{d, b.name, rpc.NewClient(struct {
		io.Reader
		io.WriteCloser
	}{output, input})}
	d.Cleanup(func() {
		_ = n.client.Close()
		kill := time.AfterFunc(patience, func() { _ = process.Process.Kill() })
		defer kill.Stop()
		if err := process.Wait(); err != nil {
			d.Errorf("the %s build: %v", n.name, err)
		}
	})
	return n
}

// begin calls a method of the Loader, and returns a function that waits for it to succeed.
func (n *node) begin(method string, argument, result any) (wait func()) {
	call := n.client.Go("Loader."+method, argument, result, nil)
	return func() {
		n.d.Helper()
		select {
		case <-call.Done:
		case <-time.After(patience):
			n.d.Fatalf("the %s build's %s(%v) did not return", n.name, method, argument)
		}
		if call.Error != nil {
			n.d.Fatalf("the %s build's %s(%v): %v", n.name, method, argument, call.Error)
		}
	}
}

func (n *node) call(method string, argument any) {
	n.d.Helper()
	n.begin(method, argument, new(None))()
}

func (n *node) stats() (stats corral.Stats) {
	n.d.Helper()
	n.begin("Stats", None{}, &stats)()
	return stats
}

// beginRead starts a read, and returns a function that checks its answer against the table as it is now.
func (n *node) beginRead(id int) (finish func() corral.Source) {
	want := n.d.db.row(id)
	var answer Answer
	wait := n.begin("Get", id, &answer)
	return func() corral.Source {
		n.d.Helper()
		wait()
		if !reflect.DeepEqual(answer.Row, want) {
			n.d.Fatalf("the %s build read row %d from %v as %.80s, want %.80s",
				n.name, id, answer.Info.Source, fmt.Sprint(answer.Row), fmt.Sprint(want))
		}
		return answer.Info.Source
	}
}

// read checks that the node has the current row, and returns where it got it.
func (n *node) read(id int) corral.Source {
	n.d.Helper()
	return n.beginRead(id)()
}

func (n *node) readsFrom(want corral.Source, id int) {
	n.d.Helper()
	if got := n.read(id); got != want {
		n.d.Fatalf("the %s build read row %d from %v, want %v", n.name, id, got, want)
	}
}

func (n *node) settlesOn(source corral.Source, id int) {
	n.d.Helper()
	n.d.eventually("the "+n.name+" build answer from "+source.String(), func() bool { return n.read(id) == source })
}
