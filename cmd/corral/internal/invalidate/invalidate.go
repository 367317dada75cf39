// Package invalidate runs the library's Invalidate, InvalidateTags or Clear for someone at a terminal,
// who may have mistyped the name or a key.
package invalidate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/cmd/corral/internal/target"
	"github.com/corral/corral/internal/changelog"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/purge"
)

// Kind says what to invalidate.
type Kind string

// The kinds.
const (
	Keys Kind = "keys"
	Tags Kind = "tags"
	All  Kind = "all"
)

// Request is what was typed.
type Request struct {
	Space *keyspace.Space
	Kind  Kind
	Texts []string // the keys or tags
}

// Run invalidates, unless no fleet has the name. An error means that nothing, or only a part, was delivered.
func Run(ctx context.Context, to *target.Redis, request Request) (*Report, error) {
	items, err := request.items()
	if err != nil {
		return nil, err
	}
	rdb, err := to.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer rdb.Close()

	// This comes first, and only reads: an Invalidator writes keys under its name.
	f := fleet{rdb, request.Space}
	report := &Report{Name: f.space.Name, Prefix: f.space.Prefix, Kind: request.Kind}
	report.Known, err = f.exists(ctx)
	if err != nil {
		return nil, fmt.Errorf("nothing was invalidated: %w", to.Failure("read from", to.Addr(), err))
	}
	if !report.Known {
		return report, nil
	}
	found, lookupErr := f.find(ctx, request.Kind, items)

	var texts []string
	for _, it := range items {
		texts = append(texts, it.texts...)
	}
	if err := f.deliver(ctx, to, request.Kind, texts); err != nil {
		cause, _ := to.Explain(causeOf(err))
		return nil, fmt.Errorf("the invalidation was not delivered, or only in part, so run the command again: %s", cause)
	}
	if lookupErr != nil {
		return nil, fmt.Errorf("the invalidation was delivered, but may have matched nothing: %w", to.Failure("read from", to.Addr(), lookupErr))
	}
	for _, it := range items {
		report.Results = append(report.Results, it.result(found))
	}
	return report, nil
}

// causeOf drops what the library says of pending invalidations: they end with this process.
func causeOf(err error) error {
	var wrapper interface{ Unwrap() []error }
	if errors.Is(err, corral.ErrPending) && errors.As(err, &wrapper) {
		wrapped := wrapper.Unwrap()
		return wrapped[len(wrapped)-1]
	}
	return err
}

// fleet is the Loaders of one name, as Redis shows them.
type fleet struct {
	rdb   redis.UniversalClient
	space *keyspace.Space
}

func (f fleet) deliver(ctx context.Context, to *target.Redis, kind Kind, texts []string) error {
	// The text of a string key is the string itself, so it can stand for a key of any type.
	writer, err := corral.NewInvalidator[string](f.rdb, f.space.Name,
		corral.WithPrefix(f.space.Prefix), corral.WithRedisTimeout(to.Timeout()), corral.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	switch kind {
	case Keys:
		err = writer.Invalidate(ctx, texts...)
	case Tags:
		err = writer.InvalidateTags(ctx, texts...)
	case All:
		err = writer.Clear(ctx)
	}
	undelivered := writer.Close() // it retries what is pending
	if errors.Is(err, corral.ErrPending) && undelivered == nil || errors.Is(err, purge.ErrKeyEncoding) {
		return undelivered
	}
	return err
}

// exists reports whether anything can be cached under the name, or built from its rows. A roster that
// lists only writers is no sign of that.
func (f fleet) exists(ctx context.Context) (bool, error) {
	roster, rosterErr := f.rdb.HGetAll(ctx, f.space.Home("roster")).Result()
	for field := range roster {
		if strings.HasPrefix(field, "reader:") || strings.HasPrefix(field, "member:") {
			return true, nil
		}
	}
	found, err := f.present(ctx, append(f.copies(f.space.Generation), changelog.Key(f.space)))
	if len(found) > 0 {
		return true, nil
	}
	if rosterErr != nil {
		return false, rosterErr
	}
	return false, err
}

// find returns those of the items' texts and guesses for which Redis has an entry, or a tag's generation.
func (f fleet) find(ctx context.Context, kind Kind, items []item) (map[string]bool, error) {
	textOf := map[string]string{}
	var keys []string
	for _, it := range items {
		for _, text := range slices.Concat(it.texts, it.guesses) {
			own := []string{f.space.Entries + text}
			if kind == Tags {
				own = f.copies(func(i uint8) string { return f.space.Tag(i, text) })
			}
			for _, key := range own {
				keys, textOf[key] = append(keys, key), text
			}
		}
	}
	present, err := f.present(ctx, keys)
	found := map[string]bool{}
	for _, key := range present {
		found[textOf[key]] = true
	}
	return found, err
}

// copies names the copies of a generation that this Redis may hold.
func (f fleet) copies(name func(copyIndex uint8) string) []string {
	keys := []string{name(0)}
	if _, sharded := f.rdb.(*redis.ClusterClient); sharded {
		for i := uint8(1); i < keyspace.Copies; i++ {
			keys = append(keys, name(i))
		}
	}
	return keys
}

// present returns those of keys that exist. It goes on past a Cluster node that fails.
func (f fleet) present(ctx context.Context, keys []string) (found []string, err error) {
	pipe, replies := f.rdb.Pipeline(), make([]*redis.IntCmd, len(keys))
	for i, key := range keys {
		replies[i] = pipe.Exists(ctx, key)
	}
	_, err = pipe.Exec(ctx)
	for i, reply := range replies {
		if reply.Val() > 0 {
			found = append(found, keys[i])
		}
	}
	return found, err
}
