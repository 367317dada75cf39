// Package testenv starts private Redis, MySQL and PostgreSQL servers for tests, and a proxy that injects faults.
// Everything listens on loopback and is stopped when the test ends.
//
// Servers are looked for on PATH, in the sbin folders and in the checkout's .tools folder.
// CORRAL_REDIS_SERVER, CORRAL_MYSQL_SERVER and CORRAL_POSTGRES_SERVER name other binaries. A test whose
// server is missing is skipped, or fails if CORRAL_REQUIRE_SERVERS=1.
//
// Methods that take no testing.TB may be called from any goroutine. They report a failure to the test
// that made their receiver, and return.
package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"
)

const (
	host = "127.0.0.1"
	// patience bounds every wait for a server. It is long because CI machines stall.
	patience = time.Minute
)

// program describes where a server's binary may be.
type program struct {
	env   string // variable that overrides the search
	names []string
	tools string // folder under .tools that `make test` fetches it into
}

var (
	redisProgram = program{"CORRAL_REDIS_SERVER", []string{"redis-server", "valkey-server"}, "redis-server"}
	mysqlProgram = program{"CORRAL_MYSQL_SERVER", []string{"mariadbd", "mysqld"}, "mysql-server"}
)

// find returns the binary's path, or "" if there is none and the tests may do without.
func (p program) find(tb testing.TB) string {
	tb.Helper()
	if name := os.Getenv(p.env); name != "" {
		path, err := exec.LookPath(name)
		if err != nil {
			tb.Fatalf("%s: %v", p.env, err)
		}
		return path
	}
	_, source, _, _ := runtime.Caller(0)
	tools := filepath.Join(filepath.Dir(source), "..", "..", ".tools", p.tools, "bin")
	for _, dir := range []string{"", "/usr/sbin", "/usr/local/sbin", tools} {
		for _, name := range p.names {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return path
			}
		}
	}
	if os.Getenv("CORRAL_REQUIRE_SERVERS") == "1" {
		tb.Fatalf("%s not found, and CORRAL_REQUIRE_SERVERS=1", p.names[0])
	}
	return ""
}

func (p program) findOrSkip(tb testing.TB) string {
	tb.Helper()
	path := p.find(tb)
	if path == "" {
		tb.Skipf("%s not found: install it or set %s", p.names[0], p.env)
	}
	return path
}

// FreePort returns a loopback TCP port that stays the test's own until it ends, even while nothing
// listens on it. The port is below the range that the kernel hands out, and other test processes are
// kept off it by a UDP socket with the same number.
func FreePort(tb testing.TB) string {
	tb.Helper()
	var err error
	for range 100 {
		port := strconv.Itoa(20000 + rand.IntN(12000))
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", net.JoinHostPort(host, port)); err != nil {
			continue
		}
		var trial net.Listener
		if trial, err = net.Listen("tcp", net.JoinHostPort(host, port)); err != nil {
			claim.Close()
			continue
		}
		trial.Close()
		tb.Cleanup(func() { claim.Close() })
		return port
	}
	tb.Fatalf("no free port: %v", err)
	return ""
}

// tempDir is tb.TempDir with a path short enough to hold a Unix socket.
func tempDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "corral-")
	must(tb, err)
	tb.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// await polls check until it returns nil.
func await(what string, check func() error) error {
	for start := time.Now(); ; {
		err := check()
		if err == nil {
			return nil
		}
		waited := time.Since(start)
		if waited > patience {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		time.Sleep(min(time.Millisecond+waited/10, 25*time.Millisecond))
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("testenv: %v", err)
	}
}

// report is must for code that may run outside the test's goroutine.
func report(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Errorf("testenv: %v", err)
	}
}
