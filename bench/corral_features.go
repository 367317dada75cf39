package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

// features are the parts of corral that no peer has.
type features struct {
	dependencies int  // rows of another Loader that each value is built from
	nestedReads  bool // the load reads those rows, in place of calling DependsOn
	peek         bool // timed reads use Peek
	audit        float64
	loaders      int // zero for one
	deletes      deleteStyle
}

// deleteStyle is how several rows are invalidated.
type deleteStyle int

const (
	perKey deleteStyle = iota
	perLoader
	inTransaction // a call for each key, all in one Transaction
)

func (f features) describe() (setup string) {
	if f.loaders > 1 {
		setup += fmt.Sprintf("; the rows are spread over %d Loaders", f.loaders)
	}
	if f.nestedReads {
		setup += "; the nested reads are Redis hits"
	}
	if f.dependencies > 0 {
		setup += "; an unrelated row is invalidated before each turn of hits"
	}
	return setup
}

// auditLoads returns how many loads the audit may make in that time: 10 a second, and a burst.
func (f features) auditLoads(d time.Duration) int64 {
	if f.audit == 0 {
		return 0
	}
	return int64(10 * (d.Seconds() + 2))
}

func (t table[K, V]) useFeatures(in *instance, c *corralSet[K, V], f features) {
	in.removeRange = func(ctx context.Context, from, to int) error { return c.removeRange(ctx, f.deletes, from, to) }
	if f.peek {
		in.read = func(ctx context.Context, i int) (stamp, error) {
			v, _, err := c.loaders[0].Peek(ctx, c.keys[i]) // a miss gives the zero value, which fails the check
			return t.inspect(v), err
		}
	}
	if c.parts != nil {
		// Until something has been invalidated, a hit need not look at its dependencies.
		in.beforeHits = func(ctx context.Context) error { return c.parts.loader.Invalidate(ctx, -1) }
	}
}

func (c *corralSet[K, V]) removeRange(ctx context.Context, style deleteStyle, from, to int) error {
	switch style {
	case inTransaction:
		return corral.Transaction(ctx, func(ctx context.Context) error { return c.removeRange(ctx, perKey, from, to) })
	case perLoader:
		for first := from; first < min(from+len(c.loaders), to); first++ {
			var keys []K
			for i := first; i < to; i += len(c.loaders) {
				keys = append(keys, c.keys[i])
			}
			if err := c.loaderOf(first).Invalidate(ctx, keys...); err != nil {
				return err
			}
		}
	case perKey:
		for i := from; i < to; i++ {
			if err := c.loaderOf(i).Invalidate(ctx, c.keys[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// partOffsets is how many different sets of dependencies there are.
const partOffsets = 100

// parts are the rows that values depend on.
type parts struct {
	features
	loader *corral.Loader[int, tiny]
	ids    []int
}

func openParts(client redis.UniversalClient, s site) (*parts, error) {
	timeout := corral.Settings()
	if s.redisTimeout != 0 {
		timeout = corral.WithRedisTimeout(s.redisTimeout)
	}
	loader, err := corral.New(client, s.fleet+"-parts", func(_ context.Context, id int) (tiny, error) {
		return tinyRows.build(stamp{id: int64(id)}), nil
	}, timeout)
	if err != nil {
		return nil, err
	}
	p := &parts{s.features, loader, span(0, s.dependencies+partOffsets)}
	if s.nestedReads {
		err = loader.Warm(context.Background(), corral.KeysOf(p.ids...))
	}
	return p, err
}

// use makes row i, which is being loaded, depend on its parts.
func (p *parts) use(ctx context.Context, i int) error {
	from := i % partOffsets
	to := from + p.dependencies
	switch {
	case !p.nestedReads:
		corral.DependsOn(ctx, p.loader, p.ids[from:to]...)
		return nil
	case p.dependencies == 1:
		part, err := p.loader.Get(ctx, from)
		if err == nil && tinyRows.inspect(part).id != int64(from) {
			err = wrongAnswer(i)
		}
		return err
	}
	values, err := p.loader.GetMany(ctx, p.ids[from:to])
	if err != nil {
		return err
	}
	return checkRange(values, p.ids, from, to, tinyRows.inspect)
}
