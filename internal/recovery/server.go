package recovery

import (
	"strconv"
	"time"

	"github.com/corral/corral/internal/link"
)

// What INFO says of where a server's data came from. Without INFO it is unknown, and these report false or zero.

// promoted reports a server that was a replica. From Redis 7 a primary that starts from a snapshot
// also has a second offset, but it has never received a replication stream.
func promoted(conn *link.Conn) bool {
	return infoNumber(conn, "second_repl_offset") > 0 && conn.Info("total_net_repl_input_bytes") != "0"
}

// startedEmpty reports a server that got all its data from clients.
func startedEmpty(conn *link.Conn) bool {
	return conn.Info("rdb_last_load_keys_loaded") == "0" && conn.Info("aof_enabled") == "0" && !promoted(conn)
}

// loadedLately reports a server that started from a snapshot within the last hour.
func loadedLately(conn *link.Conn) bool {
	return infoNumber(conn, "rdb_last_load_keys_loaded") > 0 && leastUptime(conn) < time.Hour
}

// leastUptime allows for INFO, which counts the changes of a clock's seconds.
func leastUptime(conn *link.Conn) time.Duration {
	return time.Duration(max(0, infoNumber(conn, "uptime_in_seconds")-1)) * time.Second
}

func infoNumber(conn *link.Conn, field string) int64 {
	n, _ := strconv.ParseInt(conn.Info(field), 10, 64)
	return n
}
