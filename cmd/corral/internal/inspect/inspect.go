// Package inspect explains one Redis key. It never shows a value.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cmd/corral/internal/show"
	"github.com/corral/corral/cmd/corral/internal/target"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/keyspace"
)

const (
	// maxDecoded is the largest entry that is fetched. Sending more would stall the server.
	maxDecoded   = 32 << 20
	maxRedirects = 5
)

// Kind says what a key holds.
type Kind string

// The kinds. The last two also serve for records.
const (
	Absent      Kind = "absent"
	Foreign     Kind = "foreign"     // not written by corral
	Bookkeeping Kind = "bookkeeping" // corral's, but not an entry
	Damaged     Kind = "damaged"
	TooLarge    Kind = "too_large"
	Loading     Kind = "loading" // only a mutex
	Marker      Kind = "marker"  // only a note of failed loads or of a recent write
	Value       Kind = "value"
	Null        Kind = "null"
)

// Report describes a key. Times are milliseconds from the moment of inspection, negative if past.
type Report struct {
	Key       string `json:"key"` // safe to print
	Node      string `json:"node"`
	Kind      Kind   `json:"kind"`
	RedisType string `json:"redis_type,omitempty"`
	Bytes     int64  `json:"bytes,omitempty"` // of a string
	// PhysicalExpiryMS is when Redis drops the key, and nil for never.
	PhysicalExpiryMS *int64   `json:"physical_expiry_ms,omitempty"`
	Mutex            *Mutex   `json:"mutex,omitempty"`
	Records          []Record `json:"records,omitempty"` // newest first
}

// Mutex is the state of an entry's lease.
type Mutex struct {
	Held        bool   `json:"held"`
	Token       string `json:"token,omitempty"`
	LeaseEndsMS int64  `json:"lease_ends_ms,omitempty"`
	Waiters     bool   `json:"waiters"`
	Failures    int    `json:"failures"`
	NextTryMS   int64  `json:"next_try_ms,omitempty"`
	// ReplicaLagMS is how long a replica may still lack the last write.
	ReplicaLagMS int64 `json:"replica_lag_ms,omitempty"`
}

// Record is the outcome of one load.
type Record struct {
	Kind  Kind   `json:"kind"`
	Shape string `json:"shape"`
	AgeMS int64  `json:"age_ms"`
	// LogicalExpiryMS is when the TTL ends, and ServedUntilMS when the record stops being served (nil: never).
	LogicalExpiryMS int64  `json:"logical_expiry_ms"`
	ServedUntilMS   *int64 `json:"served_until_ms,omitempty"`
	PayloadBytes    int    `json:"payload_bytes"`
	Compressed      bool   `json:"compressed"`
}

// Key reads a key from the node that holds it. Space around the key is dropped unless such a key exists.
func Key(ctx context.Context, to *target.Redis, key string) (*Report, error) {
	r := &reader{to: to, client: to.Client(to.Addr())}
	defer func() { r.client.Close() }()
	report, err := r.describe(ctx, key)
	if trimmed := strings.TrimSpace(key); err == nil && report.Kind == Absent && trimmed != key {
		report, err = r.describe(ctx, trimmed)
	}
	node := show.Text(r.client.Options().Addr, 100)
	if err != nil {
		text, _ := to.Explain(err)
		return nil, errors.New(strings.TrimSpace(fmt.Sprintf("cannot read from Redis at %s: %s\n%s", node, text, to.TLSHint(err))))
	}
	report.Node = node
	return report, nil
}

// reader follows a Cluster's redirections, which spares it from knowing whether there is a Cluster.
type reader struct {
	to     *target.Redis
	client *redis.Client
	asking bool
}

func (r *reader) do(ctx context.Context, args ...any) (reply *redis.Cmd) {
	for range maxRedirects {
		reply = r.send(ctx, args)
		if addr, moved := redis.IsMovedError(reply.Err()); moved {
			r.follow(addr, false)
		} else if addr, moving := redis.IsAskError(reply.Err()); moving {
			r.follow(addr, true)
		} else {
			break
		}
	}
	return reply
}

func (r *reader) send(ctx context.Context, args []any) *redis.Cmd {
	if !r.asking {
		return r.client.Do(ctx, args...)
	}
	pipe := r.client.Pipeline()
	pipe.Do(ctx, "ASKING")
	reply := pipe.Do(ctx, args...)
	_, _ = pipe.Exec(ctx) // the reply has the error
	return reply
}

func (r *reader) follow(addr string, asking bool) {
	r.client.Close()
	r.client, r.asking = r.to.Client(addr), asking
}

func (r *reader) describe(ctx context.Context, key string) (*Report, error) {
	report := &Report{Key: show.Text(key, 500), Kind: Absent}
	redisType, err := r.do(ctx, "TYPE", key).Text()
	if err != nil {
		return nil, err
	}
	ttl, err := r.do(ctx, "PTTL", key).Int64()
	if err != nil || redisType == "none" || ttl < -1 {
		return report, err
	}
	report.Kind, report.RedisType = Foreign, show.Text(redisType, 40)
	if ttl >= 0 {
		report.PhysicalExpiryMS = &ttl
	}
	switch {
	case keyspace.IsBookkeeping(key):
		report.Kind = Bookkeeping
	case keyspace.IsEntry(key):
		report.Kind = Damaged // until it parses
	}
	if redisType != "string" {
		return report, nil
	}
	report.Bytes, err = r.do(ctx, "STRLEN", key).Int64()
	if err != nil || report.Kind != Damaged {
		return report, err
	}
	if report.Bytes > maxDecoded {
		report.Kind = TooLarge
		return report, nil
	}
	text, err := r.do(ctx, "GET", key).Text()
	if errors.Is(err, redis.Nil) {
		return &Report{Key: report.Key, Kind: Absent}, nil
	}
	var e entry.Entry
	if err == nil && e.Parse(text) == nil {
		report.Bytes = int64(len(text))
		report.decode(&e, time.Now().UnixMilli())
	}
	return report, err
}

func (r *Report) decode(e *entry.Entry, now int64) {
	r.Kind = Marker
	r.Mutex = &Mutex{Held: e.Leased, Waiters: e.Waiters, Failures: int(e.Failures), ReplicaLagMS: max(0, e.ReplicaLagUntil-now)}
	if e.Leased {
		r.Kind, r.Mutex.Token, r.Mutex.LeaseEndsMS = Loading, fmt.Sprintf("%016x", e.Token), e.Until-now
	} else {
		r.Mutex.NextTryMS = max(0, e.Until-now)
	}
	for _, stored := range e.Records() {
		record := Record{
			Kind: Value, Shape: fmt.Sprintf("%016x", stored.Shape), AgeMS: now - stored.LoadedAt,
			LogicalExpiryMS: stored.Expires() - now, PayloadBytes: len(stored.Payload), Compressed: stored.Compressed,
		}
		if stored.Null {
			record.Kind = Null
		}
		if stored.Stale < entry.Forever {
			record.ServedUntilMS = new(record.LogicalExpiryMS + stored.Stale)
		}
		r.Records = append(r.Records, record)
	}
	if len(r.Records) > 0 {
		r.Kind = r.Records[0].Kind
	}
}
