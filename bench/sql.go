package main

import (
	"database/sql"
	"strings"

	"github.com/corral/corral/internal/testenv"
)

// sqlTable holds plainRows in MariaDB or MySQL. Contenders can share it, since versions only grow.
// A statement that fails makes the workload fail.
type sqlTable struct {
	lab             *lab
	selects, update *sql.Stmt
}

func (l *lab) startSQLTable(rows int) *sqlTable {
	const connections = 64
	db := testenv.MySQL(l).DB(l)
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	prepare := func(query string) *sql.Stmt {
		statement, err := db.Prepare(query)
		if err != nil {
			l.Fatalf("%s: %v", query, err)
		}
		return statement
	}
	_, err := prepare(`CREATE TABLE accounts (id BIGINT PRIMARY KEY, version BIGINT, owner BIGINT,
		name TEXT, email TEXT, city TEXT, bio TEXT, balance DOUBLE, roles TEXT, created DATETIME)`).Exec()
	if err != nil {
		l.Fatalf("creating the table: %v", err)
	}
	insert := prepare("INSERT INTO accounts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")
	err = forEach(rows, func(i int) error {
		r := plainRows.build(stamp{id: int64(i)})
		_, err := insert.Exec(r.ID, r.Version, r.Owner, r.Name, r.Email, r.City, r.Bio, r.Balance, strings.Join(r.Roles, ","), r.Created)
		return err
	})
	if err != nil {
		l.Fatalf("filling the table: %v", err)
	}
	return &sqlTable{
		lab: l, selects: prepare("SELECT * FROM accounts WHERE id = ?"),
		// LAST_INSERT_ID returns the new version without a second statement.
		update: prepare("UPDATE accounts SET version = LAST_INSERT_ID(version + 1) WHERE id = ?"),
	}
}

func (t *sqlTable) load(i int) stamp {
	var r row
	var roles string
	err := t.selects.QueryRow(i).Scan(&r.ID, &r.Version, &r.Owner, &r.Name, &r.Email, &r.City, &r.Bio, &r.Balance, &roles, &r.Created)
	if err != nil {
		t.lab.Errorf("reading row %d: %v", i, err)
		return wrong
	}
	r.Roles = strings.Split(roles, ",")
	return plainRows.inspect(r)
}

func (t *sqlTable) commit(i int) (version int64) {
	result, err := t.update.Exec(i)
	if err == nil {
		version, err = result.LastInsertId()
	}
	if err != nil || version == 0 {
		t.lab.Errorf("updating row %d gave version %d: %v", i, version, err)
	}
	return version
}
