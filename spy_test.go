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
	sent [][][]any // by round trip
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
	var trip [][]any
	for _, cmd := range cmds {
		trip = append(trip, slices.Clone(cmd.Args()))
	}
	s.sent = append(s.sent, trip)
}

// count returns how many commands had an argument that contains text.
func (s *spy) count(text string) int {
	commands, _ := s.find(text)
	return commands
}

// trips returns how many round trips had such a command, for any of the texts.
func (s *spy) trips(texts ...string) int {
	_, trips := s.find(texts...)
	return trips
}

func (s *spy) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent = nil
}

func (s *spy) find(texts ...string) (commands, trips int) {
	matches := func(arg any) bool {
		word, _ := arg.(string)
		return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(word, text) })
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, trip := range s.sent {
		before := commands
		for _, args := range trip {
			if slices.ContainsFunc(args, matches) {
				commands++
			}
		}
		if commands > before {
			trips++
		}
	}
	return commands, trips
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
