package soak

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv"
)

const (
	tableSize  = 400
	firstTable = "item"
)

// table is a database with a version for each key. Versions start at 1, and each write adds 1.
type table interface {
	versions(ctx context.Context, keys []int) (map[int]int, error)
	// write commits the key's next version and returns it.
	write(key int) (int, error)
}

// exists says whether a version is a row or the absence of one, which makes a write an insert, an
// update or a delete. Being a pure function, it also describes the writes of a process that was killed.
func exists(key, version int) bool {
	switch key % 4 {
	case 1:
		return version%3 != 0
	case 3:
		return version%3 == 2
	default:
		return true
	}
}

func tagsOf(key int) []string {
	return []string{fmt.Sprint("tenant:", key%13), fmt.Sprint("region:", key%7)}
}

func keysBelow(n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

type memoryTable struct{ writes [tableSize]atomic.Int64 }

func (m *memoryTable) versions(_ context.Context, keys []int) (map[int]int, error) {
	found := make(map[int]int, len(keys))
	for _, key := range keys {
		found[key] = 1 + int(m.writes[key].Load())
	}
	return found, nil
}

func (m *memoryTable) write(key int) (int, error) { return 1 + int(m.writes[key].Add(1)), nil }

type sqlTable struct {
	db   *sql.DB
	name string
	// queryTime is how long the server sleeps for each row that it reads.
	queryTime time.Duration
}

func openDatabase(dsn string) (*sql.DB, error) {
	db, err := sql.Open("mysql", dsn+"&interpolateParams=true")
	if err == nil {
		db.SetMaxIdleConns(64)
	}
	return db, err
}

// createTable makes a table with the keys below size.
func createTable(t *testing.T, server *testenv.MySQLServer, name string, size int) *sqlTable {
	t.Helper()
	db, err := openDatabase(server.DSN)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	_, err = db.Exec("CREATE TABLE " + name + " (id INT PRIMARY KEY, version INT NOT NULL DEFAULT 1)")
	must(t, err)
	_, err = db.Exec("INSERT INTO " + name + " (id) VALUES (" + join(keysBelow(size), "),(") + ")")
	must(t, err)
	return &sqlTable{db: db, name: name}
}

func join(keys []int, separator string) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(keys), "[]"), " ", separator)
}

func (s *sqlTable) versions(ctx context.Context, keys []int) (map[int]int, error) {
	query := "SELECT id, version FROM " + s.name + " WHERE id IN (" + join(keys, ",") + ")"
	if s.queryTime > 0 {
		query += fmt.Sprintf(" AND SLEEP(%f) = 0", s.queryTime.Seconds())
	}
	rows, err := s.db.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	found := make(map[int]int, len(keys))
	for rows.Next() {
		var key, version int
		if err := rows.Scan(&key, &version); err != nil {
			return nil, err
		}
		found[key] = version
	}
	return found, rows.Err()
}

func (s *sqlTable) write(key int) (int, error) {
	result, err := s.db.Exec("UPDATE "+s.name+" SET version = LAST_INSERT_ID(version + 1) WHERE id = ?", key)
	if err != nil {
		return 0, err
	}
	version, err := result.LastInsertId()
	return int(version), err
}
