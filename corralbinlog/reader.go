package corralbinlog

import (
	"context"
	"errors"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/corral/corral/internal/tasks"
)

var errOtherFile = errors.New("the binlog file is not the one that the position was in")

// reader turns the events of one stream into transactions, and queues them.
type reader struct {
	schema *schema
	queue  *queue
	status *status
	parser *replication.BinlogParser

	// at is the end of the last event, and queued that of the last transaction.
	at, queued checkpoint
	// gap is why changes before the next file header may have been missed, or "".
	gap cause
	// fileClosed says that the current file has ended in good order.
	fileClosed  bool
	checksummed bool

	current transaction
	// begun says that the current transaction lasts until a COMMIT. Otherwise it is one statement.
	begun    bool
	prepared preparedXA
	// rows is the rest of the last rows event, which is decoded only if its table matters.
	rows func() error
}

// newReader returns a reader for a stream that starts at from. With a gap, it starts with a Clear.
func newReader(s *schema, q *queue, status *status, from checkpoint, gap cause) *reader {
	r := &reader{schema: s, queue: q, status: status, parser: replication.NewBinlogParser(), at: from, gap: gap}
	r.parser.SetFlavor(s.server.flavor())
	// The schema has all that is needed. Given the signs of columns, go-mysql builds a map for each row.
	r.parser.SetTableMapOptionalMetaDecodeFunc(func([]byte) error { return nil })
	r.parser.SetRowsEventDecodeFunc(func(e *replication.RowsEvent, data []byte) error {
		start, err := e.DecodeHeader(data)
		r.rows = func() error { return e.DecodeData(start, data) }
		return err
	})
	return r
}

// read takes the next event of the stream.
func (r *reader) read(ctx context.Context, raw *replication.BinlogEvent) error {
	header := raw.Header
	switch e := raw.Event.(type) {
	case *replication.RotateEvent:
		return r.rotate(header, e)
	case *replication.FormatDescriptionEvent:
		r.checksummed = e.ChecksumAlgorithm == replication.BINLOG_CHECKSUM_ALG_CRC32
		if _, err := r.parser.Parse(raw.RawData); err != nil {
			return err
		}
		return r.startFile(ctx, header.Timestamp)
	}
	if header.EventType == replication.HEARTBEAT_EVENT || header.EventType == replication.HEARTBEAT_LOG_EVENT_V2 {
		return r.heartbeat(ctx)
	}
	if header.LogPos != 0 && header.Flags&replication.LOG_EVENT_ARTIFICIAL_F == 0 {
		r.at.Offset += uint64(int32(header.LogPos - uint32(r.at.Offset))) // LogPos wraps at 4 GiB
	}
	interpret := r.interpret
	if header.EventType == replication.TRANSACTION_PAYLOAD_EVENT {
		interpret = r.unpack
	}
	ends, err := interpret(ctx, raw.RawData)
	if err != nil || !ends {
		return err
	}
	// The header has whole seconds, so the commit came up to a second later.
	committed := time.Unix(int64(header.Timestamp)+1, 0).Add(-r.schema.server.clockAhead)
	return r.finish(ctx, time.Now().Add(-max(time.Since(committed), 0)))
}

// rotate takes the event that ends a file, or the one that the server makes up before each file that it sends.
func (r *reader) rotate(header *replication.EventHeader, e *replication.RotateEvent) error {
	if header.Timestamp != 0 && header.Flags&replication.LOG_EVENT_ARTIFICIAL_F == 0 {
		r.fileClosed = true
		return nil
	}
	next := position{string(e.NextLogName), e.Position}
	if next == r.at.position {
		return nil
	}
	if next.compare(r.at.position) < 0 {
		return errOtherFile // the log was reset, and the fence takes positions to grow
	}
	if !r.fileClosed {
		// The end of the file may be lost, and so may commits whose rows were already cached.
		r.gap = crash
	}
	r.at.position, r.at.FileCreated, r.fileClosed = next, 0, false
	return nil
}

// startFile queues the position, so that the checkpoint leaves a file that may be purged even if nothing is written.
func (r *reader) startFile(ctx context.Context, created uint32) error {
	if r.at.FileCreated != 0 && r.at.FileCreated != created {
		return errOtherFile
	}
	r.at.FileCreated = created
	if r.gap != "" {
		r.current.clear(r.gap, r.schema.rules...)
		r.gap = ""
	}
	return r.finish(ctx, time.Time{})
}

// heartbeat comes when the server has sent all that it has.
func (r *reader) heartbeat(ctx context.Context) error {
	if r.current.isCommit || r.at.FileCreated == 0 || len(r.queue.peek()) > 0 {
		return nil
	}
	idle := &transaction{end: r.queued}
	idle.end.AsOf = time.Now()
	return r.queue.put(ctx, idle)
}

// finish queues the current transaction. All commits before asOf are then in the queue.
func (r *reader) finish(ctx context.Context, asOf time.Time) error {
	t := r.current
	r.current, r.begun, r.queued = transaction{}, false, r.at
	t.end = r.at
	t.end.AsOf = asOf
	return r.queue.put(ctx, &t)
}

// interpret adds an event to the current transaction, and reports whether it is the last.
func (r *reader) interpret(ctx context.Context, data []byte) (ends bool, err error) {
	var event *replication.BinlogEvent
	parsing := tasks.Protect(func() (err error) {
		event, err = r.parser.Parse(data)
		return err
	})
	if parsing != nil { // not logged, since it may quote a row
		r.current.clear(undecodable, r.schema.rules...)
		return !r.begun, nil
	}
	switch e := event.Event.(type) {
	case *replication.GTIDEvent:
		r.beginMySQL(e)
	case *replication.GtidTaggedLogEvent:
		r.beginMySQL(&e.GTIDEvent)
	case *replication.MariadbGTIDEvent:
		r.current.isCommit, r.begun = true, !e.IsStandalone()
	case *replication.RowsEvent:
		return false, r.readRows(ctx, e)
	case *replication.QueryEvent:
		return r.readStatement(ctx, string(e.Schema), string(e.Query))
	case *replication.XIDEvent:
		return true, nil
	default:
		return r.readOther(event), nil
	}
	return false, nil
}

func (r *reader) beginMySQL(e *replication.GTIDEvent) {
	r.current.isCommit, r.current.gtid, r.begun = true, nil, false
	if e.GNO != 0 {
		r.current.gtid = e
	}
}

func (r *reader) readOther(event *replication.BinlogEvent) (ends bool) {
	switch event.Header.EventType {
	case replication.XA_PREPARE_LOG_EVENT:
		onePhase := event.RawData[replication.EventHeaderSize] != 0
		if !onePhase {
			r.prepared.hold(r.current.changes)
			r.current.changes = changes{}
		}
		return true
	case replication.STOP_EVENT:
		r.fileClosed = true
	case replication.EXECUTE_LOAD_QUERY_EVENT:
		r.current.clear(statementEvent, r.schema.rules...)
	case replication.TABLE_MAP_EVENT, replication.ROWS_QUERY_EVENT, replication.PREVIOUS_GTIDS_EVENT,
		replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT, replication.IGNORABLE_EVENT,
		replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT,
		replication.TRANSACTION_CONTEXT_EVENT, replication.VIEW_CHANGE_EVENT,
		replication.MARIADB_ANNOTATE_ROWS_EVENT, replication.MARIADB_BINLOG_CHECKPOINT_EVENT,
		replication.MARIADB_GTID_LIST_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT:
	default:
		// An incident, by which the server says that it failed to log something, or a kind that is new.
		if event.Header.Flags&replication.LOG_EVENT_IGNORABLE_F == 0 {
			r.current.clear(undecodable, r.schema.rules...)
			return !r.begun
		}
	}
	return false
}
