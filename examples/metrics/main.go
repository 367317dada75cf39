// Command metrics serves the Prometheus metrics of two busy Loaders, for trying out the dashboard and
// the alert rules in deploy. Its Redis is embedded, and its database and binlog follower are simulated.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"iter"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/corral/corral"
	"github.com/corral/corral/corralprom"
	"github.com/corral/corral/corraltest"
)

// rows is the size of each table. Its ids start at 0.
const rows = 200

func main() {
	addr := flag.String("listen", "127.0.0.1:2112", "the `address` to serve /metrics on")
	flag.Parse()
	log.Fatal(serve(*addr))
}

func serve(addr string) error {
	rdb, err := corraltest.Start()
	if err != nil {
		return err
	}
	defer rdb.Close()

	users, err := corral.New(rdb, "user", queryRow,
		corral.WithTTL(30*time.Second), corral.WithLocal(rows/2), corral.WithBloom[string](rows, queryIDs))
	if err != nil {
		return err
	}
	defer users.Close()
	orders, err := corral.New(rdb, "order", queryRow, corral.WithTTL(10*time.Second), corral.WithLogicalExpiry(time.Minute))
	if err != nil {
		return err
	}
	defer orders.Close()

	prometheus.MustRegister(corralprom.NewCollector(users, orders))
	prometheus.MustRegister(corralprom.NewFollowerCollector(simulatedFollower{time.Now()}))
	http.Handle("/metrics", promhttp.Handler())

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("Serving http://%s/metrics\n", listener.Addr())
	go use(users)
	go use(orders)
	return http.Serve(listener, nil)
}

// use makes 100 calls a second: mostly reads, a few of them for rows that do not exist.
func use(table *corral.Loader[int, string]) {
	ctx := context.Background()
	for range time.Tick(10 * time.Millisecond) {
		var err error
		if id := rand.IntN(rows + rows/20); id < rows && rand.IntN(50) == 0 {
			err = table.Invalidate(ctx, id)
		} else {
			_, err = table.Get(ctx, id)
		}
		if err != nil && !errors.Is(err, corral.ErrNotFound) {
			log.Print(err)
		}
	}
}

func queryRow(_ context.Context, id int) (string, error) {
	time.Sleep(rand.N(8 * time.Millisecond))
	if id >= rows {
		return "", corral.ErrNotFound
	}
	return fmt.Sprint("row ", id), nil
}

func queryIDs(context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for id := range rows {
			if !yield(id, nil) {
				return
			}
		}
	}
}

// simulatedFollower stands in for a *corralbinlog.Follower, which needs a real database.
type simulatedFollower struct{ started time.Time }

func (f simulatedFollower) Stats() corral.FollowerStats {
	writes := uint64(time.Since(f.started) / (10 * time.Millisecond))
	return corral.FollowerStats{
		Name: "shop", Leader: true, Lag: rand.N(250 * time.Millisecond), File: "binlog.000001", Offset: 300 * writes,
		Invalidations: writes, Clears: map[string]uint64{"rule": writes / 200, "statement": 0},
	}
}
