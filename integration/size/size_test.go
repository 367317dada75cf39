// Package size measures how much a program grows for each further type of value that it caches.
package size

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const program = `package main

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
)

func use[V any](rdb *redis.Client) {
	ctx := context.Background()
	l, _ := corral.New(rdb, "name", func(context.Context, int64) (v V, err error) { return v, nil }, corral.WithLocal(10))
	fmt.Println(l.Get(ctx, 1))
	fmt.Println(l.GetMany(ctx, []int64{1, 2}))
	fmt.Println(l.Invalidate(ctx, 1), l.Close())
}

func main() {
	rdb := redis.NewClient(&redis.Options{})
%s}
`

// build returns the size of a program with that many Loaders, each of a struct of its own.
func build(b *testing.B, types int, linkerFlags string) float64 {
	var uses strings.Builder
	for i := range types {
		fmt.Fprintf(&uses, "\tuse[struct{ ID int64; Name%d string }](rdb)\n", i)
	}
	source, binary := filepath.Join(b.TempDir(), "main.go"), filepath.Join(b.TempDir(), "main")
	if err := os.WriteFile(source, fmt.Appendf(nil, program, uses.String()), 0o600); err != nil {
		b.Fatal(err)
	}
	if output, err := exec.Command("go", "build", "-ldflags", linkerFlags, "-o", binary, source).CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, output)
	}
	info, err := os.Stat(binary)
	if err != nil {
		b.Fatal(err)
	}
	return float64(info.Size())
}

func BenchmarkBinarySize(b *testing.B) {
	const further = 4
	for _, mode := range []struct{ name, linkerFlags string }{{"default", ""}, {"stripped", "-s -w"}} {
		b.Run(mode.name, func(b *testing.B) {
			var one, many float64
			for b.Loop() {
				one, many = build(b, 1, mode.linkerFlags), build(b, 1+further, mode.linkerFlags)
			}
			b.ReportMetric(0, "ns/op") // hides it
			b.ReportMetric(one/1000, "KB/program")
			b.ReportMetric((many-one)/further/1000, "KB/further-type")
		})
	}
}
