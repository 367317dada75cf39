package corral_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// offer starts calls at random times, at that mean rate and whatever becomes of the earlier ones.
func offer(perSecond float64, span time.Duration, call func(id int)) (calls int) {
	var running sync.WaitGroup
	for began, at := time.Now(), time.Duration(0); at < span; calls++ {
		time.Sleep(at - time.Since(began))
		id := calls
		running.Go(func() { call(id) })
		at += time.Duration(rand.ExpFloat64() * float64(time.Second) / perSecond)
	}
	running.Wait()
	return calls
}

// BenchmarkOverload offers cold keys to the default cap of 64, on queries of 100 ms, from callers who wait
// a second. It counts from the third second, when the queue has filled.
func BenchmarkOverload(b *testing.B) {
	const query, wait, settle, span = 100 * time.Millisecond, time.Second, 2 * time.Second, 7 * time.Second
	const capacity = 64 * float64(time.Second/query)
	for _, style := range []string{"deadline", "cancel"} {
		for _, times := range []float64{0.5, 1, 1.5, 3, 10} {
			b.Run(fmt.Sprintf("%s/%vx", style, times), func(b *testing.B) {
				l := open(b, testenv.Redis(b).Client(b), "bench", func(ctx context.Context, id int) (row, error) {
					time.Sleep(query)
					return anyRow(ctx, id)
				}, usualTimeout)
				var mu sync.Mutex
				var answered float64
				refusals, start := []time.Duration{}, time.Now()
				calls := offer(times*capacity, span, func(id int) {
					request, cancel := context.WithTimeout(ctx, wait)
					defer cancel()
					if style == "cancel" {
						request = withoutDeadline{request}
					}
					began := time.Now()
					_, err := l.Get(request, id)
					took, at := time.Since(began), time.Since(start)
					mu.Lock()
					defer mu.Unlock()
					switch {
					case at < settle || at > span:
					case err == nil && took <= wait:
						answered++
					case errors.Is(err, corral.ErrOverloaded):
						refusals = append(refusals, took)
					}
				})
				slices.Sort(refusals)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(calls)/span.Seconds(), "offered/s")
				b.ReportMetric(100*answered/(span-settle).Seconds()/capacity, "%capacity")
				b.ReportMetric(float64(len(refusals))/(span-settle).Seconds(), "refused/s")
				if len(refusals) > 0 {
					b.ReportMetric(refusals[len(refusals)/2].Seconds()*1000, "median-refusal-ms")
				}
			})
		}
	}
}

// withoutDeadline is a caller who gives up without warning, as a browser does.
type withoutDeadline struct{ context.Context }

func (withoutDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

// BenchmarkCapsAddUp has 8 services of 10 Loaders each, with Redis down, on a database that takes its
// default of 151 connections. The reads would need 240.
func BenchmarkCapsAddUp(b *testing.B) {
	const services, loadersEach, perSecond, span = 8, 10, 1200, 20 * time.Second
	server, redisServer := testenv.MySQL(b), testenv.Redis(b)
	redisServer.Kill()
	var loaders []*corral.Loader[int, int]
	for service := range services {
		db, rdb := server.DB(b), redisServer.Client(b)
		if service == services-1 {
			_, err := db.ExecContext(ctx, "SET GLOBAL max_connections = 151")
			must(b, err)
		}
		for i := range loadersEach {
			loaders = append(loaders, open(b, rdb, fmt.Sprint("table", i), func(ctx context.Context, _ int) (slept int, err error) {
				return slept, db.QueryRowContext(ctx, "SELECT SLEEP(0.2)").Scan(&slept)
			}, usualTimeout))
		}
	}
	var mu sync.Mutex
	outcomes := map[string]float64{"%answered": 0, "%too-many-connections": 0, "%overloaded": 0, "%other": 0}
	calls := offer(perSecond, span, func(id int) {
		_, err := loaders[rand.N(len(loaders))].Get(ctx, id)
		outcome := "%other"
		switch {
		case err == nil:
			outcome = "%answered"
		case strings.Contains(err.Error(), "Too many connections"):
			outcome = "%too-many-connections"
		case errors.Is(err, corral.ErrOverloaded):
			outcome = "%overloaded"
		}
		mu.Lock()
		defer mu.Unlock()
		outcomes[outcome]++
	})
	b.ReportMetric(0, "ns/op")
	for outcome, count := range outcomes {
		b.ReportMetric(100*count/float64(calls), outcome)
	}
}
