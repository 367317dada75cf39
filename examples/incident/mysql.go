package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

// mysqlTable is a table of policies that one run creates and drops.
type mysqlTable struct {
	db              *sql.DB
	dsn, addr, name string
}

func openMySQL(ctx context.Context, dsn, table string) (*mysqlTable, error) {
	config, err := mysql.ParseDSN(dsn)
	if err != nil || config.Net != "tcp" && config.Net != "unix" || config.DBName == "" { // err may quote the password
		return nil, errors.New("-mysql: write user[:password]@tcp(host:port)/database")
	}
	config.Passwd = cmp.Or(config.Passwd, os.Getenv("CORRAL_MYSQL_PASSWORD"))
	config.Timeout = cmp.Or(config.Timeout, 5*time.Second)
	config.InterpolateParams = true // one round trip for each query
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, fmt.Errorf("-mysql: %w", err)
	}
	t := &mysqlTable{db: sql.OpenDB(connector), dsn: config.FormatDSN(), addr: config.Addr, name: table}
	t.db.SetMaxIdleConns(instances*connections + 1)
	if err := t.db.PingContext(ctx); err != nil {
		t.db.Close()
		return nil, fmt.Errorf("reaching MySQL: %w", err)
	}

	// Ctrl-C must not cut this short: the server could create the table after it had been dropped.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if _, err := t.db.ExecContext(ctx, "CREATE TABLE "+table+" (region BIGINT PRIMARY KEY, basis_points INT NOT NULL)"); err != nil {
		t.db.Close()
		return nil, fmt.Errorf("creating a table: %w", err)
	}
	var values []any
	for region := range int64(regions + 1) {
		policy := policyOf(region)
		values = append(values, policy.Region, policy.BasisPoints)
	}
	if _, err := t.db.ExecContext(ctx, "INSERT INTO "+table+" VALUES (?, ?)"+strings.Repeat(", (?, ?)", regions), values...); err != nil {
		return nil, errors.Join(fmt.Errorf("filling the table: %w", err), t.close(ctx))
	}
	return t, nil
}

func (t *mysqlTable) query(ctx context.Context, ids []int64, cost time.Duration) (map[int64]Policy, error) {
	args := []any{cost.Seconds()}
	for _, id := range ids {
		args = append(args, id)
	}
	// A derived table with no FROM is evaluated once, however many rows it is joined to.
	rows, err := t.db.QueryContext(ctx, "SELECT region, basis_points FROM (SELECT SLEEP(?)) AS cost, "+t.name+
		" WHERE region IN (?"+strings.Repeat(", ?", len(ids)-1)+")", args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	policies := map[int64]Policy{}
	for rows.Next() {
		var p Policy
		if err := rows.Scan(&p.Region, &p.BasisPoints); err != nil {
			return nil, err
		}
		policies[p.Region] = p
	}
	return policies, rows.Err()
}

func (t *mysqlTable) setRate(ctx context.Context, basisPoints int) error {
	_, err := t.db.ExecContext(ctx, "UPDATE "+t.name+" SET basis_points = ? WHERE region = ?", basisPoints, editedRegion)
	return err
}

func (t *mysqlTable) queries(ctx context.Context) (count int, err error) {
	err = t.db.QueryRowContext(ctx, "SHOW GLOBAL STATUS LIKE 'Com_select'").Scan(new(string), &count)
	return count, err
}

func (t *mysqlTable) describe() string {
	return fmt.Sprintf("MySQL at %s, table %s\n\tqueries are the server's Com_select, which counts other clients' too", t.addr, t.name)
}

func (t *mysqlTable) close(ctx context.Context) error {
	defer t.db.Close()
	if _, err := t.db.ExecContext(ctx, "DROP TABLE "+t.name); err != nil {
		return fmt.Errorf("dropping the table %s: %w", t.name, err)
	}
	return nil
}
