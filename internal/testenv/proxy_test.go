package testenv

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

// rawConn speaks to Redis without a client's retries and reconnections.
type rawConn struct {
	net.Conn
	t     *testing.T
	lines *bufio.Reader
}

func dial(t *testing.T, addr string) *rawConn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return &rawConn{conn, t, bufio.NewReader(conn)}
}

func (c *rawConn) send(args ...string) {
	c.t.Helper()
	request := fmt.Sprintf("*%d\r\n", len(args))
	for _, arg := range args {
		request += fmt.Sprintf("$%d\r\n%s\r\n", len(arg), arg)
	}
	_, err := c.Write([]byte(request))
	must(c.t, err)
}

func (c *rawConn) read(wait time.Duration) (string, error) {
	must(c.t, c.SetReadDeadline(time.Now().Add(wait)))
	line, err := c.lines.ReadString('\n')
	return strings.TrimSpace(line), err
}

// want reads up to the given line.
func (c *rawConn) want(line string) {
	c.t.Helper()
	for got := ""; got != line; {
		var err error
		got, err = c.read(patience)
		must(c.t, err)
	}
}

func (c *rawConn) wantSilence() {
	c.t.Helper()
	if line, err := c.read(50 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("read %q, %v; want silence", line, err)
	}
}

func (c *rawConn) wantClosed() {
	c.t.Helper()
	if line, err := c.read(patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("read %q, %v; want a closed connection", line, err)
	}
}

func (c *rawConn) ping() {
	c.t.Helper()
	c.send("PING")
	c.want("+PONG")
}

func TestProxy(t *testing.T) {
	t.Parallel()
	server := Redis(t)
	start := func(t *testing.T) (*FaultProxy, *rawConn) {
		proxy := Proxy(t, server.Addr)
		conn := dial(t, proxy.Addr)
		conn.ping()
		return proxy, conn
	}

	t.Run("Cut", func(t *testing.T) {
		proxy, conn := start(t)
		proxy.Cut()
		conn.wantClosed()
		must(t, await("refusal", func() error { return refuses(proxy.Addr) }))
		proxy.Restore()
		dial(t, proxy.Addr).ping()
	})

	t.Run("Blackhole delivers late", func(t *testing.T) {
		proxy, conn := start(t)
		proxy.Blackhole()
		conn.send("SET", "late", "arrived")
		conn.wantSilence()
		conn.Close()
		wantValue(t, server.Client(t), "late", "")
		proxy.Restore()
		must(t, server.awaitReply("arrived", "GET", "late"))
	})

	t.Run("DropReplies", func(t *testing.T) {
		proxy, conn := start(t)
		proxy.DropReplies()
		conn.send("SET", "unanswered", "arrived")
		must(t, server.awaitReply("arrived", "GET", "unanswered"))
		must(t, await("the loss", func() error {
			err := errors.New("no reply lost")
			proxy.change(func() {
				for l := range proxy.links {
					if l.lostReplies {
						err = nil
					}
				}
			})
			return err
		}))
		conn.wantSilence()
		proxy.Restore()
		conn.wantClosed()
	})

	t.Run("Delay", func(t *testing.T) {
		proxy, conn := start(t)
		proxy.Delay(30 * time.Millisecond)
		sent := time.Now()
		conn.ping()
		if took := time.Since(sent); took < 60*time.Millisecond {
			t.Errorf("a round trip took %v", took)
		}
	})

	t.Run("Bandwidth", func(t *testing.T) {
		proxy, conn := start(t)
		proxy.Bandwidth(8_000_000)
		sent, text := time.Now(), strings.Repeat("x", 50_000)
		conn.send("ECHO", text)
		conn.want(text)
		if took := time.Since(sent); took < 80*time.Millisecond {
			t.Errorf("50 KB went there and back in %v, at 1 MB a second", took)
		}
	})

	t.Run("MoveTo", func(t *testing.T) {
		proxy, before := start(t)
		other := Redis(t)
		proxy.MoveTo(other.Addr)
		after := dial(t, proxy.Addr)
		for conn, value := range map[*rawConn]string{before: "before", after: "after"} {
			conn.send("SET", "moved", value)
			conn.want("+OK")
		}
		wantValue(t, server.Client(t), "moved", "before")
		wantValue(t, other.Client(t), "moved", "after")
		if got := proxy.Accepted(); got != 2 {
			t.Errorf("accepted %d connections, want 2", got)
		}
	})

	t.Run("subscribers", func(t *testing.T) {
		proxy, conn := start(t)
		subscriber := dial(t, proxy.Addr)
		subscriber.send("SUBSCRIBE", "news")
		subscriber.want(":1")

		proxy.BlackholeSubscribers()
		conn.send("PUBLISH", "news", "subscribe")
		conn.want(":1")
		subscriber.wantSilence()
		proxy.Restore()
		subscriber.want("subscribe")

		proxy.CutSubscribers()
		subscriber.wantClosed()
		late := dial(t, proxy.Addr)
		late.send("subscribe", "news")
		late.wantClosed()
		conn.ping()
	})
}
