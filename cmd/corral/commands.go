package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/corral/corral/cmd/corral/internal/doctor"
	"github.com/corral/corral/cmd/corral/internal/inspect"
	"github.com/corral/corral/cmd/corral/internal/invalidate"
	"github.com/corral/corral/cmd/corral/internal/target"
	"github.com/corral/corral/internal/keyspace"
)

const maxSample = 1_000_000

// globEscaper makes text match only itself in a SCAN pattern.
var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

func (c console) doctor(ctx context.Context, args []string) (int, error) {
	f, config := newFlags(), doctor.Config{Watch: 10 * time.Second}
	f.span(&config.Watch, "for", time.Second, 10*time.Minute)
	f.StringVar(&config.Match, "match", "*", "")
	f.IntVar(&config.SampleSize, "sample", 10_000, "")
	dsn := f.String("mysql", c.getenv("CORRAL_MYSQL_DSN"), "")
	quiet := f.Bool("quiet", false, "")
	operands, err := f.parse(args)
	switch {
	case err != nil:
		return 0, err
	case len(operands) > 1 || len(operands) == 1 && f.address != "":
		return 0, errors.New("doctor takes one Redis address; a database goes after --mysql")
	case config.SampleSize < 1 || config.SampleSize > maxSample:
		return 0, fmt.Errorf("--sample must be from 1 to %d", maxSample)
	case len(operands) == 1:
		f.address = operands[0]
	}
	config.Match = globEscaper.Replace(f.prefix) + cmp.Or(strings.TrimPrefix(config.Match, f.prefix), "*")
	config.Redis, err = f.redis(c.getenv)
	if err != nil {
		return 0, err
	}
	if strings.TrimSpace(*dsn) != "" {
		config.MySQL, err = target.ParseMySQL(*dsn, c.getenv("CORRAL_MYSQL_PASSWORD"), f.timeout)
		if err != nil {
			return 0, err
		}
	}

	config.Progress = c.progress(*quiet)
	report, err := doctor.Examine(ctx, config)
	config.Progress("")
	if err != nil {
		return 0, err
	}
	status := exitFound
	switch report.Verdict {
	case doctor.Healthy:
		status = exitOK
	case doctor.Inconclusive:
		status = exitUnknown
	}
	return status, c.print(report, f.json)
}

func (c console) inspect(ctx context.Context, args []string) (int, error) {
	f, request := newFlags(), inspect.Request{}
	f.list(&request.Tags, "tag")
	operands, err := f.parse(args)
	if err != nil {
		return 0, err
	}
	if len(operands) < 1 || len(operands) > 2 || hasAddress(operands) {
		return 0, errors.New("inspect takes one key: a Redis key, or a name and a key text; the server's address goes after --redis")
	}
	request.Key, request.Prefix = operands[0], f.prefix
	if len(operands) == 2 {
		space, err := keyspace.New(f.prefix, operands[0])
		if err != nil {
			return 0, err
		}
		request.Key = space.Entries + strings.TrimPrefix(operands[1], space.Entries)
	}
	if !strings.HasPrefix(target.Unpaste(request.Key), f.prefix) {
		return 0, errors.New("the key does not start with --prefix: give the whole Redis key, or a name and a key text")
	}
	to, err := f.redis(c.getenv)
	if err != nil {
		return 0, err
	}
	report, err := inspect.Key(ctx, to, request)
	if err != nil {
		return 0, err
	}
	status := exitOK
	if report.Kind == inspect.Absent {
		status = exitFound
	}
	return status, c.print(report, f.json)
}

func (c console) invalidate(ctx context.Context, args []string) (int, error) {
	f := newFlags()
	var tags []string
	f.list(&tags, "tag")
	all := f.Bool("all", false, "")
	operands, err := f.parse(args)
	if err != nil {
		return 0, err
	}
	to, err := f.redis(c.getenv)
	if err != nil {
		return 0, err
	}
	request, err := invalidation(f.prefix, operands, tags, *all)
	if err != nil {
		return 0, err
	}
	report, err := invalidate.Run(ctx, to, request)
	if err != nil {
		return 0, err
	}
	status := exitOK
	if !report.OK() {
		status = exitFound
	}
	return status, c.print(report, f.json)
}

// invalidation makes a request of a name, and of keys, tags or all.
func invalidation(prefix string, operands, tags []string, all bool) (request invalidate.Request, err error) {
	if len(operands) == 0 || hasAddress(operands) {
		return request, errors.New("invalidate takes a Loader's name, and then keys, --tag or --all; the server's address goes after --redis")
	}
	name, keys := operands[0], operands[1:]
	request.Space, err = keyspace.New(prefix, name)
	switch {
	case len(keys) > 0 && tags == nil && !all:
		request.Kind, request.Texts = invalidate.Keys, keys
	case len(keys) == 0 && tags != nil && !all:
		request.Kind, request.Texts = invalidate.Tags, tags
	case len(keys) == 0 && tags == nil && all:
		request.Kind = invalidate.All
	default:
		err = errors.New("after the name, give either keys, or --tag before each tag, or --all")
	}
	if readings := keyspace.Parse(target.Unpaste(name)); err != nil && readings != nil && !readings[0].Bookkeeping {
		err = errors.New("the Loader's name comes first, not a Redis key; run: " + invalidate.CommandFor(readings[0]))
	}
	return request, err
}

// progress returns a function that shows a status on stderr: in place on a terminal, where "" erases
// it, and otherwise a line each time.
func (c console) progress(quiet bool) func(string) {
	return func(status string) {
		switch {
		case quiet:
		case c.terminal:
			fmt.Fprint(c.stderr, "\r\x1b[K", status)
		case status != "":
			fmt.Fprintln(c.stderr, status)
		}
	}
}

func (c console) print(report interface{ Print(io.Writer) }, asJSON bool) error {
	if !asJSON {
		report.Print(c.stdout)
		return nil
	}
	encoder := json.NewEncoder(c.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}
