package recovery

import (
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
)

var (
	//go:embed record.lua
	recordSource string
	//go:embed enter.lua
	enterSource string
	//go:embed beat.lua
	beatSource string
	//go:embed confirm.lua
	confirmSource string
	//go:embed admit.lua
	admitSource string

	enterScript   = link.NewScript(recordSource + enterSource).Alone()
	beatScript    = link.NewScript(recordSource + beatSource).Alone()
	confirmScript = link.NewScript(recordSource + confirmSource).Alone()
	admitScript   = link.NewScript(recordSource + admitSource)
)

// maxRecordKeys is how many keys are tried in search of one that a Cluster node holds.
const maxRecordKeys = 4096

var errNoRecordKey = errors.New("the Cluster node holds too few slots to record whether its data is current")

// recordKey names a node's record. A Cluster node's is the first of these that it holds.
func (t *Tracker) recordKey(index int) string {
	return t.prefix + "corral:{#" + strconv.Itoa(index) + "}:server"
}

// findRecord asks a Cluster node itself, because the client's map of the slots may be behind.
func (t *Tracker) findRecord(conn *link.Conn) (index int, err error) {
	for first, count := 0, 8; first < maxRecordKeys; first, count = first+count, first+count {
		ops := make([]link.Op, count)
		for i := range ops {
			key := t.recordKey(first + i)
			ops[i] = link.Command(key, "pttl", key)
		}
		conn.Run(ops)
		for i := range ops {
			_, migrating := redis.IsAskError(ops[i].Err)
			if !migrating && !heldElsewhere(ops[i].Err) {
				return first + i, ops[i].Err
			}
		}
	}
	return 0, errNoRecordKey
}

// heldElsewhere reports a Cluster node's reply that the key's slot is not its own.
func heldElsewhere(err error) bool {
	_, moved := redis.IsMovedError(err)
	return moved || redis.HasErrorPrefix(err, "CLUSTERDOWN Hash slot not served")
}

// action is what enter.lua does to a record.
type action string

const (
	justRead   action = "read"
	adoptData  action = "adopt"
	tryRecover action = "recover"
	voidData   action = "void"
)

// record is a node's record at one moment. Terms are Unix microseconds, and each is above the last.
type record struct {
	fields map[string]string
	// readAt is a moment before it was read, on the mono clock.
	readAt time.Duration

	term   int64 // zero if there is no record
	from   int64 // the term whose data this one took over; zero if it was adopted
	voided int64 // the last term that began with a void
}

// enter reads the record. Unless the action is justRead, it first replaces the term expected.
func enter(conn *link.Conn, key string, do action, expected, term, voided int64) (record, error) {
	server := ""
	if do != justRead {
		server = conn.ServerID()
	}
	r := record{fields: map[string]string{}, readAt: mono.Now()}
	ops := []link.Op{enterScript.On(key, string(do), expected, server, fmt.Sprint(term, voided))}
	conn.Run(ops)
	for list := ops[0].Strings(); len(list) >= 2; list = list[2:] {
		r.fields[list[0]] = list[1]
	}
	r.term, r.from, r.voided = r.number("term"), r.number("from"), r.number("voided")
	return r, ops[0].Err
}

func (r *record) number(field string) int64 {
	n, _ := strconv.ParseInt(r.fields[field], 10, 64)
	return n
}

// time converts a field from the record's clock to the mono clock. It errs on the early side.
func (r *record) time(field string) time.Duration {
	return r.readAt + time.Duration(r.number(field)-r.number("clock")-1)*time.Millisecond
}

// age returns how long the term had lasted.
func (r *record) age() time.Duration {
	return time.Duration(r.number("clock")-r.number("began")) * time.Millisecond
}

func (r *record) recovering() bool { return r.number("deadline") != 0 }

func (r *record) overdue() bool { return r.recovering() && r.number("deadline") <= r.number("clock") }

func (r *record) beganWithVoid() bool { return r.voided == r.term }
