package link

import (
	"crypto/rand"
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

//go:embed marker.lua
var markerSource string

// markerPrefix starts a server id that is not a run id. The marker's digest and its reply follow.
const markerPrefix = "script:"

// identity is what a connection knows of the server process at its other end.
type identity struct {
	status
	serverID  string
	changed   bool
	encrypted bool
}

// status is the fields of INFO and of HELLO, as far as the server gives them.
type status map[string]string

// statusOf reads the replies to those commands. Ask HELLO first: INFO is the more exact on roles.
func statusOf(ops []Op) status {
	s := status{}
	for i := range ops {
		s.add(&ops[i])
	}
	return s
}

func (s status) add(op *Op) {
	switch reply := op.Reply.(type) {
	case string:
		for line := range strings.Lines(reply) {
			if field, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
				s[field] = value
			}
		}
	case map[any]any:
		for field, value := range reply {
			s[fmt.Sprint(field)] = fmt.Sprint(value)
		}
	case []any:
		for i := 0; i+1 < len(reply); i += 2 {
			s[fmt.Sprint(reply[i])] = fmt.Sprint(reply[i+1])
		}
	}
}

func (s status) replica() bool { return s["role"] == "slave" || s["role"] == "replica" }

// Promotion changes whenever the server is made a primary after it was a replica. It is "" before that,
// and again once Redis has dropped its replication backlog, an hour after its last replica left.
func (s status) Promotion() string { return strings.Trim(s["master_replid2"], "0") }

// PromotedSince reports whether the server has been promoted again since it showed that Promotion.
func (s status) PromotedSince(known string) bool {
	return s.Promotion() != "" && s.Promotion() != known
}

// departures returns a number that grows whenever a replica leaves the server, even one that came after
// the last status. It is known if the server tells of its replicas at all.
func (s status) departures() (count int, known bool) {
	present, err := strconv.Atoi(s["connected_slaves"])
	full, _ := strconv.Atoi(s["sync_full"])
	partial, _ := strconv.Atoi(s["sync_partial_ok"])
	return full + partial - present, err == nil
}

// connections returns how many the server has accepted before this one, or zero.
func (s status) connections() int {
	id, _ := strconv.Atoi(s["id"])
	return id
}

// logIn dials, logs in, and asks the server who it is. key is one that the node holds, or "".
func (c *Conn) logIn(key string) error {
	defer c.limitSetup().Stop()
	if err := c.dial(); err != nil {
		return err
	}
	ops := []Op{Command("", "hello", c.node.endpoint.protocol()), Command("", "info")}
	if key != "" {
		ops = append(ops, Command(key, "pttl", key)) // a proxy may answer the others without its Redis
	}
	c.Run(ops)
	// go-redis gives every command the refusal of a login, and closes the connection.
	if err := ops[0].Err; err != nil && (!Refused(err) || c.ctx.Err() != nil) {
		return err
	}
	c.status = statusOf(ops[:2])
	if c.replica() {
		return errReplica
	}
	c.serverID = c.status["run_id"]
	return nil
}

// Info returns a field of INFO as it was at the login, or "".
func (c *Conn) Info(field string) string { return c.status[field] }

// Changed reports whether the server may be another than the last that passed the check, or has
// been a replica since. If so, no older connection of the node is open.
func (c *Conn) Changed() bool { return c.changed }

// Reaches reports whether the server is the process that id, a ServerID of any instance, names.
// Without the right to INFO a process can have several ids.
func (c *Conn) Reaches(id string) bool {
	if id == c.serverID {
		return id != ""
	}
	marker, isMarker := strings.CutPrefix(id, markerPrefix)
	if !isMarker {
		return false
	}
	digest, reply, _ := strings.Cut(marker, ":")
	if op := c.runMarker("evalsha", digest); op.Err != nil || op.Text != reply {
		return false
	}
	if c.serverID == "" {
		c.serverID = id
	}
	return true
}

// ServerID names the server process: by its run id, or else by a marker in its script cache, which
// is left there now unless Reaches has found one. It is "" if that fails.
func (c *Conn) ServerID() string {
	_ = c.identify()
	return c.serverID
}

func (c *Conn) identify() error {
	if c.serverID != "" {
		return nil
	}
	source := markerSource + "-- " + rand.Text()
	op := c.runMarker("eval", source)
	if op.Err != nil {
		return op.Err
	}
	digest := sha1.Sum([]byte(source))
	c.serverID = markerPrefix + hex.EncodeToString(digest[:]) + ":" + op.Text
	return nil
}

func (c *Conn) runMarker(command, script string) *Op {
	if c.Info("mode") != "cluster" {
		// A sharding proxy needs a key to send every instance to the same shard. The script does not touch it.
		ops := []Op{Command("", command, script, 1, "corral:server")}
		c.Run(ops)
		if !Refused(ops[0].Err) {
			return &ops[0]
		}
	}
	ops := []Op{Command("", command, script, 0)}
	c.Run(ops)
	return &ops[0]
}
