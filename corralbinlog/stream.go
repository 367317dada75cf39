package corralbinlog

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

const heartbeatInterval = 250 * time.Millisecond

type eventHandler func(*replication.BinlogEvent) error

func (h eventHandler) HandleEvent(e *replication.BinlogEvent) error { return h(e) }

// stream passes the events after from to handle, until something fails. Only rotations and format
// descriptions come decoded: go-mysql would unpack a compressed transaction whole, and stop at an event
// that it cannot decode.
func (db *database) stream(ctx context.Context, s server, from position, handle eventHandler) error {
	ctx, hangUp := context.WithCancel(ctx)
	config := replication.BinlogSyncerConfig{
		// The server ends the connection of a replica with the same id, so this is far from those that people choose.
		ServerID: math.MaxUint32 - rand.Uint32N(1<<30),
		Flavor:   s.flavor(), Host: db.config.Addr, User: db.config.User, Password: db.config.Passwd,
		Dialer:          db.dialOnce(ctx),
		Option:          s.verify,
		HeartbeatPeriod: heartbeatInterval, ReadTimeout: silenceTimeout, DisableRetrySync: true,
		RawModeEnabled: true, FillZeroLogPos: true, EventCacheCount: 1, SynchronousEventHandler: handle,
		Logger: slog.New(slog.DiscardHandler),
	}
	if s.encrypted || !db.config.AllowFallbackToPlaintext {
		config.TLSConfig = db.config.TLS
	}
	syncer := replication.NewBinlogSyncer(config)
	defer syncer.Close()
	defer hangUp()
	streamer, err := syncer.StartSync(mysql.Position{Name: from.File, Pos: uint32(from.Offset)})
	if err == nil {
		_, err = streamer.GetEvent(ctx) // events go to handle, so only an error comes here
	}
	return err
}

// dialOnce returns a dialer whose connection is closed when ctx ends. It refuses a second one, on which
// go-mysql would KILL the id of the first: after a restart or a failover, that id is a stranger's.
func (db *database) dialOnce(ctx context.Context) client.Dialer {
	var used atomic.Bool
	return func(context.Context, string, string) (net.Conn, error) {
		if used.Swap(true) {
			return nil, errors.New("a stream has only one connection")
		}
		dialer := net.Dialer{Timeout: silenceTimeout}
		c, err := dialer.DialContext(ctx, db.config.Net, db.config.Addr)
		if err == nil {
			context.AfterFunc(ctx, func() { c.Close() })
		}
		return c, err
	}
}

func (s server) flavor() string {
	if s.mariaDB {
		return mysql.MariaDBFlavor
	}
	return mysql.MySQLFlavor
}

// verify fails if the stream has reached another server than the queries.
func (s server) verify(c *client.Conn) error {
	result, err := c.Execute(identityQuery)
	if err != nil {
		return err
	}
	defer result.Close()
	identity, err := result.GetString(0, 0)
	if err == nil && identity != s.identity {
		return errMoved
	}
	return err
}
