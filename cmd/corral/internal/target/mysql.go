package target

import (
	"cmp"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

// MySQL says how to reach a MySQL or MariaDB server.
type MySQL struct{ config *mysql.Config }

// ParseMySQL accepts a go-sql-driver DSN, a mysql:// URL or user:password@host:port. The password applies
// unless the address has its own.
func ParseMySQL(address, password string, timeout time.Duration) (*MySQL, error) {
	scheme, user, own, rest := splitAddress(address)
	if scheme != "" {
		user, own = unescape(user), unescape(own)
	}
	if !strings.Contains(rest, "(") {
		end := strings.IndexAny(rest+"/", "/?")
		rest = "tcp(" + cmp.Or(withHost(rest[:end]), "localhost") + ")" + rest[end:]
	}
	if !strings.Contains(rest, ")/") {
		rest = strings.Replace(rest, ")", ")/", 1)
	}
	config, err := mysql.ParseDSN(rest)
	if err != nil || scheme != "" && scheme != "mysql" && scheme != "mariadb" || config.Net != "unix" && !validAddr(config.Addr) {
		return nil, errors.New("the MySQL address is not valid: write user:password@host:port or user:password@tcp(host:port)/")
	}
	config.User, config.Passwd = cmp.Or(user, "root"), cmp.Or(own, password)
	config.DBName = "" // the process list belongs to no database
	config.Timeout, config.ReadTimeout, config.WriteTimeout = timeout, timeout, timeout
	config.Logger = &mysql.NopLogger{}
	return &MySQL{config}, nil
}

// Addr returns the server's address.
func (m *MySQL) Addr() string { return m.config.Addr }

// Open returns a pool of one connection.
func (m *MySQL) Open() (*sql.DB, error) {
	connector, err := mysql.NewConnector(m.config)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(1)
	return db, nil
}

// Explain says what an error from MySQL means.
func (m *MySQL) Explain(err error) string {
	if errors.Is(err, mysql.ErrInvalidConn) {
		return "the server did not answer in time, or closed the connection"
	}
	return scrub(err, m.config.Passwd)
}
