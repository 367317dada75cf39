// Package corralbinlog follows the binlog of MySQL or MariaDB, and invalidates what each committed
// write has changed. The cache is then right even when nobody calls Invalidate.
//
//	follower, err := corralbinlog.Start(rdb, dsn, "shop",
//		corralbinlog.Keys("users", users, "id"),
//		corralbinlog.Tags("users", teamPages, "team"),
//	)
//	defer follower.Close()
//
// Whenever it cannot tell which keys a change touched, it clears the Loader. It is some milliseconds
// behind the commit, so code that must read its own write still calls Invalidate.
package corralbinlog

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/tasks"
)

const (
	// standbyInterval is how often an instance that does not lead asks for the lease.
	standbyInterval = 250 * time.Millisecond
	// retryInterval is longer, so that a healthy instance gets the lease before one that has just failed.
	retryInterval = 2 * standbyInterval
	startTimeout  = 5 * time.Second
	closeTimeout  = 4 * time.Second
)

// Follower is one instance of a follower. It is safe for concurrent use.
type Follower struct {
	rules  []*Rule
	db     *database
	store  *store
	status *status

	stop    context.CancelFunc
	running tasks.Group
}

// Start checks the rules against the database, and follows its binlog in the background until Close.
//
// dsn is a go-sql-driver DSN of the primary. Every instance of a service may call Start: of those with
// the same name and rules, one leads and the others stand by. Give each database server its own name.
//
// The error for a missing right, a wrong setting or a rule that does not fit its table says how to mend
// it. If Redis or the database is down, Start succeeds, and a fault that is found later is logged to
// slog.Default.
func Start(rdb redis.UniversalClient, dsn, name string, rules ...Rule) (*Follower, error) {
	f, err := newFollower(rdb, dsn, name, rules)
	if err != nil {
		return nil, fmt.Errorf("corralbinlog: Start %q: %w", name, err)
	}
	ctx, stop := context.WithCancel(context.Background())
	f.stop = stop
	f.running.Go(func() { f.run(ctx) })
	return f, nil
}

func newFollower(rdb redis.UniversalClient, dsn, name string, given []Rule) (*Follower, error) {
	switch {
	case isNil(rdb):
		return nil, errors.New("the Redis client is nil")
	case name == "" || strings.ContainsFunc(name, func(r rune) bool { return r == '{' || r == '}' || !unicode.IsPrint(r) }):
		return nil, errors.New("the name is empty, or has a brace or an unprintable character")
	}
	config, err := parseDSN(dsn)
	if err != nil {
		return nil, err
	}
	rules, err := resolveRules(given, config.DBName)
	if err != nil {
		return nil, err
	}
	db, err := openDatabase(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	err = check(ctx, db, rules)
	if err != nil && ctx.Err() == nil && !isOutage(err) {
		db.close()
		return nil, err
	}
	f := &Follower{rules: rules, db: db, store: newStore(rdb, name, rules), status: newStatus(name)}
	f.status.setErr(err)
	return f, nil
}

// Stats returns the follower's counters and state. It makes no call to Redis or the database.
func (f *Follower) Stats() corral.FollowerStats { return f.status.stats() }

// Close stops this instance within a few seconds. If it leads, it stores its position and hands over
// to another. Call it before closing the targets. It may be repeated.
func (f *Follower) Close() error {
	f.stop()
	f.running.Wait(closeTimeout)
	return nil
}

func (f *Follower) run(ctx context.Context) {
	defer f.db.close()
	for {
		err := f.leadOrStandBy(ctx)
		if ctx.Err() != nil {
			return
		}
		f.status.setErr(err)
		pause := standbyInterval
		switch {
		case errors.Is(err, corral.ErrClosed):
			return // it can never deliver again, and must leave the lease to others
		case err != nil:
			pause = retryInterval
		}
		if !tasks.Sleep(ctx, pause, nil) {
			return
		}
	}
}

func (f *Follower) leadOrStandBy(ctx context.Context) error {
	leader, err := f.store.lead(ctx)
	if err != nil {
		return err
	}
	if leader {
		defer f.store.resign(context.WithoutCancel(ctx))
	}
	stored, err := f.store.load(ctx)
	if err != nil {
		return err
	}
	f.status.restore(stored)
	if !leader {
		return nil
	}
	return f.lead(ctx, stored)
}
