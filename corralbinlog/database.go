package corralbinlog

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	sqldriver "github.com/go-sql-driver/mysql"
)

const (
	// silenceTimeout is how long a connection or a heartbeat may take.
	silenceTimeout = 3 * time.Second
	queryTimeout   = 10 * time.Second

	identityQuery = "SELECT CONCAT(@@hostname, ':', @@port, '#', @@server_id)"
)

var errMoved = errors.New("the DSN now leads to another server")

// database opens connections for queries. The binlog comes over one of its own.
type database struct {
	config *sqldriver.Config
	pool   *sql.DB
}

func parseDSN(dsn string) (*sqldriver.Config, error) {
	config, err := sqldriver.ParseDSN(dsn)
	if err != nil {
		return nil, err
	}
	if !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, config.Net) {
		return nil, errors.New("the DSN's network must be tcp or unix, as in user:password@tcp(host:3306)/database")
	}
	return config, nil
}

func openDatabase(given *sqldriver.Config) (*database, error) {
	config := given.Clone()
	// The application's session settings could change what SHOW prints. Tables are named in full, so
	// dropping a database does not lock the follower out.
	config.Params = map[string]string{"sql_mode": "''", "sql_quote_show_create": "1", "autocommit": "1"}
	config.DBName, config.Collation, config.InterpolateParams = "", "", true
	config.ReadTimeout, config.WriteTimeout, config.Logger = queryTimeout, queryTimeout, &sqldriver.NopLogger{}
	connector, err := sqldriver.NewConnector(config)
	if err != nil {
		return nil, err
	}
	pool := sql.OpenDB(connector)
	pool.SetMaxIdleConns(0) // only a new connection shows where the address leads now
	return &database{config: config, pool: pool}, nil
}

func (db *database) close() { db.pool.Close() }

// conn is one connection, and so stays with one server.
type conn struct {
	*sql.Conn
	identity string
	account  string // 'user'@'host'
}

func (db *database) connect(ctx context.Context) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, silenceTimeout)
	defer cancel()
	opened, err := db.pool.Conn(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect to the database: %w", err)
	}
	c := &conn{Conn: opened}
	var user string
	if err := c.QueryRowContext(ctx, identityQuery+", CURRENT_USER()").Scan(&c.identity, &user); err != nil {
		c.Close()
		return nil, err
	}
	at := max(strings.LastIndex(user, "@"), 0)
	c.account = fmt.Sprintf("'%s'@'%s'", user[:at], strings.TrimPrefix(user[at:], "@"))
	return c, nil
}

// connectTo fails unless the address still leads to s.
func (db *database) connectTo(ctx context.Context, s server) (*conn, error) {
	c, err := db.connect(ctx)
	if err == nil && c.identity != s.identity {
		c.Close()
		return nil, errMoved
	}
	return c, err
}

// query returns the rows as text: SHOW has different columns on each server.
func (c *conn) query(ctx context.Context, statement string) (result [][]string, err error) {
	rows, err := c.QueryContext(ctx, statement)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	cells, pointers := make([]sql.RawBytes, len(names)), make([]any, len(names))
	for i := range cells {
		pointers[i] = &cells[i]
	}
	for rows.Next() {
		if err := rows.Scan(pointers...); err != nil {
			return nil, err
		}
		row := make([]string, len(cells))
		for i, cell := range cells {
			row[i] = string(cell)
		}
		result = append(result, row)
	}
	return result, rows.Err()
}

// variables are the rows of SHOW VARIABLES or SHOW STATUS, by their names in lower case.
type variables map[string]string

// show reads the named variables. One that the server does not have is left out.
func (c *conn) show(ctx context.Context, what string, names ...string) (variables, error) {
	rows, err := c.query(ctx, "SHOW "+what+" WHERE Variable_name IN ('"+strings.Join(names, "', '")+"')")
	found := variables{}
	for _, row := range rows {
		found[strings.ToLower(row[0])] = row[1]
	}
	return found, err
}

// number is zero for a variable that the server does not have.
func number(text string) uint64 {
	n, _ := strconv.ParseUint(text, 10, 64)
	return n
}

// mend returns an error that ends with the statement that mends the fault.
func mend(fault, statement string, args ...any) error {
	return fmt.Errorf("%s. To mend it: %s;", fault, fmt.Sprintf(statement, args...)) //nolint:staticcheck // it ends in SQL
}

func (c *conn) denied(fault, right, on string) error {
	return mend(fault, "GRANT %s ON %s TO %s", right, on, c.account)
}

// errorCode returns the server's number for err, from either library, or zero.
func errorCode(err error) uint16 {
	if e, ok := errors.AsType[*sqldriver.MySQLError](err); ok {
		return e.Number
	}
	if e, ok := errors.AsType[*mysql.MyError](err); ok {
		return e.Code
	}
	return 0
}

// isOutage tells a database that is down or busy from one that refuses the follower.
func isOutage(err error) bool {
	switch errorCode(err) {
	case mysql.ER_CON_COUNT_ERROR, mysql.ER_TOO_MANY_USER_CONNECTIONS, mysql.ER_USER_LIMIT_REACHED,
		mysql.ER_SERVER_SHUTDOWN, mysql.ER_QUERY_INTERRUPTED, mysql.ER_LOCK_WAIT_TIMEOUT:
		return true
	}
	_, network := errors.AsType[net.Error](err)
	lost := []error{errMoved, io.EOF, io.ErrUnexpectedEOF, driver.ErrBadConn, sqldriver.ErrInvalidConn, mysql.ErrBadConn}
	return network || slices.ContainsFunc(lost, func(target error) bool { return errors.Is(err, target) })
}
