package admit

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
)

// Fault is what a load's error says of the database.
type Fault uint8

// The kinds of fault.
const (
	// NoFault is no error, a refusal or a cancellation, none of which says anything.
	NoFault Fault = iota
	// BadStatement is the database's answer to one statement, such as a key that it cannot compare.
	BadStatement
	// DatabaseFull is a database with no connection to spare.
	DatabaseFull
	// NoConnection is a connection that could not be made, or broke.
	NoConnection
	// UnknownFault is any other error.
	UnknownFault
)

var (
	// ER_CON_COUNT_ERROR, ER_TOO_MANY_USER_CONNECTIONS. ER_USER_LIMIT_REACHED is in fault.
	mysqlFull = []uint64{1040, 1203}
	// Text that a column's character set cannot hold, which MySQL reports with the general state HY000.
	mysqlBadText = []uint64{1267, 1270, 1271, 1300, 1366, 1525, 3854, 3988}
)

// Classify reads an error by its type. It knows go-sql-driver/mysql, and drivers such as pgx and lib/pq
// whose errors have an SQLState method.
func Classify(err error) Fault {
	if !IsFailure(err) || errors.Is(err, context.Canceled) {
		return NoFault
	}
	if server, ok := findMySQLError(err); ok {
		return server.fault()
	}
	if server, ok := errors.AsType[sqlStateError](err); ok {
		return stateFault(server.SQLState())
	}
	_, network := errors.AsType[*net.OpError](err)
	if network || errors.Is(err, driver.ErrBadConn) || errors.Is(err, io.ErrUnexpectedEOF) ||
		strings.HasSuffix(err.Error(), "invalid connection") { // mysql.ErrInvalidConn has no type of its own
		return NoConnection
	}
	return UnknownFault
}

type sqlStateError interface {
	error
	SQLState() string
}

func stateFault(state string) Fault {
	switch class := state[:min(2, len(state))]; {
	case state == "53300": // too_many_connections
		return DatabaseFull
	case class == "21", class == "22": // cardinality violation, data exception
		return BadStatement
	case class == "08", class == "28", strings.HasPrefix(state, "57P0"): // connection, authorization, shutdown
		return NoConnection
	}
	return UnknownFault
}

type mysqlError struct {
	number         uint64
	state, message string
}

func (e mysqlError) fault() Fault {
	const userLimitReached = 1226 // also for limits by the hour, which fewer connections do not help
	switch {
	case slices.Contains(mysqlFull, e.number), e.number == userLimitReached && strings.Contains(e.message, "max_user_connections"):
		return DatabaseFull
	case slices.Contains(mysqlBadText, e.number):
		return BadStatement
	}
	return stateFault(e.state)
}

// findMySQLError looks for a *mysql.MySQLError by its fields. Importing the driver would link it into
// every program, and register it there.
func findMySQLError(err error) (mysqlError, bool) {
	if v := reflect.Indirect(reflect.ValueOf(err)); v.Kind() == reflect.Struct && v.Type().Name() == "MySQLError" {
		number, state := v.FieldByName("Number"), v.FieldByName("SQLState")
		if number.CanUint() {
			found := mysqlError{number: number.Uint(), message: err.Error()}
			if state.Kind() == reflect.Array && state.CanAddr() && state.Type().Elem().Kind() == reflect.Uint8 {
				found.state = string(state.Bytes())
			}
			return found, true
		}
	}
	for _, inner := range unwrap(err) {
		if found, ok := findMySQLError(inner); ok {
			return found, true
		}
	}
	return mysqlError{}, false
}

func unwrap(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok { //nolint:errorlint // this walks the tree
		return joined.Unwrap()
	}
	if inner := errors.Unwrap(err); inner != nil {
		return []error{inner}
	}
	return nil
}
