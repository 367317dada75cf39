package testenv

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

// nobody is the user and group that run PostgreSQL in place of root, whom it refuses.
const nobody = 65534

// Postgres starts a private PostgreSQL server with these settings, such as "max_connections=5". It
// returns the URL of an empty database. The server gives up durability for speed.
func Postgres(tb testing.TB, settings ...string) (url string) {
	tb.Helper()
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	binary := program{"CORRAL_POSTGRES_SERVER", append([]string{"postgres"}, debian...), "postgresql"}.findOrSkip(tb)
	binary, err := filepath.EvalSymlinks(binary) // its tools are beside the real file
	must(tb, err)
	tools, dir, port := filepath.Dir(binary), tempDir(tb), FreePort(tb)
	data := filepath.Join(dir, "data")

	var asUser []string
	if os.Geteuid() == 0 {
		must(tb, os.Chown(dir, nobody, nobody))
		asUser = []string{"setpriv", fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups"}
	}
	argv := slices.Concat(asUser, []string{
		filepath.Join(tools, "initdb"), "-D", data, "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync",
	})
	initdb := exec.Command(argv[0], argv[1:]...)
	initdb.Dir = dir
	if output, err := initdb.CombinedOutput(); err != nil {
		tb.Fatalf("testenv: initializing PostgreSQL: %v\n%s", err, output)
	}

	argv = slices.Concat(asUser, []string{binary, "-D", data, "-h", host, "-p", port, "-k", dir, "-c", "fsync=off"})
	for _, setting := range settings {
		argv = append(argv, "-c", setting)
	}
	p := startProcess(tb, dir, argv, func() error {
		return exec.Command(filepath.Join(tools, "pg_isready"), "-h", host, "-p", port, "-U", "postgres").Run()
	})
	// SIGKILL would leave the server's shared memory behind.
	tb.Cleanup(func() {
		must(tb, p.server.Signal(syscall.SIGQUIT))
		<-p.exited
	})
	return "postgres://postgres@" + net.JoinHostPort(host, port) + "/postgres?sslmode=disable"
}
