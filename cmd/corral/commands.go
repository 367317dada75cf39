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
	"github.com/corral/corral/cmd/corral/internal/target"
)

const maxSample = 1_000_000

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
	config.Match = cmp.Or(config.Match, "*")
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
	f := newFlags()
	operands, err := f.parse(args)
	if err != nil {
		return 0, err
	}
	// The key is printed, so an address in its place would show its password.
	if len(operands) != 1 || strings.HasPrefix(operands[0], "redis://") || strings.HasPrefix(operands[0], "rediss://") {
		return 0, errors.New("inspect takes one key; the server's address goes after --redis")
	}
	to, err := f.redis(c.getenv)
	if err != nil {
		return 0, err
	}
	report, err := inspect.Key(ctx, to, operands[0])
	if err != nil {
		return 0, err
	}
	status := exitOK
	if report.Kind == inspect.Absent {
		status = exitFound
	}
	return status, c.print(report, f.json)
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
