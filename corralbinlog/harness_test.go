package corralbinlog_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/corral/corral"
	"github.com/corral/corral/corralbinlog"
	"github.com/corral/corral/internal/testenv"
)

// patience is how long a test waits for something that must happen. It is no speed target.
const patience = time.Minute

var (
	ctx  = context.Background()
	logs testenv.LogBuffer
)

func TestMain(m *testing.M) {
	logging.Disable()
	_ = mysql.SetLogger(&mysql.NopLogger{})
	slog.SetDefault(slog.New(slog.NewTextHandler(&logs, &slog.HandlerOptions{Level: slog.LevelDebug})))
	m.Run()
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func eventually(tb testing.TB, what string, check func() bool) {
	tb.Helper()
	for end := time.Now().Add(patience); !check(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			text := logs.String()
			tb.Fatalf("waited in vain for %s. The log ends:\n%s", what, text[max(len(text)-1500, 0):])
		}
	}
}

// shareServers runs the cases one after another on one database server, since some statements clear
// every follower's targets. Each has its own database and its own Redis.
func shareServers(t *testing.T, cases ...func(*world)) {
	t.Parallel()
	server := testenv.DefaultMySQL(t)
	for _, run := range cases {
		name := runtime.FuncForPC(reflect.ValueOf(run).Pointer()).Name()
		t.Run(name[strings.LastIndex(name, ".")+1:], func(t *testing.T) { run(newWorld(t, server)) })
	}
}

// world is a database, a Redis, and a user with only the rights that the manual asks for.
type world struct {
	testing.TB
	server *testenv.MySQLServer
	redis  *testenv.RedisServer
	rdb    redis.UniversalClient
	name   string // of the database, the user and the follower
	db     *sql.DB
	dsn    string // the follower's
	// marks is the target of the table that settle writes to.
	marks *spy[int]
	mark  int
}

var worlds atomic.Int64

func newWorld(tb testing.TB, server *testenv.MySQLServer) *world {
	w := &world{TB: tb, server: server, redis: testenv.Redis(tb), name: fmt.Sprint("shop", worlds.Add(1)), marks: newSpy[int]("marks")}
	w.rdb, w.dsn = w.redis.Client(tb), w.dsnAt(server.Addr)
	w.create()
	return w
}

func (w *world) create() {
	w.db = w.server.DB(w)
	w.exec("CREATE DATABASE "+w.name+" CHARACTER SET utf8mb4", "CREATE USER "+w.name+" IDENTIFIED BY 'secret'",
		"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO "+w.name, "GRANT SELECT ON "+w.name+".* TO "+w.name)
	w.db = w.open(w.server)
	w.exec("CREATE TABLE marks (id INT PRIMARY KEY)", "CREATE TABLE others (id INT PRIMARY KEY, n INT)",
		"CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(50), team INT, visits INT DEFAULT 0)",
		"INSERT INTO users (id, email, team) VALUES (1, 'ann', 10), (2, 'bob', 20)")
}

func (w *world) open(server *testenv.MySQLServer) *sql.DB {
	db, err := sql.Open("mysql", fmt.Sprintf("root@tcp(%s)/%s?parseTime=true&interpolateParams=true", server.Addr, w.name))
	must(w, err)
	w.Cleanup(func() { db.Close() })
	return db
}

func (w *world) dsnAt(addr string) string {
	return fmt.Sprintf("%s:secret@tcp(%s)/%[1]s", w.name, addr)
}

// session returns a connection whose settings no other statement will meet.
func (w *world) session(statements ...string) *sql.Conn {
	w.Helper()
	conn, err := w.open(w.server).Conn(ctx)
	must(w, err)
	w.Cleanup(func() { conn.Close() })
	w.execOn(conn, statements...)
	return conn
}

type execer interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

func (w *world) exec(statements ...string) {
	w.Helper()
	w.execOn(w.db, statements...)
}

func (w *world) execOn(db execer, statements ...string) {
	w.Helper()
	for _, statement := range statements {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			w.Fatalf("%.200s: %v", statement, err)
		}
	}
}

// variable returns "" if the server has none of that name.
func (w *world) variable(name string) (value string) {
	_ = w.db.QueryRow("SELECT @@GLOBAL." + name).Scan(&value)
	return value
}

// join starts an instance of the follower, and does not wait for it.
func (w *world) join(rules ...corralbinlog.Rule) *corralbinlog.Follower {
	w.Helper()
	f, err := corralbinlog.Start(w.rdb, w.dsn, w.name, append(rules, corralbinlog.Keys("marks", w.marks, "id"))...)
	must(w, err)
	w.Cleanup(func() { f.Close() })
	return f
}

// follow starts an instance, and waits until it has delivered all that is written.
func (w *world) follow(rules ...corralbinlog.Rule) *corralbinlog.Follower {
	w.Helper()
	f := w.join(rules...)
	eventually(w, "the follower to start", func() bool { return f.Stats().Leader && f.Stats().File != "" })
	w.settle(f)
	return f
}

// settle waits until f has delivered all that is written. The follower keeps the order of the log, so
// that is when it has dealt with a later write.
func (w *world) settle(f *corralbinlog.Follower) {
	w.Helper()
	w.mark++
	w.exec(fmt.Sprintf("INSERT INTO marks VALUES (%d)", w.mark))
	file, offset := w.endOfLog()
	eventually(w, "the follower to catch up", func() bool {
		s := f.Stats()
		return s.File == file && s.Offset >= offset
	})
}

// endOfLog returns the end of the last commit.
func (w *world) endOfLog() (file string, offset uint64) {
	w.Helper()
	files := w.rows("SHOW BINARY LOGS")
	file = files[len(files)-1][0]
	_, err := fmt.Sscan(files[len(files)-1][1], &offset)
	must(w, err)
	// MariaDB writes a checkpoint event of 40 bytes, some time after a rotation. A commit takes more.
	return file, offset - 50
}

func (w *world) rows(query string) (all [][]string) {
	w.Helper()
	rows, err := w.db.Query(query)
	must(w, err)
	defer rows.Close()
	columns, _ := rows.Columns()
	for rows.Next() {
		cells, row := make([]any, len(columns)), make([]string, len(columns))
		for i := range cells {
			cells[i] = new(sql.NullString)
		}
		must(w, rows.Scan(cells...))
		for i := range cells {
			row[i] = cells[i].(*sql.NullString).String
		}
		all = append(all, row)
	}
	return all
}

// users returns a Loader of each user's email.
func (w *world) users(options ...corral.Option[int, string]) *corral.Loader[int, string] {
	w.Helper()
	users, err := corral.New(w.rdb, "user", func(ctx context.Context, id int) (email string, err error) {
		err = w.db.QueryRowContext(ctx, "SELECT email FROM users WHERE id = ?", id).Scan(&email)
		return email, err
	}, append(options, corral.WithTTL(time.Hour))...)
	must(w, err)
	w.Cleanup(func() { users.Close() })
	return users
}

// reads checks an email. A missing row reads as "".
func (w *world) reads(users *corral.Loader[int, string], id int, want string) {
	w.Helper()
	got, err := users.Get(ctx, id)
	if got != want || err != nil && !errors.Is(err, corral.ErrNotFound) {
		w.Fatalf("user %d: got %q, %v; want %q", id, got, err, want)
	}
}

// spy is a target that notes its calls.
type spy[K comparable] struct {
	name string
	mu   sync.Mutex
	got  map[string]bool
	// answer, unless nil, gives the error for a key, a tag or "CLEAR".
	answer func(string) error
}

func newSpy[K comparable](name string) *spy[K] { return &spy[K]{name: name, got: map[string]bool{}} }

func (s *spy[K]) Stats() corral.Stats         { return corral.Stats{Name: s.name} }
func (s *spy[K]) Clear(context.Context) error { return s.note("CLEAR") }

func (s *spy[K]) Invalidate(_ context.Context, keys ...K) (err error) {
	for _, key := range keys {
		err = errors.Join(err, s.note(fmt.Sprint(key)))
	}
	return err
}

func (s *spy[K]) InvalidateTags(_ context.Context, tags ...string) (err error) {
	for _, tag := range tags {
		err = errors.Join(err, s.note("#"+tag))
	}
	return err
}

func (s *spy[K]) note(what string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.answer != nil {
		if err := s.answer(what); err != nil {
			return err
		}
	}
	s.got[what] = true
	return nil
}

func (s *spy[K]) answerWith(answer func(string) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
}

func (s *spy[K]) has(what string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.got[what]
}

// take returns and forgets what was delivered, in order and without repeats. A Clear covers the rest.
func (s *spy[K]) take() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.got)
	if s.got["CLEAR"] {
		return "CLEAR"
	}
	return strings.Join(slices.Sorted(maps.Keys(s.got)), " ")
}

type taker interface{ take() string }

// watched is a follower and the spies that its rules lead to.
type watched struct {
	*world
	follower *corralbinlog.Follower
	spies    []taker
}

func (w *world) watch(spies []taker, rules ...corralbinlog.Rule) watched {
	w.Helper()
	v := watched{w, w.follow(rules...), spies}
	v.take()
	return v
}

// watchUsers follows the users by id and by email.
func (w *world) watchUsers() watched {
	w.Helper()
	ids, emails := newSpy[int]("ids"), newSpy[string]("emails")
	return w.watch([]taker{ids, emails}, corralbinlog.Keys("users", ids, "id"), corralbinlog.Keys("users", emails, "email"))
}

func (v watched) take() string {
	got := make([]string, len(v.spies))
	for i, s := range v.spies {
		got[i] = s.take()
	}
	return strings.Join(got, "|")
}

// expect runs the statements on one connection, and checks what each spy is given. Bars separate the spies.
func (v watched) expect(want string, statements ...string) {
	v.Helper()
	v.session(statements...).Close()
	v.settle(v.follower)
	if got := v.take(); got != want {
		v.Errorf("%.300q\ngot  %.300q\nwant %q\nclears: %v", statements, got, want, v.follower.Stats().Clears)
	}
}

// expectClear is expect for statements that must also count as a Clear with this cause.
func (v watched) expectClear(cause, want string, statements ...string) {
	v.Helper()
	before := v.follower.Stats().Clears[cause]
	v.expect(want, statements...)
	if clears := v.follower.Stats().Clears; clears[cause] == before {
		v.Errorf("%.300q: no Clear for %q: %v", statements, cause, clears)
	}
}

// numbers is a table of the integers from 0 up to 10 to the power of digits, in the column n.
func numbers(digits int) string {
	const ten = "(SELECT 0 d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
	sum, tables := "0", make([]string, digits)
	for i := range tables {
		sum, tables[i] = fmt.Sprintf("(%s) * 10 + t%d.d", sum, i), fmt.Sprint(ten, " t", i)
	}
	return fmt.Sprintf("(SELECT %s n FROM %s) numbers", sum, strings.Join(tables, ", "))
}
