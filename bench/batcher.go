package main

import (
	"runtime"
	"sync"
)

// batcher gathers callers' requests for a few goroutines, each of which serves all who wait.
type batcher[R any] struct {
	queue     chan request[R]
	mailboxes sync.Pool
	senders   sync.WaitGroup
}

type request[R any] struct {
	body  R
	reply chan string // nil if nobody waits
}

// newBatcher starts the senders. send must reply once for each of its requests, by its place among them.
func newBatcher[R any](lanes, batch int, send func(requests []R, reply func(n int, text string))) *batcher[R] {
	b := &batcher[R]{queue: make(chan request[R], 4096), mailboxes: sync.Pool{New: func() any { return make(chan string, 1) }}}
	for range lanes {
		b.senders.Go(func() {
			var waiting []request[R]
			var bodies []R
			reply := func(n int, text string) {
				if waiting[n].reply != nil {
					waiting[n].reply <- text
				}
			}
			for first := range b.queue {
				waiting, bodies = b.gather(append(waiting[:0], first), batch), bodies[:0]
				for _, r := range waiting {
					bodies = append(bodies, r.body)
				}
				send(bodies, reply)
			}
		})
	}
	return b
}

// gather lets other goroutines run for as long as their requests keep coming, as corral does.
func (b *batcher[R]) gather(waiting []request[R], batch int) []request[R] {
	for yieldedAt := 0; len(waiting) < batch; {
		select {
		case r, open := <-b.queue:
			if !open {
				return waiting
			}
			waiting = append(waiting, r)
		default:
			if yieldedAt == len(waiting) {
				return waiting
			}
			yieldedAt = len(waiting)
			runtime.Gosched()
		}
	}
	return waiting
}

func (b *batcher[R]) ask(body R) string {
	reply := b.mailboxes.Get().(chan string)
	defer b.mailboxes.Put(reply)
	b.queue <- request[R]{body, reply}
	return <-reply
}

// tell is ask for a request whose reply nobody needs.
func (b *batcher[R]) tell(body R) { b.queue <- request[R]{body: body} }

func (b *batcher[R]) close() {
	close(b.queue)
	b.senders.Wait()
}
