package testenv

import (
	"context"
	"net"
)

// TappedConn is a client's connection on which a test comes between the client and the replies.
type TappedConn struct {
	net.Conn
	// Marked is for the test, to remember something of this connection.
	Marked bool

	read func(conn *TappedConn, p []byte) (int, error)
}

func (c *TappedConn) Read(p []byte) (int, error) { return c.read(c, p) }

// Tap returns a Dialer for go-redis whose connections are read by read, which has conn.Conn to read from.
func Tap(read func(conn *TappedConn, p []byte) (int, error)) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &TappedConn{Conn: conn, read: read}, nil
	}
}
