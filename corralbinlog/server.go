package corralbinlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// server is what the follower has learned of the server that the DSN leads to.
type server struct {
	identity     string
	version      string
	mariaDB      bool
	ignoresCase  bool // in the names of tables
	logsCascades bool
	encrypted    bool          // the driver uses TLS
	clockAhead   time.Duration // of this process's
	end          position      // of the binlog
	// wasteful is set for settings under which the follower stays right, but only by clearing.
	wasteful error
}

// check is what Start asks of the database.
func check(ctx context.Context, db *database, rules []*Rule) error {
	c, err := db.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	s, err := c.inspect(ctx, rules)
	if err != nil {
		return err
	}
	tables := &schema{db: db, server: s, rules: rules}
	if _, err := tables.load(ctx); err != nil {
		return err
	}
	if err := errors.Join(s.wasteful, tables.misfits()); err != nil {
		return err
	}
	// A right can come through a role, so trying is the only sure test.
	enough := errors.New("an event has come")
	err = db.stream(ctx, s, s.end, func(*replication.BinlogEvent) error { return enough })
	if errors.Is(err, enough) || errorCode(err) == mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG {
		return nil
	}
	return c.explainDenial(err)
}

// explainDenial adds the GRANT to a refusal to show or send the binlog.
func (c *conn) explainDenial(err error) error {
	if code := errorCode(err); code == mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR || code == mysql.ER_ACCESS_DENIED_ERROR {
		return c.denied("the user may not read the binlog", "REPLICATION SLAVE, REPLICATION CLIENT", "*.*")
	}
	return err
}

// inspect fails if the server's binlog cannot be followed, or would lack changes of the rules' tables.
func (c *conn) inspect(ctx context.Context, rules []*Rule) (server, error) {
	v, err := c.show(ctx, "GLOBAL VARIABLES",
		"version", "binlog_format", "binlog_row_image", "lower_case_table_names", "innodb_native_foreign_keys")
	if err != nil {
		return server{}, err
	}
	s := server{
		identity:     c.identity,
		mariaDB:      strings.Contains(v["version"], "MariaDB"),
		ignoresCase:  v["lower_case_table_names"] != "0",
		logsCascades: v["innodb_native_foreign_keys"] == "OFF",
	}
	oldest, set := "8.0.0", "SET PERSIST %s = '%s'"
	if s.mariaDB {
		oldest, set = "10.6.0", "put %[1]s=%[2]s in the server's configuration, and run SET GLOBAL %[1]s = '%[2]s'"
	}
	s.version, _, _ = strings.Cut(v["version"], "-")
	if isBefore(s.version, oldest) {
		return s, fmt.Errorf("the server is %s; the follower needs MySQL 8.0 or MariaDB 10.6", v["version"])
	}
	if err := c.checkLogging(ctx); err != nil {
		return s, err
	}
	for _, want := range [][2]string{{"binlog_format", "ROW"}, {"binlog_row_image", "FULL"}} {
		if name, value := want[0], want[1]; !strings.HasPrefix(v[name], value) { // MariaDB has FULL_NODUP too
			s.wasteful = errors.Join(s.wasteful, mend(name+" is "+v[name], set, name, value))
		}
	}

	session, err := c.show(ctx, "SESSION STATUS", "Ssl_cipher")
	if err != nil {
		return s, err
	}
	s.encrypted = session["ssl_cipher"] != ""
	var seconds float64
	if err := c.QueryRowContext(ctx, "SELECT @@timestamp").Scan(&seconds); err != nil {
		return s, err
	}
	s.clockAhead = time.Until(time.UnixMicro(int64(seconds * 1e6)))

	log, err := c.logStatus(ctx, s)
	if err != nil {
		return s, err
	}
	s.end = log.end
	return s, checkFilters(rules, log.only, log.ignored)
}

// logStatus is where the binlog ends, and its lists of databases to log and to leave out.
type logStatus struct {
	end           position
	only, ignored string
}

func (c *conn) logStatus(ctx context.Context, s server) (logStatus, error) {
	statement := "SHOW BINARY LOG STATUS"
	if s.mariaDB || isBefore(s.version, "8.2.0") {
		statement = "SHOW MASTER STATUS"
	}
	rows, err := c.query(ctx, statement)
	if err != nil {
		return logStatus{}, c.explainDenial(err)
	}
	if len(rows) == 0 {
		return logStatus{}, fmt.Errorf("%w: the server has stopped writing its binlog", errUnlogged)
	}
	row := rows[0]
	return logStatus{end: position{row[0], number(row[1])}, only: row[2], ignored: row[3]}, nil
}

// errUnlogged marks a server on which rows may change without a trace in its binlog.
var errUnlogged = errors.New("changes are not logged")

func (c *conn) checkLogging(ctx context.Context) error {
	v, err := c.show(ctx, "GLOBAL VARIABLES", "log_bin", "read_only", "log_slave_updates", "log_replica_updates")
	if err != nil {
		return err
	}
	status, err := c.show(ctx, "GLOBAL STATUS", "Slaves_running") // only MariaDB has it
	isReplica := v["read_only"] != "OFF" || number(status["slaves_running"]) > 0
	switch {
	case err != nil:
		return err
	case v["log_bin"] != "ON":
		return fmt.Errorf("%w: the binlog is off. To mend it: restart the server with --log-bin --binlog-format=ROW", errUnlogged)
	case isReplica && v["log_slave_updates"] != "ON" && v["log_replica_updates"] != "ON":
		return fmt.Errorf("%w: the server is read-only or a replica, and does not log what it replicates. "+
			"To mend it: give the DSN of the primary, or restart the server with --log-slave-updates. "+
			"If it has been promoted: STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF", errUnlogged)
	}
	return nil
}

func isBefore(version, other string) bool {
	order, err := mysql.CompareServerVersions(version, other)
	return err == nil && order < 0
}

func checkFilters(rules []*Rule, only, ignored string) error {
	for _, r := range rules {
		lists := func(list string) bool {
			return slices.ContainsFunc(strings.Split(list, ","), func(name string) bool { return strings.EqualFold(name, r.table.database) })
		}
		if only != "" && !lists(only) || only == "" && lists(ignored) {
			return fmt.Errorf("%w: the binlog leaves out the database %s. To mend it: restart the server without "+
				"--binlog-do-db and --binlog-ignore-db", errUnlogged, quote(r.table.database))
		}
	}
	return nil
}
