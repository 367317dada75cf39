// Package inspect explains one Redis key. It never shows a value.
package inspect

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/corral/corral/cmd/corral/internal/show"
	"github.com/corral/corral/cmd/corral/internal/target"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/keyspace"
)

// maxDecoded is the largest entry that is fetched. Sending more would stall the server.
const maxDecoded = 32 << 20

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
	Held bool `json:"held"`
	// Revoked says that the holder's result will not be served.
	Revoked     bool   `json:"revoked,omitempty"`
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
	Kind  Kind  `json:"kind"`
	State State `json:"state"`
	// Reason is why the state is Invalidated or Unknown.
	Reason string `json:"reason,omitempty"`
	Shape  string `json:"shape"`
	AgeMS  int64  `json:"age_ms"`
	// LogicalExpiryMS is when the TTL ends, and ServedUntilMS when the record stops being served (nil: never).
	LogicalExpiryMS int64  `json:"logical_expiry_ms"`
	ServedUntilMS   *int64 `json:"served_until_ms,omitempty"`
	PayloadBytes    int    `json:"payload_bytes"`
	Compressed      bool   `json:"compressed"`
}

// Request says what to inspect.
type Request struct {
	Key string
	// Prefix, unless empty, is the Loader's. Without it, it is told from the key.
	Prefix string
	// Tags are all of the key's tags, if the user knows them.
	Tags []string
}

// Key reads a key from the node that holds it. The traces of pasting are dropped unless such a key exists.
func Key(ctx context.Context, to *target.Redis, request Request) (*Report, error) {
	r := newReader(to)
	defer r.close()
	report, err := r.describe(ctx, request)
	// Under an ACL, a key in quotes is refused rather than absent.
	if clean := target.Unpaste(request.Key); clean != request.Key && (err != nil || report.Kind == Absent) {
		request.Key = clean
		report, err = r.describe(ctx, request)
	}
	if err != nil {
		return nil, to.Failure("read from", r.addr, err)
	}
	return report, nil
}

func (r *reader) describe(ctx context.Context, request Request) (*Report, error) {
	key := request.Key
	redisType, err := r.do(ctx, "TYPE", key).Text()
	if err != nil {
		return nil, err
	}
	node := r.addr
	absent := &Report{Key: show.Text(key, 500), Node: show.Text(node, 100), Kind: Absent}
	ttl, err := r.do(ctx, "PTTL", key).Int64()
	if err != nil || redisType == "none" || ttl < -1 {
		return absent, err
	}
	report := &Report{Key: absent.Key, Node: absent.Node, RedisType: show.Text(redisType, 40)}
	if ttl >= 0 {
		report.PhysicalExpiryMS = &ttl
	}
	readings := keyspace.Parse(key)
	var space *keyspace.Space
	report.Kind, space = r.identify(ctx, readings, request.Prefix)
	if redisType != "string" {
		return report, nil
	}
	report.Bytes, err = r.do(ctx, "STRLEN", key).Int64()
	if err != nil || readings == nil || report.Kind == Bookkeeping {
		return report, err
	}
	if report.Bytes > maxDecoded {
		report.Kind = TooLarge
		return report, nil
	}
	text, err := r.get(ctx, key)
	if text == "" && report.Bytes > 0 {
		return absent, err
	}
	var e entry.Entry
	if e.Parse(text) == nil {
		report.Bytes = int64(len(text))
		report.decode(ctx, &e, &checker{r, space, slices.Compact(slices.Sorted(slices.Values(request.Tags))), node})
	}
	return report, err
}

// identify returns what a key is unless it holds an entry, and its fleet if that can be told. A name
// under a prefix could be any application's, so it counts as corral's only with more to go on.
func (r *reader) identify(ctx context.Context, readings []keyspace.Key, prefix string) (Kind, *keyspace.Space) {
	var only *keyspace.Space
	for _, k := range readings {
		if k.Bookkeeping {
			return Bookkeeping, nil
		}
		space, err := keyspace.New(k.Prefix, k.Name)
		if err != nil {
			continue
		}
		if k.Prefix == prefix || r.do(ctx, "TYPE", space.Home("roster")).Val() == "hash" {
			return Damaged, space
		}
		if len(readings) == 1 {
			only = space
		}
	}
	return Foreign, only
}

func (r *Report) decode(ctx context.Context, e *entry.Entry, c *checker) {
	now := time.Now().UnixMilli()
	r.Kind = Marker
	r.Mutex = &Mutex{Held: e.Leased, Waiters: e.Waiters, Failures: int(e.Failures), ReplicaLagMS: max(0, e.ReplicaLagUntil-now)}
	if e.Leased {
		r.Kind, r.Mutex.Token, r.Mutex.LeaseEndsMS = Loading, fmt.Sprintf("%016x", e.Token), e.Until-now
		r.Mutex.Revoked = c.checkStamp(ctx, e.Generation, e.Stamp).state == Invalidated
	} else {
		r.Mutex.NextTryMS = max(0, e.Until-now)
	}
	for _, stored := range e.Records() {
		r.Records = append(r.Records, describeRecord(&stored, now, c.checkRecord(ctx, &stored)))
	}
	if len(r.Records) > 0 {
		r.Kind = r.Records[0].Kind
	}
}

func describeRecord(stored *entry.Record, now int64, o objection) Record {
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
	switch {
	case o.state != Invalidated && record.ServedUntilMS != nil && *record.ServedUntilMS <= 0:
		record.State = Expired
	case o.state != "":
		record.State, record.Reason = o.state, o.reason
	case record.LogicalExpiryMS > 0:
		record.State = Fresh
	default:
		record.State = Stale
	}
	return record
}
