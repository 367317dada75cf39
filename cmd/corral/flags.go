package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/cmd/corral/internal/show"
	"github.com/corral/corral/cmd/corral/internal/target"
)

// flags holds what all commands take.
type flags struct {
	*flag.FlagSet
	address, prefix, cacert, cert, key string
	timeout                            time.Duration
	json                               bool
}

func newFlags() *flags {
	f := &flags{FlagSet: flag.NewFlagSet("corral", flag.ContinueOnError), timeout: 2 * time.Second}
	f.SetOutput(io.Discard)
	f.StringVar(&f.address, "redis", "", "")
	f.StringVar(&f.prefix, "prefix", "", "")
	f.StringVar(&f.cacert, "cacert", "", "")
	f.StringVar(&f.cert, "cert", "", "")
	f.StringVar(&f.key, "key", "", "")
	f.BoolVar(&f.json, "json", false, "")
	f.span(&f.timeout, "timeout", time.Millisecond, time.Minute)
	return f
}

// span defines a flag that takes a duration, or a number of seconds.
func (f *flags) span(value *time.Duration, name string, least, most time.Duration) {
	f.Func(name, "", func(text string) (err error) {
		text = strings.ReplaceAll(text, " ", "")
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			text += "s"
		}
		*value, err = time.ParseDuration(text)
		if err != nil || *value < least || *value > most {
			return fmt.Errorf("want a time from %s to %s, written like 5s", show.Duration(least), show.Duration(most))
		}
		return nil
	})
}

// list defines a flag that may be repeated.
func (f *flags) list(values *[]string, name string) {
	f.Func(name, "", func(text string) error {
		*values = append(*values, text)
		return nil
	})
}

// credentials matches what may be a login in an argument that an error quotes.
var credentials = regexp.MustCompile(`[^\s"]*:[^\s].*@`)

// parse returns the arguments that are not flags, wherever they stand. After "--" none is a flag.
func (f *flags) parse(args []string) (operands []string, err error) {
	var literal []string
	if i := slices.Index(args, "--"); i >= 0 {
		args, literal = args[:i], args[i+1:]
	}
	for {
		if err := f.Parse(args); errors.Is(err, flag.ErrHelp) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("%s (see corral help; put -- before a key that starts with a dash)", show.Text(credentials.ReplaceAllString(err.Error(), "***@"), 200))
		}
		if f.NArg() == 0 {
			return append(operands, literal...), nil
		}
		operands, args = append(operands, f.Arg(0)), f.Args()[1:]
	}
}

// hasAddress finds an address in the place of a name or key. Those are printed, and it may hold a password.
func hasAddress(operands []string) bool {
	return slices.ContainsFunc(operands, func(text string) bool {
		return strings.HasPrefix(text, "redis://") || strings.HasPrefix(text, "rediss://")
	})
}

func (f *flags) redis(getenv func(string) string) (*target.Redis, error) {
	if f.key != "" && f.cert == "" {
		return nil, errors.New("--key is the TLS key that goes with --cert; a cache key needs no flag")
	}
	to, err := target.ParseRedis(cmp.Or(f.address, getenv("CORRAL_REDIS_URL")), getenv("CORRAL_REDIS_PASSWORD"), f.timeout)
	if err != nil {
		return nil, err
	}
	return to, to.UseTLSFiles(f.cacert, f.cert, f.key)
}
