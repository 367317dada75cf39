// Command node serves one Loader on its standard input and output, until the input ends.
//
//	node REDIS DATABASE [OPTION[=VALUE]]...
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net/rpc"
	"os"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral"
	"github.com/corral/corral/integration/rolling"
)

var (
	ctx      = context.Background()
	database *rpc.Client
)

func main() {
	var err error
	database, err = rpc.Dial("tcp", os.Args[2])
	check(err)
	rdb, args := redis.NewClient(&redis.Options{Addr: os.Args[1]}), os.Args[3:]
	loader, err := corral.New(rdb, "row", load, parseOptions(args)...)
	check(err)
	if slices.Contains(args, "pages") {
		rows := loader
		defer func() { check(rows.Close()) }()
		loader, err = corral.New(rdb, "page", rows.Get, parseOptions(args)...)
		check(err)
	}
	check(rpc.RegisterName("Loader", service{loader}))
	rpc.ServeConn(struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout})
	check(loader.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func load(_ context.Context, id int) (row rolling.Row, err error) {
	err = database.Call("Table.Load", id, &row)
	if err == nil && row.Version == 0 {
		err = corral.ErrNotFound
	}
	return row, err
}

// service has the Loader's methods in the form that net/rpc needs.
type service struct {
	loader *corral.Loader[int, rolling.Row]
}

func (s service) Get(id int, answer *rolling.Answer) (err error) {
	answer.Row, answer.Info, err = s.loader.GetInfo(ctx, id)
	if errors.Is(err, corral.ErrNotFound) {
		return nil
	}
	return err
}

func (s service) Invalidate(id int, _ *rolling.None) error { return s.loader.Invalidate(ctx, id) }

func (s service) InvalidateTags(tag string, _ *rolling.None) error {
	return s.loader.InvalidateTags(ctx, tag)
}

func (s service) Clear(rolling.None, *rolling.None) error { return s.loader.Clear(ctx) }

func (s service) Stats(_ rolling.None, stats *corral.Stats) error {
	*stats = s.loader.Stats()
	return nil
}
