package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// pingMillis returns the median round trip that contenders have.
func (l *lab) pingMillis() float64 {
	return l.ping(0, func(sent int) bool { return sent < 21 })
}

// startPings measures the round trip in the background, until stop returns its median.
func (l *lab) startPings() (stop func() float64) {
	var stopped atomic.Bool
	result := make(chan float64)
	go func() { result <- l.ping(10*time.Millisecond, func(int) bool { return !stopped.Load() }) }()
	return func() float64 {
		stopped.Store(true)
		return <-result
	}
}

func (l *lab) ping(pause time.Duration, more func(sent int) bool) float64 {
	client := redis.NewClient(&redis.Options{Addr: l.addrs[0]})
	defer client.Close()
	var times []float64
	for len(times) == 0 || more(len(times)) {
		began := time.Now()
		if err := client.Ping(context.Background()).Err(); err != nil {
			l.Errorf("PING: %v", err)
			return 0
		}
		times = append(times, millisSince(began))
		time.Sleep(pause)
	}
	return median(times)
}

func millisSince(t time.Time) float64 { return time.Since(t).Seconds() * 1000 }
