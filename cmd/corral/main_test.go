package main

import (
	"encoding/json"
	"flag"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/corral/corral/internal/testenv"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// These tests mostly wait for a watch to end.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// call is one run of the command. It must name a server of the test's own.
type call struct {
	args []string
	env  map[string]string
	// onProgress is called with each line of progress, and holds the watch up meanwhile.
	onProgress func(line string)
}

type outcome struct {
	t              *testing.T
	status         int
	stdout, stderr string
}

type writerFunc func(string)

func (f writerFunc) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func (c call) run(t *testing.T) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	status := console{
		stdout: &stdout,
		stderr: writerFunc(func(line string) {
			stderr.WriteString(line)
			if c.onProgress != nil {
				c.onProgress(line)
			}
		}),
		getenv: func(name string) string { return c.env[name] },
	}.run(t.Context(), c.args)
	t.Logf("exit %d\n%s%s", status, &stderr, &stdout)
	return outcome{t, status, stdout.String(), stderr.String()}
}

func corral(t *testing.T, args ...string) outcome {
	t.Helper()
	return call{args: args}.run(t)
}

// text is all the output, with its wrapping and alignment undone.
func (o outcome) text() string { return strings.Join(strings.Fields(o.stdout+o.stderr), " ") }

func (o outcome) want(status int, texts ...string) outcome {
	o.t.Helper()
	if o.status != status {
		o.t.Errorf("exit status %d, want %d", o.status, status)
	}
	for _, text := range texts {
		if !strings.Contains(o.text(), text) {
			o.t.Errorf("the output lacks %q", text)
		}
	}
	return o
}

func (o outcome) lacks(texts ...string) outcome {
	o.t.Helper()
	for _, text := range texts {
		if strings.Contains(o.text(), text) {
			o.t.Errorf("the output has %q", text)
		}
	}
	return o
}

func decode[T any](o outcome) (report T) {
	o.t.Helper()
	must(o.t, json.Unmarshal([]byte(o.stdout), &report))
	return report
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// background starts copies of f, and makes the test wait for them at its end.
func background(t *testing.T, copies int, f func()) {
	var group sync.WaitGroup
	for range copies {
		group.Go(f)
	}
	t.Cleanup(group.Wait)
}

func TestBadArguments(t *testing.T) {
	t.Parallel()
	// Should a check let a call through, it ends at a port of ours.
	env := map[string]string{"CORRAL_REDIS_URL": "127.0.0.1:" + testenv.FreePort(t)}
	for want, args := range map[string][]string{
		"Usage:":                              {},
		"doctor, inspect, invalidate or help": {"redis://:hunter2@localhost"},
		"not defined: -nope":                  {"doctor", "--nope"},
		"from 1 s to 10 min":                  {"doctor", "--for", "2h"},
		"for flag -timeout":                   {"doctor", "--timeout", "redis://:hunter2@localhost"},
		"--sample must be":                    {"doctor", "--sample", "0"},
		"one Redis address":                   {"doctor", "localhost", "root:hunter2@localhost"},
		"Redis address is not valid":          {"doctor", "redis://:hunter2"},
		"just one node":                       {"doctor", "redis://:hunter2@localhost:1,localhost:2"},
		"MySQL address is not valid":          {"doctor", "--mysql", "root:hunter2"},
		"inspect takes one key":               {"inspect"},
		"address goes after --redis":          {"inspect", "redis://:hunter2@localhost"},
		"takes a Loader's name":               {"invalidate", "user", "redis://:hunter2@localhost"},
		"either keys":                         {"invalidate", "user"},
		"--tag before each tag":               {"invalidate", "user", "--tag", "a", "b"},
		"or --all":                            {"invalidate", "user", "1", "--all"},
		"corral invalidate 'user' '42'":       {"invalidate", "corral:user:{}:42"},
		"a cache key needs no flag":           {"invalidate", "user", "--key", "42"},
		"has a brace":                         {"invalidate", "user", "--all", "--prefix", "{shop}"},
		"does not start with --prefix":        {"inspect", "corral:user:{}:42", "--prefix", "shop:"},
		"holds no PEM certificate":            {"inspect", "k", "--cacert", "main.go"},
		"--cert and --key: open nope":         {"inspect", "k", "--cert", "nope"},
	} {
		call{args: args, env: env}.run(t).want(exitUnknown, want).lacks("hunter2")
	}
	corral(t, "inspect", "--help").want(exitOK, "Usage:")
}
