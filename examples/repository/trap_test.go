package repository

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
)

// commitTrap makes one COMMIT fail for the client while it is still on its way to the server.
type commitTrap struct {
	armed atomic.Bool
	held  chan *trapConn
}

func openWithTrap(t *testing.T, dsn string) (*sql.DB, *commitTrap) {
	trap := &commitTrap{held: make(chan *trapConn, 1)}
	config, err := mysql.ParseDSN(dsn)
	if err != nil {
		t.Fatal(err)
	}
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &trapConn{Conn: conn, trap: trap}, nil
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		t.Fatal(err)
	}
	db := sql.OpenDB(connector)
	t.Cleanup(func() { db.Close() })
	return db, trap
}

type trapConn struct {
	net.Conn
	trap   *commitTrap
	commit []byte
}

func (c *trapConn) Write(packet []byte) (int, error) {
	switch {
	case c.commit != nil:
		return 0, io.ErrClosedPipe
	case bytes.HasSuffix(packet, []byte("COMMIT")) && c.trap.armed.CompareAndSwap(true, false):
		c.commit = bytes.Clone(packet)
		c.trap.held <- c
		return len(packet), io.ErrClosedPipe
	}
	return c.Conn.Write(packet)
}

func (c *trapConn) Close() error {
	if c.commit != nil {
		return nil // the server has yet to hear of it
	}
	return c.Conn.Close()
}

// release ends the connection, after delivering the COMMIT or without.
func (c *trapConn) release(deliver bool) error {
	defer c.Conn.Close()
	if !deliver {
		return nil
	}
	deadlineErr := c.SetDeadline(time.Now().Add(time.Minute)) // the driver left one that has passed
	_, writeErr := c.Conn.Write(c.commit)
	_, readErr := c.Read(make([]byte, 64))
	return errors.Join(deadlineErr, writeErr, readErr)
}
