package testenv

import (
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
)

const database = "corral"

// MySQLServer is a private MariaDB or MySQL process.
type MySQLServer struct {
	// DSN names the root user and a database that starts empty, with parseTime set.
	DSN string
	// Addr is the server's host:port.
	Addr string
	// MariaDB is false for Oracle's MySQL.
	MariaDB bool

	*process
	port string
	// another starts an empty server with the same settings.
	another func(testing.TB) *MySQLServer
}

// MySQL starts a server with one empty database. It gives up durability and accounts for speed.
func MySQL(tb testing.TB) *MySQLServer {
	tb.Helper()
	return startMySQL(tb, true).withDatabase(tb)
}

// DefaultMySQL is MySQL with the settings that a server comes with, but for a binlog of rows. It has
// accounts, and takes some seconds longer to start. The extra arguments are the server's.
func DefaultMySQL(tb testing.TB, extraArgs ...string) *MySQLServer {
	tb.Helper()
	return startMySQL(tb, false, extraArgs...).withDatabase(tb)
}

func (s *MySQLServer) withDatabase(tb testing.TB) *MySQLServer {
	tb.Helper()
	s.exec(tb, "CREATE DATABASE "+database)
	return s
}

func startMySQL(tb testing.TB, fast bool, extraArgs ...string) *MySQLServer {
	tb.Helper()
	binary := mysqlProgram.findOrSkip(tb)
	version, err := exec.Command(binary, "--version").Output()
	must(tb, err)
	dir, port := tempDir(tb), FreePort(tb)
	s := &MySQLServer{Addr: net.JoinHostPort(host, port), port: port, MariaDB: strings.Contains(string(version), "MariaDB")}
	s.DSN = s.dsn(database)
	s.another = func(tb testing.TB) *MySQLServer { return startMySQL(tb, fast, extraArgs...) }

	data := filepath.Join(dir, "data")
	must(tb, os.Mkdir(data, 0o700))
	place := []string{"--no-defaults", "--datadir=" + data, "--tmpdir=" + dir}
	if os.Geteuid() == 0 {
		place = append(place, "--user=root")
	}
	args := slices.Concat(place, []string{
		"--socket=" + filepath.Join(dir, "sock"), "--bind-address=" + host, "--port=" + port, "--server-id=" + port,
		"--log-bin=binlog", "--relay-log=relay",
	}, s.settings(fast), extraArgs)
	switch {
	case !s.MariaDB:
		install(tb, binary, append(args, "--initialize-insecure")...)
	case !fast:
		installer := filepath.Join(filepath.Dir(binary), "..", "bin", "mariadb-install-db")
		install(tb, installer, append(place, "--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve")...)
	}
	s.process = startProcess(tb, dir, append([]string{binary}, args...), func() error { return s.admin((*sql.DB).Ping) })
	return s
}

func (s *MySQLServer) settings(fast bool) []string {
	speed := []string{
		"--max-connections=2000", "--character-set-server=utf8mb4", "--performance-schema=OFF", "--sync-binlog=0",
		"--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF", "--innodb-use-native-aio=OFF",
	}
	switch {
	case s.MariaDB && fast:
		// Without accounts MariaDB needs no system tables, which take seconds to install.
		return append(speed, "--skip-grant-tables", "--innodb-log-file-size=16M", "--innodb-stats-persistent=OFF")
	case s.MariaDB:
		return []string{"--binlog-format=ROW"}
	case fast:
		return append(speed, "--mysqlx=OFF", "--innodb-redo-log-capacity=16M", "--innodb-flush-method=nosync")
	}
	return []string{"--mysqlx=OFF"} // it would take a fixed port
}

func install(tb testing.TB, program string, args ...string) {
	tb.Helper()
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		tb.Fatalf("testenv: installing the system tables: %v\n%s", err, output)
	}
}

// Shutdown stops the server in good order.
func (s *MySQLServer) Shutdown(tb testing.TB) {
	tb.Helper()
	s.exec(tb, "SHUTDOWN")
	<-s.exited
}

// RestartWith is Restart with more arguments for the server, which later restarts keep.
func (s *MySQLServer) RestartWith(args ...string) {
	s.argv = append(s.argv, args...)
	s.Restart()
}

// StallCommits makes each commit wait, after it is logged and before it is visible, for a semi-sync
// replica that never answers. release lets them all through.
func (s *MySQLServer) StallCommits(tb testing.TB) (release func()) {
	tb.Helper()
	set := "SET GLOBAL rpl_semi_sync_master_"
	if !s.MariaDB {
		set = "SET GLOBAL rpl_semi_sync_source_"
		_ = s.admin(func(db *sql.DB) error { // it fails if the plugin is there already
			_, err := db.Exec("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
			return err
		})
	}
	s.exec(tb, set+"wait_point = AFTER_SYNC", set+"timeout = 600000", set+"enabled = ON")
	release = sync.OnceFunc(func() { s.exec(tb, set+"enabled = OFF") })
	tb.Cleanup(release)
	return release
}

// DB returns a new connection pool, closed when the test ends.
func (s *MySQLServer) DB(tb testing.TB) *sql.DB {
	tb.Helper()
	db, err := sql.Open("mysql", s.DSN)
	must(tb, err)
	tb.Cleanup(func() { db.Close() })
	return db
}

// DelayedReplica starts a replica that has everything written so far, and applies each later
// transaction after the delay. Servers count the delay in whole seconds, on a clock of whole seconds:
// the real lag may be up to a second less.
func (s *MySQLServer) DelayedReplica(tb testing.TB, delay time.Duration) *MySQLServer {
	tb.Helper()
	if delay%time.Second != 0 {
		tb.Fatalf("testenv: a replica's delay must be whole seconds, not %v", delay)
	}
	replica := s.another(tb)
	source := "CHANGE REPLICATION SOURCE TO SOURCE_HOST='%s', SOURCE_PORT=%s, SOURCE_USER='root'"
	setDelay := "CHANGE REPLICATION SOURCE TO SOURCE_DELAY=%d"
	if s.MariaDB {
		source = "CHANGE MASTER TO MASTER_HOST='%s', MASTER_PORT=%s, MASTER_USER='root', MASTER_USE_GTID=no"
		setDelay = "CHANGE MASTER TO MASTER_DELAY=%d"
	}
	replica.exec(tb, fmt.Sprintf(source, host, s.port), "START REPLICA")

	// Once the replica has this marker, it has all that came before.
	marker := "replica_" + replica.port
	s.exec(tb, "CREATE DATABASE "+marker)
	must(tb, await("the replica to catch up", func() error {
		return replica.admin(func(db *sql.DB) error {
			_, err := db.Exec("USE " + marker)
			return err
		})
	}))
	replica.exec(tb, "STOP REPLICA", fmt.Sprintf(setDelay, delay/time.Second), "START REPLICA")
	return replica
}

func (s *MySQLServer) dsn(name string) string {
	config := mysql.NewConfig()
	config.User, config.Net, config.Addr, config.DBName, config.ParseTime = "root", "tcp", s.Addr, name, true
	return config.FormatDSN()
}

func (s *MySQLServer) admin(f func(*sql.DB) error) error {
	db, err := sql.Open("mysql", s.dsn(""))
	if err != nil {
		return err
	}
	defer db.Close()
	return f(db)
}

func (s *MySQLServer) exec(tb testing.TB, statements ...string) {
	tb.Helper()
	must(tb, s.admin(func(db *sql.DB) error {
		for _, statement := range statements {
			if _, err := db.Exec(statement); err != nil {
				return fmt.Errorf("%s: %w", statement, err)
			}
		}
		return nil
	}))
}
