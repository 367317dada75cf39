// Package sqlcdb is the code that sqlc generates from schema.sql and queries.sql.
package sqlcdb

//go:generate go run github.com/sqlc-dev/sqlc/cmd/sqlc@v1.30.0 generate
