package corralbinlog_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral"
	"github.com/corral/corral/corralbinlog"
)

func TestRules(t *testing.T) {
	shareServers(t, writesReachLoaders, writesReachDependents, eachKindOfRule, columnTypes, fullMetadata, hiddenColumns,
		unrelatedChangesClearNothing, statementsClear, everyCauseIsCounted, partialImages, schemaChanges, cascades,
		hugeTransactionClears, longComputedKeysClear, compressedTransactions, xaTransactions, rowValuesAreNeverLogged)
}

// neverCleared keeps the follower's first Clear from opening the Bloom filter.
type neverCleared struct{ *corral.Invalidator[int] }

func (neverCleared) Clear(context.Context) error { return nil }

func writesReachLoaders(w *world) {
	writer, err := corral.NewInvalidator[int](w.rdb, "user")
	must(w, err)
	w.Cleanup(func() { writer.Close() })
	f := w.follow(corralbinlog.Keys("users", neverCleared{writer}, "id"))
	users := w.users(corral.WithLocal(10), corral.WithBloom[string](100, corral.KeysOf(1, 2)))
	eventually(w, "the Bloom filter", func() bool { return users.Stats().BloomReady })
	w.reads(users, 3, "")
	w.reads(users, 1, "ann")
	w.reads(users, 2, "bob")

	w.exec("UPDATE users SET email = 'amy' WHERE id = 1", "DELETE FROM users WHERE id = 2", "INSERT INTO users (id, email) VALUES (3, 'cy')")
	w.settle(f)
	w.reads(users, 1, "amy")
	w.reads(users, 2, "")
	w.reads(users, 3, "cy")
}

// writesReachDependents has no rule for the outer Loader, and no call of Invalidate.
func writesReachDependents(w *world) {
	users := w.users(corral.WithNullTTL(time.Hour))
	var loads atomic.Int64
	greetings, err := corral.New(w.rdb, "greeting", func(ctx context.Context, id int) (string, error) {
		loads.Add(1)
		email, err := users.Get(ctx, id)
		if id == 4 && errors.Is(err, corral.ErrNotFound) {
			return "hello stranger", nil
		}
		return "hello " + email, err
	}, corral.WithTTL(time.Hour), corral.WithNullTTL(time.Hour), corral.WithLocal(10))
	must(w, err)
	w.Cleanup(func() { greetings.Close() })
	f := w.follow(corralbinlog.Keys("users", users, "id"))
	cached := func(id int, want string) {
		w.Helper()
		eventually(w, "a hit", func() bool {
			before := loads.Load()
			w.reads(greetings, id, want)
			return loads.Load() == before
		})
	}
	cached(1, "hello ann")
	cached(3, "")
	cached(4, "hello stranger")

	w.exec(setEmail("amy"), "INSERT INTO users (id, email) VALUES (3, 'cy'), (4, 'di')")
	w.settle(f)
	w.reads(greetings, 1, "hello amy")
	w.reads(greetings, 3, "hello cy")
	w.reads(greetings, 4, "hello di")
	if clears := f.Stats().Clears; clears["no_position"] != 2 || clears["undecodable"]+clears["refused_key"] > 0 {
		w.Errorf("a Clear did the work of the keys: %v", clears)
	}
}

func eachKindOfRule(w *world) {
	type pair struct {
		team  int8 //nolint:unused // the rule sets it
		Email string
	}
	ids, emails, pairs, computed := newSpy[int64]("ids"), newSpy[string]("emails"), newSpy[pair]("pairs"), newSpy[string]("computed")
	teams, all := newSpy[int]("teams"), newSpy[int]("all")
	v := w.watch([]taker{ids, emails, pairs, computed, teams, all},
		corralbinlog.Keys("users", ids, "ID"),
		corralbinlog.Keys(w.name+".users", emails, "email"),
		corralbinlog.Keys("users", pairs, "team", "email"),
		corralbinlog.KeysFunc("users", computed, func(email string) []string { return []string{"a-" + email, "b-" + email} }, "email"),
		corralbinlog.Tags("users", teams, "team"),
		corralbinlog.TagsFunc("others", teams, func(n int) []string { return []string{fmt.Sprint("n", n)} }, "n"),
		corralbinlog.Clear("others", all),
	)
	v.expect("3|cy|{30 cy}|a-cy b-cy|#30|", "INSERT INTO users (id, email, team) VALUES (3, 'cy', 30)")
	v.expect("3|cy|{30 cy}|a-cy b-cy|#30|", "UPDATE users SET visits = 1 WHERE id = 3")
	v.expect("3 4|cy di|{30 cy} {40 di}|a-cy a-di b-cy b-di|#30 #40|", "UPDATE users SET id = 4, email = 'di', team = 40 WHERE id = 3")
	v.expect("4|di|{0 di} {40 di}|a-di b-di|# #40|", "UPDATE users SET team = NULL WHERE id = 4")
	v.expect("4|di|{0 di}|a-di b-di|#|", "BEGIN", "SAVEPOINT a", "DELETE FROM users WHERE id = 4", "SAVEPOINT b", "ROLLBACK TO b", "COMMIT")
	v.expect("|||||", "BEGIN", "DELETE FROM users", "ROLLBACK")
	v.expectClear("rule", "||||#n7|CLEAR", "INSERT INTO others VALUES (1, 7)")
	v.expectClear("undecodable", "5|ed|CLEAR|a-ed b-ed|#1000|", "INSERT INTO users (id, email, team) VALUES (5, 'ed', 1000)")
}

// readsAs checks the key that a rule makes of a value.
func readsAs[K comparable](w *world, columnType, literal string, want K) {
	w.Helper()
	w.exec("DROP TABLE IF EXISTS t", "CREATE TABLE t (pad JSON, k "+columnType+")")
	keys := newSpy[K](columnType)
	v := w.watch([]taker{keys}, corralbinlog.Keys("t", keys, "k"))
	v.expect(fmt.Sprint(want), "INSERT INTO t VALUES ('[1]', "+literal+")")
	v.follower.Close()
}

func columnTypes(w *world) {
	readsAs(w, "TINYINT UNSIGNED", "200", 200)
	readsAs(w, "MEDIUMINT UNSIGNED", "16777215", uint32(16777215))
	readsAs(w, "MEDIUMINT", "-5", -5)
	readsAs(w, "INT UNSIGNED", "4000000000", "4000000000")
	readsAs(w, "BIGINT UNSIGNED", "18446744073709551615", uint64(1<<64-1))
	readsAs(w, "BOOL", "TRUE", true)
	readsAs(w, "YEAR", "2031", 2031)
	readsAs(w, "INT", "7", sql.NullInt64{Int64: 7, Valid: true})
	readsAs(w, "DECIMAL(6,2)", "-12.5", "-12.50")
	readsAs(w, "CHAR(100)", "'é😀  '", "é😀")
	readsAs(w, "TEXT", "'long'", "long")
	readsAs(w, "VARCHAR(9) CHARACTER SET latin1", "'é€'", "é€")
	readsAs(w, "VARCHAR(40)", "'192.0.2.1'", netip.MustParseAddr("192.0.2.1"))
	readsAs(w, `ENUM('a', 'it''s, \\ b')`, "2", `it's, \ b`)
	readsAs(w, "BINARY(4)", "X'01020000'", [4]byte{1, 2})
	readsAs(w, "VARBINARY(4)", "X'ff00'", "\xff\x00")
	readsAs(w, "DATE", "'2031-02-03'", time.Date(2031, 2, 3, 0, 0, 0, 0, time.UTC))
	readsAs(w, "DATETIME(3)", "'2031-02-03 04:05:06.700'", time.Date(2031, 2, 3, 4, 5, 6, 7e8, time.UTC))
	if _, err := w.db.Exec("CREATE TABLE has_uuid (k UUID)"); err == nil {
		readsAs(w, "UUID", "'123e4567-e89b-12d3-a456-426614174000'", "123e4567-e89b-12d3-a456-426614174000")
	}
}

func fullMetadata(w *world) {
	before := w.variable("binlog_row_metadata")
	w.exec("SET GLOBAL binlog_row_metadata = FULL")
	defer w.exec("SET GLOBAL binlog_row_metadata = " + before)
	readsAs(w, "INT UNSIGNED", "4000000000", int64(4000000000))
}

// hiddenColumns are in the binlog's rows, and not in information_schema.
func hiddenColumns(w *world) {
	if w.server.MariaDB {
		w.session("CREATE TABLE t (pad INT, u TEXT, UNIQUE (u)) WITH SYSTEM VERSIONING",
			"SET system_versioning_alter_history = KEEP", "ALTER TABLE t ADD k INT")
	} else {
		w.exec("SET GLOBAL show_gipk_in_create_table_and_information_schema = OFF")
		defer w.exec("SET GLOBAL show_gipk_in_create_table_and_information_schema = ON")
		w.session("SET sql_generate_invisible_primary_key = ON", "CREATE TABLE t (pad INT, INDEX ((pad + 1)))", "ALTER TABLE t ADD k INT")
	}
	keys := newSpy[int]("keys")
	w.watch([]taker{keys}, corralbinlog.Keys("t", keys, "k")).expect("7", "INSERT INTO t (pad, k) VALUES (5, 7)")
}

func unrelatedChangesClearNothing(w *world) {
	elsewhere := w.name + "_copy"
	w.watchUsers().expect("|",
		"INSERT INTO others SELECT n, n FROM "+numbers(4), "UPDATE others SET n = 0", "TRUNCATE others",
		"ALTER TABLE others ADD users_count INT", "CREATE TABLE users2 LIKE users", "/* users */ DROP TABLE users2",
		"CREATE TABLE IF NOT EXISTS users (id INT)", "CREATE INDEX by_team ON users (team)", "ANALYZE TABLE users",
		"CREATE TABLE snapshot AS SELECT * FROM users", "FLUSH TABLES", "FLUSH BINARY LOGS", "GRANT SELECT ON users TO "+w.name,
		"SET binlog_row_image = MINIMAL", "INSERT INTO others (id) VALUES (1)",
		"CREATE DATABASE "+elsewhere, "USE "+elsewhere, "CREATE TABLE users (id INT)", "INSERT INTO users VALUES (1)", "DROP TABLE users",
	)
}

func statementsClear(w *world) {
	w.exec("CREATE TRIGGER spread AFTER INSERT ON others FOR EACH ROW UPDATE users SET visits = 9")
	v := w.watchUsers()
	v.expectClear("statement", "CLEAR|CLEAR", "SET binlog_format = STATEMENT", "UPDATE users SET visits = 1")
	v.expectClear("statement", "CLEAR|CLEAR", "SET binlog_format = STATEMENT", "/* create */ INSERT INTO others VALUES (1, 1)")
	if w.server.MariaDB {
		v.expectClear("statement", "CLEAR|CLEAR", "SET binlog_format = STATEMENT", "ANALYZE UPDATE users SET visits = 2")
	}
	mysql.RegisterReaderHandler(w.name, func() io.Reader { return strings.NewReader("9\tzed\t1\t1\n") })
	w.exec("SET GLOBAL local_infile = ON")
	v.expectClear("statement", "CLEAR|CLEAR", "SET binlog_format = STATEMENT", "LOAD DATA LOCAL INFILE 'Reader::"+w.name+"' INTO TABLE users")
}

func everyCauseIsCounted(w *world) {
	all := newSpy[int]("all")
	v := w.watch([]taker{all}, corralbinlog.Clear("users", all))
	v.expectClear("statement", "CLEAR", "SET binlog_format = MIXED", "BEGIN",
		"UPDATE users SET email = UUID()", "INSERT INTO others VALUES (1, 1)", "COMMIT") // UUID() is logged as rows
	if clears := v.follower.Stats().Clears; clears["rule"] != 1 || clears["statement"] != 2 { // the marks are cleared too
		w.Errorf("clears: %v", clears)
	}
}

func partialImages(w *world) {
	w.exec("ALTER TABLE users ADD doc JSON", `UPDATE users SET doc = '{"a": "a long enough text", "b": 1}'`)
	v := w.watchUsers()
	const minimal = "SET binlog_row_image = MINIMAL"
	v.expectClear("partial_image", "1|CLEAR", minimal, "UPDATE users SET email = 'amy' WHERE id = 1")
	v.expectClear("partial_image", "3|CLEAR", minimal, "INSERT INTO users (id) VALUES (3)")
	v.expectClear("partial_image", "3 4|CLEAR", minimal, "UPDATE users SET id = 4 WHERE id = 3")
	if !w.server.MariaDB {
		v.expect("2|bo bob", "SET binlog_row_value_options = PARTIAL_JSON", "UPDATE users SET doc = JSON_SET(doc, '$.b', 2), email = 'bo' WHERE id = 2")
	}
}

func schemaChanges(w *world) {
	v := w.watchUsers()
	for _, statements := range [][]string{
		{"ALTER TABLE users ADD first_column INT DEFAULT 77 FIRST"},
		{"-- why\n/* who */ truncate`users`"},
		{"USE mysql", "/*!50000 TRUNCATE TABLE " + w.name + " . users */"},
		{"CREATE TABLE shadow (email VARCHAR(50), id INT PRIMARY KEY)", "RENAME TABLE users TO old, shadow TO users"},
		{"ALTER TABLE users PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (5), PARTITION high VALUES LESS THAN MAXVALUE)"},
		{"ALTER TABLE users DROP PARTITION low"},
		{"DROP TABLE users", "CREATE TABLE users (n INT, id INT, email TEXT)"},
		{"SET sql_log_bin = 0", "ALTER TABLE users MODIFY n INT AFTER id", "SET sql_log_bin = 1", "INSERT INTO users (id) VALUES (8)"},
		{"DROP DATABASE " + w.name, "CREATE DATABASE " + w.name, "USE " + w.name,
			"CREATE TABLE marks (id INT)", "CREATE TABLE users (email TEXT, id INT)"},
	} {
		v.expectClear("schema_change", "CLEAR|CLEAR", statements...)
		v.expect("7|gil", "INSERT INTO users (id, email) VALUES (7, 'gil')", "DELETE FROM users WHERE id = 7")
	}
	v.expect("CLEAR|CLEAR", "ALTER TABLE users DROP email")
	v.expectClear("schema_change", "7|CLEAR", "INSERT INTO users (id) VALUES (7)")
}

func cascades(w *world) {
	w.exec("CREATE TABLE firms (id INT PRIMARY KEY, name TEXT)", "CREATE TABLE cities (id INT PRIMARY KEY)",
		"CREATE TABLE teams (id INT PRIMARY KEY, firm INT, city INT, name TEXT, "+
			"FOREIGN KEY (firm) REFERENCES firms (id) ON DELETE CASCADE, FOREIGN KEY (city) REFERENCES cities (id) ON DELETE SET NULL)",
		"INSERT INTO firms VALUES (1, ''), (2, '')", "INSERT INTO cities VALUES (1)", "INSERT INTO teams VALUES (10, 1, 1, ''), (20, 2, 1, '')")
	v := w.watchUsers()
	v.expect("CLEAR|CLEAR", "ALTER TABLE users ADD FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE ON UPDATE SET NULL")
	v.expect("|", "UPDATE teams SET name = 'x'", "UPDATE firms SET name = 'x'", "INSERT INTO teams (id) VALUES (30)", "DELETE FROM cities")
	for statement, logged := range map[string]string{"UPDATE teams SET id = 11 WHERE id = 10": "1|ann", "DELETE FROM firms WHERE id = 2": "2|bob"} {
		if w.variable("innodb_native_foreign_keys") == "0" {
			v.expect(logged, statement)
		} else {
			v.expectClear("cascade", "CLEAR|CLEAR", statement)
		}
	}
}

func hugeTransactionClears(w *world) {
	ids, teams := newSpy[int]("ids"), newSpy[int]("teams")
	v := w.watch([]taker{ids, teams}, corralbinlog.Keys("users", ids, "id"), corralbinlog.Tags("users", teams, "team"))
	v.expectClear("too_large", "CLEAR|#5", "BEGIN",
		"INSERT INTO users (id, team) SELECT n + 100000, 5 FROM "+numbers(5), "INSERT INTO users (id, team) SELECT n + 200000, 5 FROM "+numbers(4), "COMMIT")
}

func longComputedKeysClear(w *world) {
	paths := newSpy[string]("paths")
	long := func(id int) []string { return []string{fmt.Sprintf("%01000d", id)} }
	v := w.watch([]taker{paths}, corralbinlog.KeysFunc("others", paths, long, "id"))
	v.expectClear("too_large", "CLEAR", "INSERT INTO others SELECT n, 0 FROM "+numbers(4))
}

func compressedTransactions(w *world) {
	compress := "SET binlog_transaction_compression = ON"
	if w.server.MariaDB {
		compress = "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10"
		defer w.exec("SET GLOBAL log_bin_compress = OFF")
	}
	v := w.watchUsers()
	v.expect("1|amy ann", compress, "BEGIN", "INSERT INTO others SELECT n, 0 FROM "+numbers(4), "UPDATE users SET email = 'amy' WHERE id = 1", "COMMIT")
	v.expect("CLEAR|CLEAR", compress, "TRUNCATE TABLE users")
}

func xaTransactions(w *world) {
	prepare := func(xid, statement string) []string {
		return []string{"XA START " + xid, statement, "XA END " + xid, "XA PREPARE " + xid}
	}
	v := w.watchUsers()
	conn := w.session(prepare("'a', 'B', 7", "UPDATE users SET visits = 1 WHERE id = 1")...)
	v.expect("|")
	w.execOn(conn, "XA COMMIT 'a', 'B', 7")
	v.expect("1|ann")
	v.expect("|", append(prepare("'b'", "DELETE FROM users"), "XA ROLLBACK 'b'")...)
	v.expect("|", append(prepare("'c'", "INSERT INTO others VALUES (1, 1)"), "XA COMMIT 'c'")...)
	v.expect("2|bob", "XA START 'd'", "UPDATE users SET visits = 1 WHERE id = 2", "XA END 'd'", "XA COMMIT 'd' ONE PHASE")

	w.execOn(conn, prepare("'e'", "DELETE FROM users")...)
	v.expect("|")
	v.follower.Close()
	v = w.watchUsers()
	w.execOn(conn, "XA COMMIT 'e'")
	v.expect("CLEAR|CLEAR")
}

func rowValuesAreNeverLogged(w *world) {
	const secret = "4111-1111"
	panics, refuses, addresses := newSpy[string]("panics"), newSpy[string]("refuses"), newSpy[netip.Addr]("addresses")
	refuses.answerWith(func(key string) error {
		if key == secret {
			return errors.New("bad key " + key)
		}
		return nil
	})
	v := w.watch([]taker{panics, refuses, addresses},
		corralbinlog.KeysFunc("users", panics, func(email string) []string { panic(email) }, "email"),
		corralbinlog.Keys("users", refuses, "email"), corralbinlog.Keys("users", addresses, "email"))
	v.expectClear("refused_key", "CLEAR|CLEAR|CLEAR", "INSERT INTO users (id, email) VALUES (3, '"+secret+"')")
	v.expect("CLEAR|CLEAR|CLEAR", "SET binlog_format = STATEMENT", "DELETE FROM users WHERE email = '"+secret+"'")
	if text := logs.String(); strings.Contains(text, secret) || !strings.Contains(text, "loader=refuses cause=refused_key") {
		w.Errorf("the log must have the cause and no value:\n%s", text)
	}
}
