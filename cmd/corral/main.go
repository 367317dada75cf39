// Corral diagnoses a Redis cache. It only reads, and works on any Redis, whoever wrote to it.
//
//	corral doctor [ADDRESS] [flags]
//	corral inspect KEY [flags]
//
// Run corral help for the flags.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/redis/go-redis/v9/logging"
)

const usage = `corral diagnoses a Redis cache. It only reads.

Usage:
  corral doctor [ADDRESS]   watch Redis and name the failure under way, with its cure
  corral inspect KEY        explain one key, such as 'corral:user:{}:42'

Flags of both:
  --redis ADDRESS   host:port or redis[s]://[user:password@]host[:port][/db]; for a
                    Cluster, any one node (default $CORRAL_REDIS_URL, or localhost:6379)
  --timeout 2s      how long a server may take to answer
  --cacert FILE     authorities to trust; turns TLS on
  --cert FILE       client certificate, with its key in the same file or in --key FILE
  --json            print JSON

Flags of doctor:
  --mysql ADDRESS   also count identical queries running at once; user:password@host:port
                    or a DSN (default $CORRAL_MYSQL_DSN)
  --for 10s         how long to watch, from 1s to 10m
  --match PATTERN   sample only the keys that match, such as 'user:*'
  --sample 10000    the most keys to sample, up to 1000000
  --quiet           show no progress

Passwords can stay off the command line, in CORRAL_REDIS_PASSWORD and CORRAL_MYSQL_PASSWORD.

Exit status: 0 healthy, or the key exists; 1 a failure found, or no such key; 2 could not check.
`

const (
	exitOK      = 0
	exitFound   = 1
	exitUnknown = 2
)

// console is the command's surroundings.
type console struct {
	stdout, stderr io.Writer
	terminal       bool // stderr is one
	getenv         func(string) string
}

func main() {
	logging.Disable() // go-redis would log the failures that the report explains
	info, err := os.Stderr.Stat()
	c := console{os.Stdout, os.Stderr, err == nil && info.Mode()&os.ModeCharDevice != 0, os.Getenv}
	os.Exit(c.run(context.Background(), os.Args[1:]))
}

func (c console) run(ctx context.Context, args []string) int {
	if len(args) == 0 {
		fmt.Fprint(c.stderr, usage)
		return exitUnknown
	}
	var status int
	var err error
	switch args[0] {
	case "doctor":
		status, err = c.doctor(ctx, args[1:])
	case "inspect":
		status, err = c.inspect(ctx, args[1:])
	case "help", "-h", "-help", "--help":
		err = flag.ErrHelp
	default: // not quoted: it may be an address with a password
		err = errors.New("the first argument must be doctor, inspect or help")
	}
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(c.stdout, usage)
		return exitOK
	case err != nil:
		fmt.Fprintln(c.stderr, "corral:", err)
		return exitUnknown
	default:
		return status
	}
}
