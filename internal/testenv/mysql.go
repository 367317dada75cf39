package testenv

import (
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
)

const database = "corral"

// MySQLServer is a private MariaDB or MySQL process. It gives up durability for speed.
type MySQLServer struct {
	// DSN names the root user and a database that starts empty, with parseTime set.
	DSN string
	// Addr is the server's host:port.
	Addr string

	*process
	port    string
	mariaDB bool
}

// MySQL starts a server with one empty database.
func MySQL(tb testing.TB) *MySQLServer {
	tb.Helper()
	s := startMySQL(tb)
	s.exec(tb, "CREATE DATABASE "+database)
	return s
}

func startMySQL(tb testing.TB) *MySQLServer {
	tb.Helper()
	binary := mysqlProgram.findOrSkip(tb)
	version, err := exec.Command(binary, "--version").Output()
	must(tb, err)
	dir, port := tempDir(tb), FreePort(tb)
	s := &MySQLServer{Addr: net.JoinHostPort(host, port), port: port, mariaDB: strings.Contains(string(version), "MariaDB")}
	s.DSN = s.dsn(database)

	data := filepath.Join(dir, "data")
	must(tb, os.Mkdir(data, 0o700))
	argv := []string{
		binary, "--no-defaults", "--datadir=" + data, "--tmpdir=" + dir, "--socket=" + filepath.Join(dir, "sock"),
		"--bind-address=" + host, "--port=" + port, "--server-id=" + port, "--max-connections=2000",
		"--character-set-server=utf8mb4", "--performance-schema=OFF",
		"--log-bin=binlog", "--relay-log=relay", "--sync-binlog=0",
		"--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF", "--innodb-use-native-aio=OFF",
	}
	if os.Geteuid() == 0 {
		argv = append(argv, "--user=root")
	}
	if s.mariaDB {
		// Without accounts MariaDB needs no system tables, which take seconds to install.
		argv = append(argv, "--skip-grant-tables", "--innodb-log-file-size=16M", "--innodb-stats-persistent=OFF")
	} else {
		argv = append(argv, "--mysqlx=OFF", "--innodb-redo-log-capacity=16M", "--innodb-flush-method=nosync")
		if output, err := exec.Command(binary, append(argv[1:], "--initialize-insecure")...).CombinedOutput(); err != nil {
			tb.Fatalf("testenv: initializing MySQL: %v\n%s", err, output)
		}
	}
	s.process = startProcess(tb, dir, argv, func() error { return s.admin((*sql.DB).Ping) })
	return s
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
	replica := startMySQL(tb)
	source := "CHANGE REPLICATION SOURCE TO SOURCE_HOST='%s', SOURCE_PORT=%s, SOURCE_USER='root'"
	setDelay := "CHANGE REPLICATION SOURCE TO SOURCE_DELAY=%d"
	if s.mariaDB {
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
