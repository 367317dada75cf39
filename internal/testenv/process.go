package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
)

// watchdogScript cleans up after a test process that died without running its cleanups: its standard
// input is a pipe that only that process holds open. macOS has no parent-death signal.
const watchdogScript = `read -r _; kill -9 "$1"; sleep 1; rm -rf "$2"`

// process is a server that can be frozen, killed and started again.
type process struct {
	tb    testing.TB
	dir   string
	argv  []string
	ready func() error

	mu       sync.Mutex
	server   *os.Process // nil while killed
	exited   chan struct{}
	watchdog *exec.Cmd
	frozen   bool
}

// startProcess runs argv in dir and waits until ready returns nil.
func startProcess(tb testing.TB, dir string, argv []string, ready func() error) *process {
	tb.Helper()
	p := &process{tb: tb, dir: dir, argv: argv, ready: ready}
	tb.Cleanup(p.Kill)
	must(tb, p.start())
	return p
}

func (p *process) start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	log, err := os.Create(filepath.Join(p.dir, "server.log"))
	if err != nil {
		return err
	}
	defer log.Close()

	server := detached(p.argv[0], p.argv[1:]...)
	server.Dir, server.Stdout, server.Stderr = p.dir, log, log
	if err := server.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.server, p.exited = server.Process, exited
	go func() {
		_ = server.Wait() // its status is nearly always our own SIGKILL
		close(exited)
	}()

	watchdog := detached("/bin/sh", "-c", watchdogScript, "watchdog", strconv.Itoa(p.server.Pid), p.dir)
	if _, err := watchdog.StdinPipe(); err != nil {
		return err
	}
	if err := watchdog.Start(); err != nil {
		return err
	}
	p.watchdog = watchdog

	var died error
	err = await(p.argv[0], func() error {
		select {
		case <-exited:
			died = fmt.Errorf("%s ended early: %s", p.argv[0], server.ProcessState)
			return nil
		default:
			return p.ready()
		}
	})
	if err = errors.Join(err, died); err != nil {
		output, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%w\n%s", err, output)
	}
	return nil
}

// detached prepares a command in its own process group, where Ctrl-C does not reach it.
func detached(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// Freeze suspends the server: connections are still accepted, and nothing is answered.
func (p *process) Freeze() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.server == nil || p.frozen {
		return
	}
	p.frozen = true
	report(p.tb, p.server.Signal(syscall.SIGSTOP))
	// The signal is asynchronous: without this wait the server could answer one more command.
	for {
		if _, err := syscall.Wait4(p.server.Pid, nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			report(p.tb, err)
			return
		}
	}
}

// Thaw resumes a frozen server, which then runs what it was sent meanwhile.
func (p *process) Thaw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.frozen {
		p.frozen = false
		report(p.tb, p.server.Signal(syscall.SIGCONT))
	}
}

// Kill ends the server as a crash would. Its port then refuses connections.
func (p *process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Errors here only say that a process has already gone.
	if p.watchdog != nil {
		_ = p.watchdog.Process.Kill()
		_ = p.watchdog.Wait()
	}
	if p.server != nil {
		_ = p.server.Kill()
		<-p.exited
	}
	p.server, p.watchdog, p.frozen = nil, nil, false
}

// Restart kills the server if it is running, starts it on the same port and waits until it answers.
// A Redis comes back empty unless a snapshot was taken.
func (p *process) Restart() {
	p.Kill()
	report(p.tb, p.start())
}

func (p *process) running() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.server != nil && !p.frozen
}
