package admit

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corral/corral/internal/meter"
	"github.com/corral/corral/internal/mono"
)

const loadTimeout = 10 * time.Second

// service runs loads under one cap, on synctest's clock.
type service struct {
	cap   *Cap
	chain *Chain
	calls sync.WaitGroup

	mu       sync.Mutex
	answered int
	started  int
	refusals []time.Duration // how long each took
}

func newService(slots int) *service {
	s := &service{cap: NewCap(slots)}
	s.chain = NewChain(meter.New("test", slog.New(slog.DiscardHandler)), func(*Scope) Health { return Unchecked }, []Guard{s.cap})
	return s
}

// caller waits that long for a load that takes that long. Unless it tells its deadline, it just cancels.
type caller struct {
	waits, takes time.Duration
	tells        bool
}

func (s *service) call(c caller) {
	s.calls.Go(func() {
		began, demand, joined := mono.Now(), new(Demand), Caller{Reader: true, Deadline: Never}
		if c.tells {
			joined.Deadline = began + c.waits
		}
		demand.Join(joined)
		defer time.AfterFunc(c.waits, func() { demand.Leave(true) }).Stop()
		ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
		defer cancel()
		pass := &Pass{Scope: Scope{Context: ctx}}
		err := s.chain.Admit(pass, []*Demand{demand})
		if err == nil {
			time.Sleep(c.takes)
			pass.Release(nil)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		switch took := mono.Now() - began; {
		case err == nil:
			s.started++
			if took < min(c.waits, loadTimeout) {
				s.answered++
			}
		case !errors.Is(err, ErrWithdrawn):
			s.refusals = append(s.refusals, took)
		}
	})
}

func (s *service) burst(calls int, c caller) {
	s.answered, s.started, s.refusals = 0, 0, nil
	for range calls {
		s.call(c)
	}
	s.calls.Wait()
}

func TestOverloadStillGetsAnswers(t *testing.T) {
	const slots, mean, seconds = 16, 100 * time.Millisecond, 8
	const capacity = slots * int(time.Second/mean)
	for name, takes := range map[string]func(*rand.Rand) time.Duration{
		"even":   func(*rand.Rand) time.Duration { return mean },
		"uneven": func(r *rand.Rand) time.Duration { return time.Duration(r.ExpFloat64() * float64(mean)) },
	} {
		for _, tells := range []bool{true, false} {
			for _, times := range []float64{0.5, 1.1, 1.5, 10} {
				synctest.Test(t, func(t *testing.T) {
					s, random, offered := newService(slots), rand.New(rand.NewPCG(1, 2)), times*float64(capacity)
					calls := int(offered * seconds)
					for range calls {
						s.call(caller{time.Second, takes(random), tells})
						time.Sleep(time.Duration(random.ExpFloat64() * float64(time.Second) / offered))
					}
					s.calls.Wait()
					want := min(calls, capacity*seconds*90/100)
					slices.Sort(s.refusals)
					if s.answered < want || len(s.refusals) > 0 && s.refusals[len(s.refusals)/2] > 0 {
						t.Errorf("%s loads, deadlines %t, %vx: %d answered, want %d; refusals took %v at the median",
							name, tells, times, s.answered, want, s.refusals[len(s.refusals)/2:][:min(1, len(s.refusals))])
					}
				})
			}
		}
	}
}

func TestSlowIsNotStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, slow := newService(64), caller{waits: time.Hour, takes: 4 * time.Second}
		for _, when := range []string{"with no load times", "with some"} {
			s.burst(100, slow)
			if s.answered != 100 {
				t.Errorf("%s: %d of 100 were answered", when, s.answered)
			}
		}
		s.burst(200, slow)
		if s.answered != 128 || slices.Max(s.refusals) > 0 {
			t.Errorf("%d were answered, want 128; a refusal took %v", s.answered, slices.Max(s.refusals))
		}

		time.Sleep(2 * timesMemory)
		s.burst(200, slow)
		slices.Sort(s.refusals)
		// The forecast is made as the first slot is taken again, and so is one place out.
		if s.answered != 128 || s.refusals[len(s.refusals)-2] > slow.takes {
			t.Errorf("%d were answered, want 128; refusals took %v, want them with the first load's end", s.answered, s.refusals)
		}
	})
}

func TestAStallIsJudgedByRecentLoads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, stuck := newService(4), caller{waits: time.Hour, takes: time.Minute}
		s.burst(5, stuck)
		if !slices.Equal(s.refusals, []time.Duration{loadTimeout}) {
			t.Errorf("with no load times, refusals took %v", s.refusals)
		}
		s.burst(4, caller{waits: time.Hour, takes: time.Millisecond})
		time.Sleep(2 * timesMemory)
		s.burst(4, caller{waits: time.Hour, takes: time.Millisecond})
		s.burst(5, stuck)
		if !slices.Equal(s.refusals, []time.Duration{minStall}) {
			t.Errorf("after quick loads, refusals took %v", s.refusals)
		}
	})
}

func TestOneSlowKeyGetsNobodyRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, quick := newService(8), caller{time.Second, 10 * time.Millisecond, true}
		s.burst(64, quick)
		s.burst(1, caller{waits: time.Hour, takes: 5 * time.Second})
		s.burst(64, quick)
		if s.answered != 64 {
			t.Errorf("%d of 64 were answered", s.answered)
		}
	})
}

func TestCallersThatLeaveCostNoLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(64)
		s.burst(864, caller{waits: time.Second, takes: 2 * time.Second})
		if s.started != 64 {
			t.Errorf("%d loads started, want 64", s.started)
		}
	})
}

func TestTheLimitFallsAndGrowsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewCap(20)
		var dones []func(error)
		for range 10 {
			done, _ := c.Admit(t.Context(), Load{})
			dones = append(dones, done)
		}
		for _, done := range dones[:4] {
			done(stateError("53300"))
		}
		var limits []int
		for range 6 {
			limits = append(limits, c.Limit())
			time.Sleep(time.Second)
		}
		if want := []int{6, 7, 9, 13, 20, 20}; !slices.Equal(limits, want) {
			t.Errorf("got the limits %v, want %v", limits, want)
		}
	})
}

type stateError string

func (e stateError) Error() string    { return string(e) }
func (e stateError) SQLState() string { return string(e) }
