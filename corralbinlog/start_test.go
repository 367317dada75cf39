package corralbinlog_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/corralbinlog"
	"github.com/corral/corral/internal/testenv"
)

func TestBadArguments(t *testing.T) {
	nowhere := "127.0.0.1:" + testenv.FreePort(t)
	rdb, dsn := redis.NewClient(&redis.Options{Addr: nowhere}), "tcp("+nowhere+")/shop"
	defer rdb.Close()
	ids := newSpy[int]("ids")
	good := corralbinlog.Keys("users", ids, "id")
	start := func(rdb *redis.Client, dsn, name string, rules ...corralbinlog.Rule) error {
		_, err := corralbinlog.Start(rdb, dsn, name, rules...)
		return err
	}
	for want, err := range map[string]error{
		"client is nil":            start(nil, dsn, "shop", good),
		"has a brace":              start(rdb, dsn, "{shop}", good),
		"invalid DSN":              start(rdb, "shop", "shop", good),
		"must be tcp or unix":      start(rdb, "tunnel(x)/shop", "shop", good),
		"no rules":                 start(rdb, dsn, "shop"),
		"names no database":        start(rdb, "tcp("+nowhere+")/", "shop", good),
		"names no table":           start(rdb, dsn, "shop", corralbinlog.Rule{}),
		"names no column":          start(rdb, dsn, "shop", corralbinlog.Keys("users", ids)),
		"2 columns, but int takes": start(rdb, dsn, "shop", corralbinlog.Keys("users", ids, "id", "team")),
		"function is nil":          start(rdb, dsn, "shop", corralbinlog.KeysFunc[int]("users", ids, nil, "id")),
		"target is nil":            start(rdb, dsn, "shop", corralbinlog.Clear("users", (*corral.Loader[int, int])(nil))),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// refused returns the error of Start, which must have want in it.
func (w *world) refused(want string, rule corralbinlog.Rule) string {
	w.Helper()
	f, err := corralbinlog.Start(w.rdb, w.dsn, w.name, rule)
	if err == nil {
		f.Close()
		w.Fatalf("Start succeeded with %v; want %q", f.Stats().Err, want)
	}
	if !strings.Contains(err.Error(), want) {
		w.Errorf("got %v, want %q", err, want)
	}
	return err.Error()
}

// mend runs the statement that an error ends with.
func (w *world) mend(verb, message string) {
	w.Helper()
	w.exec(strings.TrimSuffix(message[strings.LastIndex(message, verb):], ";"))
}

func rulesThatDoNotFit(w *world) {
	w.exec("CREATE VIEW names AS SELECT id FROM users",
		"CREATE TABLE odd (f FLOAT, n INT, v INT AS (n + 1) VIRTUAL, b BINARY(8), s VARCHAR(9) CHARACTER SET gbk)")
	ids, texts := newSpy[int]("ids"), newSpy[string]("texts")
	w.refused("`user`: there is no such table", corralbinlog.Keys("user", ids, "id"))
	w.refused("it is a view", corralbinlog.Clear("names", ids))
	w.refused("no column `uid`; the table has `id`, `email`", corralbinlog.Keys("users", ids, "uid"))
	w.refused("varchar(50), which cannot be read into int", corralbinlog.Keys("users", ids, "email"))
	w.refused("cannot be read into time.Time", corralbinlog.Keys("users", newSpy[time.Time]("times"), "id"))
	w.refused("cannot be read into [16]uint8", corralbinlog.Keys("odd", newSpy[[16]byte]("uuids"), "b"))
	w.refused("type float", corralbinlog.Tags("odd", ids, "f"))
	w.refused("is virtual", corralbinlog.Keys("odd", ids, "v"))
	w.mend("ALTER", w.refused("character set gbk", corralbinlog.Keys("odd", texts, "s")))
	w.join(corralbinlog.Keys("odd", texts, "s"))
}

func errorsSayHowToMend(w *world) {
	rule := corralbinlog.Keys("users", newSpy[int]("ids"), "id")
	for _, right := range []string{"REPLICATION SLAVE", "REPLICATION CLIENT"} {
		w.exec("REVOKE " + right + " ON *.* FROM " + w.name)
		w.mend("GRANT", w.refused("may not read the binlog", rule))
	}
	w.exec("REVOKE SELECT ON "+w.name+".* FROM "+w.name, "GRANT SELECT ON marks TO "+w.name)
	w.mend("GRANT", w.refused("may not see its columns", rule))
	for _, setting := range []string{"binlog_format = MIXED", "binlog_row_image = MINIMAL"} {
		w.exec("SET GLOBAL " + setting)
		w.mend("SET ", w.refused(strings.Replace(setting, "=", "is", 1), rule))
	}
	w.follow(rule)

	w.dsn = strings.Replace(w.dsn, "secret", "wrong", 1)
	w.refused("Access denied", rule)
}

func startsWhileTheDatabaseIsDown(w *world) {
	proxy := testenv.Proxy(w, w.server.Addr)
	proxy.Cut()
	w.dsn = w.dsnAt(proxy.Addr)
	users := w.users()
	f := w.join(corralbinlog.Keys("users", users, "id"))
	w.reads(users, 1, "ann")
	w.exec("UPDATE users SET email = 'amy' WHERE id = 1")
	if f.Stats().Err == nil {
		w.Error("Stats has no error")
	}
	proxy.Restore()
	w.settle(f)
	w.reads(users, 1, "amy")
	if s := f.Stats(); s.Err != nil || s.Clears["no_position"] != 2 {
		w.Errorf("got %+v", s)
	}
}

func followsOverTLS(w *world) {
	mode := "preferred" // MariaDB has no certificate by default
	if !w.server.MariaDB {
		w.exec("ALTER USER " + w.name + " REQUIRE SSL")
		mode = "skip-verify"
	}
	w.dsn += "?sql_mode=ANSI&autocommit=0&tls=" + mode
	w.watchUsers().expect("1|ann", "UPDATE users SET visits = 1 WHERE id = 1")
}

func TestServerWithoutAFullBinlog(t *testing.T) {
	t.Parallel()
	server := testenv.MySQL(t)
	rdb := testenv.Redis(t).Client(t)
	for _, c := range [][2]string{{"--binlog-ignore-db=corral", "leaves out the database"}, {"--skip-log-bin", "binlog is off"}} {
		argument, want := c[0], c[1]
		server.Shutdown(t)
		server.RestartWith(argument)
		_, err := corralbinlog.Start(rdb, server.DSN, "shop", corralbinlog.Clear("users", newSpy[int]("ids")))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", argument, err)
		}
	}
}

// A MariaDB replica is writable by default, and logs nothing of what it replicates.
func TestWritableReplicaIsRefused(t *testing.T) {
	t.Parallel()
	primary := testenv.MySQL(t)
	if !primary.MariaDB {
		t.Skip("MySQL logs what it replicates")
	}
	_, err := primary.DB(t).Exec("CREATE TABLE users (id INT)")
	must(t, err)
	replica := primary.DelayedReplica(t, 0)
	_, err = replica.DB(t).Exec("SET GLOBAL binlog_format = ROW")
	must(t, err)
	f, err := corralbinlog.Start(testenv.Redis(t).Client(t), replica.DSN, "shop", corralbinlog.Clear("users", newSpy[int]("ids")))
	if err == nil {
		f.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "does not log what it replicates") {
		t.Errorf("got %v", err)
	}
}
