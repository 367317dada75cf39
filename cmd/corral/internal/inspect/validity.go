package inspect

import (
	"context"
	"strings"

	"github.com/corral/corral/cmd/corral/internal/show"
	"github.com/corral/corral/internal/depend"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/store"
)

// State says whether a Loader of the record's shape would serve it.
type State string

// The states. The first two are given only if nothing can have invalidated the record.
const (
	Fresh       State = "fresh"
	Stale       State = "stale" // past its TTL, and served
	Expired     State = "expired"
	Invalidated State = "invalidated"
	Unknown     State = "unknown"
)

// objection is a reason not to call a record valid. The zero value is none.
type objection struct {
	state  State
	reason string
}

// checker looks for what invalidates an entry and yet leaves it in Redis.
type checker struct {
	*reader
	space *keyspace.Space // nil if the key does not tell
	tags  []string
	node  string // that holds the entry
}

func (c *checker) checkRecord(ctx context.Context, r *entry.Record) objection {
	if o := c.checkStamp(ctx, r.Generation, r.Stamp); o.state != "" {
		return o
	}
	o := c.checkServer(ctx)
	if names := depend.FleetsIn(r.Payload); names != nil && o.state != Invalidated {
		return objection{Unknown, "it was built from rows of " + show.Text(strings.Join(names, ", "), 300) +
			", and is valid only until one of those is invalidated, which inspect does not check"}
	}
	return o
}

// checkStamp compares a stamp with the generation keys that it was made from.
func (c *checker) checkStamp(ctx context.Context, copyIndex uint8, stamp uint64) objection {
	if c.space == nil {
		return objection{Unknown, "the key does not show where its prefix ends: add --prefix"}
	}
	tags, rightTags := c.tags, store.StampHasTags(stamp, c.tags)
	if !rightTags {
		tags = nil
	}
	keys := []string{c.space.Generation(copyIndex)}
	for _, tag := range tags {
		keys = append(keys, c.space.Tag(copyIndex, tag))
	}
	generations := make([]string, len(keys))
	for i, key := range keys {
		var err error
		generations[i], err = c.get(ctx, key)
		if err != nil {
			return c.unreadable("its generation key", err)
		}
	}
	switch current, complete := store.StampOf(tags, generations); {
	case !complete || rightTags && current != stamp:
		return objection{Invalidated, "a generation key has changed since the load, as by Clear, InvalidateTags or eviction"}
	case rightTags:
		return objection{}
	case c.tags == nil:
		return objection{Unknown, "it has tags, so Clear or InvalidateTags may have invalidated it: to check, give each of its tags with --tag"}
	default:
		return objection{Unknown, "it was stored with other tags than those given with --tag, so it cannot be checked"}
	}
}

func (c *checker) unreadable(what string, err error) objection {
	text, _ := c.to.Explain(err)
	return objection{Unknown, what + " cannot be read: " + text}
}
