package soak

import (
	"context"
	"errors"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/corral/corral"
)

// childVariable makes the test binary run one instance, driven over its standard input and output.
const childVariable = "CORRAL_SOAK_CHILD"

type pipes struct {
	io.Reader
	io.WriteCloser
}

// serveParent returns when the parent closes the pipe, or dies.
func serveParent() {
	server := rpc.NewServer()
	if err := server.Register(&Child{}); err != nil {
		panic(err)
	}
	server.ServeConn(pipes{os.Stdin, os.Stdout})
}

// Child is what a child process does for its parent. net/rpc wants all this exported.
type Child struct {
	in   *instance
	db   *sqlTable
	work *workload
	idle goleak.Option
}

type (
	None    struct{}
	Setup   struct{ Setup setup }
	Traffic struct{ Traffic traffic }
	Answer  struct {
		Version int
		Source  corral.Source
	}
	Status struct {
		Stats            corral.Stats
		Calls            map[string]int
		PeakLoads        int64
		Goroutines, Heap int
	}
)

func (c *Child) Open(s Setup, _ *None) (err error) {
	c.idle = goleak.IgnoreCurrent()
	if c.db, err = openTable(s.Setup.DSN); err == nil {
		c.in, err = newInstance(s.Setup, c.db)
	}
	return err
}

// Close also fails if a goroutine is left running.
func (c *Child) Close(None, *None) error {
	return errors.Join(c.in.close(), c.db.db.Close(), goleak.Find(c.idle,
		goleak.IgnoreAnyFunction("net/rpc.(*service).call"),
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial")))
}

func (c *Child) Read(key int, a *Answer) (err error) {
	a.Version, a.Source, err = c.in.read(key)
	return err
}

func (c *Child) Update(key int, version *int) (err error) {
	*version, err = c.in.update(key)
	return err
}

func (c *Child) StartTraffic(tr Traffic, _ *None) (err error) {
	c.work, err = startWorkload(c.in, tr.Traffic)
	return err
}

func (c *Child) StopTraffic(None, *None) error { return c.work.stop() }

func (c *Child) CaughtUp(None, *None) error { return c.in.caughtUp() }

// HangLoads holds all further loads after their query, and returns a key of the first.
func (c *Child) HangLoads(_ None, key *int) error {
	hung := make(chan int, 1)
	var first sync.Once
	c.in.afterQuery.Store(new(func(ctx context.Context, keys []int) error {
		first.Do(func() { hung <- keys[0] })
		<-ctx.Done()
		return ctx.Err()
	}))
	*key = <-hung
	return nil
}

// Status measures the live heap only if asked, since that takes a collection.
func (c *Child) Status(withHeap bool, s *Status) error {
	*s = Status{Stats: c.in.Stats(), Calls: c.work.callsSoFar(), PeakLoads: c.in.peak.Load(), Goroutines: runtime.NumGoroutine()}
	if withHeap {
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		s.Heap = int(memory.HeapAlloc)
	}
	return nil
}

// process is the parent's handle on a child.
type process struct {
	t   *testing.T
	cmd *exec.Cmd
	rpc *rpc.Client
}

func startProcess(t *testing.T, s setup) *process {
	t.Helper()
	binary, err := os.Executable()
	must(t, err)
	cmd := exec.Command(binary)
	cmd.Env = append(os.Environ(), childVariable+"=1", "GORACE=halt_on_error=1")
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	p := &process{t, cmd, rpc.NewClient(pipes{stdout, stdin})}
	t.Cleanup(p.kill)
	must(t, p.rpc.Call("Child.Open", Setup{s}, nil))
	return p
}

// do calls a method of Child that takes and returns nothing.
func (p *process) do(method string) error { return p.rpc.Call("Child."+method, None{}, nil) }

func (p *process) read(key int) (int, corral.Source, error) {
	var a Answer
	err := p.rpc.Call("Child.Read", key, &a)
	return a.Version, a.Source, err
}

func (p *process) update(key int) (version int, err error) {
	err = p.rpc.Call("Child.Update", key, &version)
	return version, err
}

func (p *process) status(withHeap bool) (s Status) {
	p.t.Helper()
	must(p.t, p.rpc.Call("Child.Status", withHeap, &s))
	return s
}

// suspend returns once the process has stopped.
func (p *process) suspend() {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(syscall.SIGSTOP))
	for {
		if _, err := syscall.Wait4(p.cmd.Process.Pid, nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			must(p.t, err)
			return
		}
	}
}

func (p *process) resume() { must(p.t, p.cmd.Process.Signal(syscall.SIGCONT)) }

// kill may be repeated: its errors only say that the process was killed, or has gone.
func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}
