// Incident replays a cache avalanche, first with naive cache-aside and then with corral.
//
// A tax service on 8 instances caches 300 regional policies, all written in the same second with one
// TTL. They expire together at peak, and later someone floods it with ids that do not exist. A write
// that skips Invalidate is found by the audit, and on MySQL the binlog follower makes up for another.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	instances   = 8
	regions     = 300
	connections = 5 // to the database, for each instance
	queryTime   = 20 * time.Millisecond
	million     = 1_000_000
	maxRate     = 100_000
)

// plan says where the incident is replayed, and at what size.
type plan struct {
	redisURL, mysqlDSN string
	guide              bool

	rate       int           // reads a second
	ttl        time.Duration // stands for the hour
	seconds    int           // of each replay
	flood      int           // ids sent to each cache that has no Bloom filter
	bloomFlood int
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	signal.Ignore(syscall.SIGPIPE) // under "| head", go on and clean up

	p, err := parseFlags()
	if err == nil {
		err = run(ctx, p, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "incident:", err)
		os.Exit(1)
	}
}

func parseFlags() (plan, error) {
	p := plan{ttl: 6 * time.Second, seconds: 8, flood: 5_000, bloomFlood: million}
	flag.StringVar(&p.redisURL, "redis", "",
		"`URL` of a single Redis, as redis://host:6379; the password may be in CORRAL_REDIS_PASSWORD (default: embedded)")
	flag.StringVar(&p.mysqlDSN, "mysql", "",
		"`DSN` of a MySQL database, as user@tcp(host:3306)/db; the password may be in CORRAL_MYSQL_PASSWORD (default: a stand-in)")
	flag.IntVar(&p.rate, "rate", 12_000, "reads a second, over all instances")
	full := flag.Bool("full", false, "flood every cache with a million ids, which takes minutes")
	flag.BoolVar(&p.guide, "guide", false, "add one guard at a time, for the tables in docs/guide.md")
	flag.Parse()

	if *full {
		p.flood = million
	}
	switch {
	case flag.NArg() > 0:
		return p, errors.New("only flags are accepted; -h lists them")
	case p.rate < 1 || p.rate > maxRate:
		return p, fmt.Errorf("-rate: %d is not from 1 to %d", p.rate, maxRate)
	}
	return p, nil
}

func run(ctx context.Context, p plan, out io.Writer) (err error) {
	s, err := openStage(ctx, p)
	if err != nil {
		return err
	}
	defer func() {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		err = errors.Join(err, s.close())
	}()

	printStage(out, s)
	if p.guide {
		return s.guide(ctx, out)
	}
	_, err = s.incident(ctx, out)
	return err
}
