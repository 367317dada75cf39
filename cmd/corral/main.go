// Corral diagnoses a Redis cache, whoever wrote to it, and invalidates what corral's Loaders have cached.
//
//	corral doctor [ADDRESS] [flags]
//	corral inspect KEY [flags]
//	corral invalidate NAME (KEY... | --tag TAG | --all) [flags]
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

const usage = `corral diagnoses a Redis cache, and invalidates its entries. Only invalidate writes.

Usage:
  corral doctor [ADDRESS]           watch Redis and name the failure under way, with its cure
  corral inspect KEY                explain one Redis key, such as 'corral:user:{}:42'
  corral inspect NAME KEY           the same, by a Loader's name and a key text: user 42
  corral invalidate NAME KEY...     Invalidate, on all instances; by key texts or Redis keys
  corral invalidate NAME --tag TAG  InvalidateTags; repeat --tag for several
  corral invalidate NAME --all      Clear

Flags of all:
  --redis ADDRESS   host:port or redis[s]://[user:password@]host[:port][/db]; for a
                    Cluster, any one node (default $CORRAL_REDIS_URL, or localhost:6379)
  --prefix PREFIX   the Loader's WithPrefix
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

Flags of inspect:
  --tag TAG         one of the key's tags; an entry with tags can be checked only with all of them

Passwords can stay off the command line, in CORRAL_REDIS_PASSWORD and CORRAL_MYSQL_PASSWORD.

Exit status:
  0  healthy; the key exists; invalidated
  1  a failure found; no such key; no Loader has the name, or a key looks mistyped
  2  bad arguments; could not check; the invalidation was not delivered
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
	case "invalidate":
		status, err = c.invalidate(ctx, args[1:])
	case "help", "-h", "-help", "--help":
		err = flag.ErrHelp
	default: // not quoted: it may be an address with a password
		err = errors.New("the first argument must be doctor, inspect, invalidate or help")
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
