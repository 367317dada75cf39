package corral_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// spy is a go-redis hook that records commands.
type spy struct {
	mu   sync.Mutex
	sent [][]any
}

func (w *world) spiedInstance(options ...option) (*loader, *spy) {
	s, rdb := new(spy), w.connect()
	rdb.AddHook(s)
	return w.instanceOn(rdb, options...), s
}

func (*spy) DialHook(next redis.DialHook) redis.DialHook { return next }

func (s *spy) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		s.record(cmd)
		return next(ctx, cmd)
	}
}

func (s *spy) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		s.record(cmds...)
		return next(ctx, cmds)
	}
}

func (s *spy) record(cmds ...redis.Cmder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cmd := range cmds {
		s.sent = append(s.sent, slices.Clone(cmd.Args()))
	}
}

// count returns how many commands had an argument that contains text.
func (s *spy) count(text string) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, args := range s.sent {
		if slices.ContainsFunc(args, func(arg any) bool { s, _ := arg.(string); return strings.Contains(s, text) }) {
			n++
		}
	}
	return n
}

// beforeCommand holds each command with that name and argument while it is armed, until the test
// closes the channel that it sends.
type beforeCommand struct {
	*spy
	name, arg string
	armed     atomic.Bool
	asks      chan chan struct{}
}

func (h *beforeCommand) hold(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if h.armed.Load() && cmd.Name() == h.name && slices.Contains(cmd.Args(), any(h.arg)) {
			proceed := make(chan struct{})
			h.asks <- proceed
			<-proceed
		}
	}
}

func (h *beforeCommand) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.hold(cmd)
		return next(ctx, cmd)
	}
}

func (h *beforeCommand) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.hold(cmds...)
		return next(ctx, cmds)
	}
}
