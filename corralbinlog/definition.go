package corralbinlog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
)

type tableName struct{ database, name string }

func parseTableName(s string) tableName {
	if database, name, qualified := strings.Cut(s, "."); qualified {
		return tableName{database, name}
	}
	return tableName{name: s}
}

func (t tableName) String() string { return quote(t.database) + "." + quote(t.name) }

func quote(identifier string) string { return "`" + strings.ReplaceAll(identifier, "`", "``") + "`" }

// definition is what the database says of a table now. The binlog itself names no columns by default.
type definition struct {
	columns     []column
	foreignKeys []foreignKey
	// misfit is set if there is no such table.
	misfit error
}

type foreignKey struct {
	columns       []string
	parent        tableName
	parentColumns []string
	// onDelete and onUpdate are "CASCADE", "SET NULL", or "" if the child's rows are left alone.
	onDelete, onUpdate string
}

func (d *definition) columnIndex(name string) int {
	return slices.IndexFunc(d.columns, func(c column) bool { return strings.EqualFold(c.name, name) })
}

func (d *definition) columnNames() string {
	names := make([]string, len(d.columns))
	for i, c := range d.columns {
		names[i] = quote(c.name)
	}
	return strings.Join(names, ", ")
}

// define reads a table's definition.
func (c *conn) define(ctx context.Context, table tableName) (*definition, error) {
	var isView bool
	err := c.QueryRowContext(ctx, `SELECT COUNT(*) > 0 FROM information_schema.TABLES
		WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND TABLE_TYPE = 'VIEW'`, table.database, table.name).Scan(&isView)
	if err != nil || isView {
		return &definition{misfit: errors.New("it is a view: name the tables that it reads")}, err
	}
	// Unlike information_schema, this waits for an ALTER that is logged but has not finished, and shows
	// foreign keys to a user who may only SELECT.
	created, err := c.query(ctx, "SHOW CREATE TABLE "+table.String())
	switch errorCode(err) {
	case mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_DB_ERROR:
		return &definition{misfit: errors.New("there is no such table")}, nil
	case mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR:
		return nil, c.denied(fmt.Sprintf("the table %s does not exist, or the user may not see its columns", table), "SELECT", table.String())
	}
	if err != nil {
		return nil, err
	}
	d := &definition{foreignKeys: parseForeignKeys(created[0][1], table.database)}
	rows, err := c.QueryContext(ctx, `SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME, EXTRA, CHARACTER_OCTET_LENGTH,
		ORDINAL_POSITION FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION`, table.database, table.name)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var col column
		var charset sql.NullString
		var octets sql.NullInt64
		var ordinal int
		if err := rows.Scan(&col.name, &col.dataType, &col.fullType, &charset, &col.extra, &octets, &ordinal); err != nil {
			return nil, err
		}
		col.charset, col.octets = charset.String, int(octets.Int64)
		for len(d.columns) < ordinal-1 { // MySQL can hide a generated primary key, which rows still have
			d.columns = append(d.columns, column{})
		}
		d.columns = append(d.columns, col)
	}
	return d, rows.Err()
}

const (
	identifier  = "`(?:[^`]|``)+`"
	identifiers = identifier + `(?:(?:, ?|\.)` + identifier + `)*`
)

var (
	identifierPattern = regexp.MustCompile(identifier)
	foreignKeyPattern = regexp.MustCompile(`FOREIGN KEY \((` + identifiers + `)\) REFERENCES (` + identifiers + `) \((` + identifiers + `)\)(.*)`)
	onDeletePattern   = regexp.MustCompile(`ON DELETE (CASCADE|SET NULL)|$`)
	onUpdatePattern   = regexp.MustCompile(`ON UPDATE (CASCADE|SET NULL)|$`)
)

func parseForeignKeys(createTable, database string) (keys []foreignKey) {
	for _, match := range foreignKeyPattern.FindAllStringSubmatch(createTable, -1) {
		parent := append([]string{database}, unquote(match[2])...)
		keys = append(keys, foreignKey{
			columns:       unquote(match[1]),
			parent:        tableName{parent[len(parent)-2], parent[len(parent)-1]},
			parentColumns: unquote(match[3]),
			onDelete:      onDeletePattern.FindStringSubmatch(match[4])[1],
			onUpdate:      onUpdatePattern.FindStringSubmatch(match[4])[1],
		})
	}
	return keys
}

func unquote(list string) (names []string) {
	for _, quoted := range identifierPattern.FindAllString(list, -1) {
		names = append(names, strings.ReplaceAll(quoted[1:len(quoted)-1], "``", "`"))
	}
	return names
}
