package soak

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"math/rand/v2"
	"net/rpc"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/corral/corral"
)

// childVariable makes the test binary run a Program, driven over its standard input and output.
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

// Child is what a child process does for its parent. net/rpc wants all this exported. Methods that name
// no Loader are about the first.
type Child struct {
	client    redis.UniversalClient
	db        *sql.DB
	instances []*instance
	workloads []*workload
	idle      goleak.Option
}

type (
	None struct{}
	// Program is some Loaders on one client.
	Program struct {
		Redis  endpoint
		DSN    string
		Notes  string // the folder for its log
		Setups []setup
	}
	// Traffic has an element for each Loader.
	Traffic []traffic
	Answer  struct {
		Version int
		Source  corral.Source
	}
	Status struct {
		Stats            map[string]corral.Stats // by the Loader's name
		Calls            map[string]int
		PeakLoads        int64
		Goroutines, Heap int
	}
)

func (c *Child) Open(p Program, _ *None) error {
	c.idle = goleak.IgnoreCurrent()
	notes, err := newJournal(p.Notes)
	if err != nil {
		return err
	}
	c.db, err = openDatabase(p.DSN)
	if err != nil {
		return err
	}
	c.client = p.Redis.connect()
	for _, s := range p.Setups {
		in, err := newInstance(s, c.client, &sqlTable{db: c.db, name: s.Name}, logTo(notes).With("instance", s.ID))
		if err != nil {
			return err
		}
		c.instances = append(c.instances, in)
	}
	return nil
}

// Close also fails if a goroutine is left running.
func (c *Child) Close(None, *None) error {
	var err error
	for _, in := range c.instances {
		err = errors.Join(err, in.Close())
	}
	return errors.Join(err, c.client.Close(), c.db.Close(), goleak.Find(c.idle,
		goleak.IgnoreAnyFunction("net/rpc.(*service).call"),
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial")))
}

func (c *Child) Read(key int, a *Answer) (err error) {
	a.Version, a.Source, err = c.instances[0].read(key)
	return err
}

func (c *Child) Update(key int, version *int) (err error) {
	*version, err = c.instances[0].update(key)
	return err
}

func (c *Child) StartTraffic(tr Traffic, _ *None) error {
	for i, in := range c.instances {
		w, err := startWorkload(in, tr[i])
		if err != nil {
			return err
		}
		c.workloads = append(c.workloads, w)
	}
	return nil
}

// RequestTraffic starts or ends the traffic that flows on request.
func (c *Child) RequestTraffic(on bool, _ *None) error {
	for _, w := range c.workloads {
		w.requested.Store(on)
	}
	return nil
}

func (c *Child) Burst(seed uint64, _ *None) error {
	return c.workloads[0].burst(rand.New(rand.NewPCG(seed, 0)))
}

func (c *Child) StopTraffic(None, *None) (err error) {
	for _, w := range c.workloads {
		err = errors.Join(err, w.stop())
	}
	return err
}

func (c *Child) CaughtUp(None, *None) error { return c.instances[0].caughtUp() }

// HangLoads holds all further loads after their query, and returns a key of the first.
func (c *Child) HangLoads(_ None, key *int) error {
	hung := make(chan int, 1)
	var first sync.Once
	c.instances[0].afterQuery.Store(new(func(ctx context.Context, keys []int) error {
		first.Do(func() { hung <- keys[0] })
		<-ctx.Done()
		return ctx.Err()
	}))
	*key = <-hung
	return nil
}

// Status measures the live heap only if asked, since that takes a collection.
func (c *Child) Status(withHeap bool, s *Status) error {
	*s = Status{Stats: map[string]corral.Stats{}, Calls: map[string]int{}, Goroutines: runtime.NumGoroutine()}
	for _, w := range c.workloads {
		s.Stats[w.in.Name], s.PeakLoads = w.in.Stats(), max(s.PeakLoads, w.in.peak.Load())
		addCalls(s.Calls, w.callsSoFar())
	}
	if withHeap {
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		s.Heap = int(memory.HeapAlloc)
	}
	return nil
}

func addCalls(sum, calls map[string]int) {
	for method, n := range calls {
		sum[method] += n
	}
}

// process is the parent's handle on a child.
type process struct {
	t   *testing.T
	cmd *exec.Cmd
	rpc *rpc.Client
}

func startProcess(t *testing.T, program Program) *process {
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
	must(t, p.rpc.Call("Child.Open", program, nil))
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
