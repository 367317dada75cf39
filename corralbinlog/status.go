package corralbinlog

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/tasks"
)

// logSpacing is the least time between two log lines on one topic.
const logSpacing = 10 * time.Second

// status holds what Stats reports, and writes the log.
type status struct {
	mu      sync.Mutex
	figures corral.FollowerStats
	reached checkpoint
	logged  map[string]time.Time
}

func newStatus(name string) *status {
	s := &status{
		figures: corral.FollowerStats{Name: name, Clears: map[string]uint64{}},
		reached: checkpoint{AsOf: time.Now()}, logged: map[string]time.Time{},
	}
	for _, why := range causes {
		s.figures.Clears[string(why)] = 0
	}
	return s
}

func (s *status) stats() corral.FollowerStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.figures
	stats.Clears = maps.Clone(stats.Clears)
	stats.File, stats.Offset, stats.Lag = s.reached.File, s.reached.Offset, max(time.Since(s.reached.AsOf), 0)
	return stats
}

func (s *status) checkpoint() checkpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reached
}

// restore takes the checkpoint that Redis has, even an older one or none.
func (s *status) restore(c checkpoint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.AsOf.IsZero() {
		c.AsOf = s.reached.AsOf
	}
	s.reached = c
}

// advance notes a delivery, which also shows that the follower works.
func (s *status) advance(c checkpoint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.AsOf.Before(s.reached.AsOf) {
		c.AsOf = s.reached.AsOf
	}
	s.reached, s.figures.Err = c, nil
}

func (s *status) setLeader(leader bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.figures.Leader = leader
}

func (s *status) setErr(err error) {
	s.mu.Lock()
	s.figures.Err = err
	s.mu.Unlock()
	if err != nil {
		s.log("error", slog.LevelWarn, "this instance is not following the binlog", "cause", err)
	}
}

// warn logs a fault, if there is one, that the follower makes up for by clearing.
func (s *status) warn(fault error) {
	if fault != nil {
		s.log("fault", slog.LevelError, "writes will clear whole Loaders", "cause", fault)
	}
}

func (s *status) invalidated(keys int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.figures.Invalidations += uint64(keys)
}

func (s *status) cleared(target Target, why cause) {
	s.mu.Lock()
	s.figures.Clears[string(why)]++
	s.mu.Unlock()
	if why != clearRule {
		loader := target.Stats().Name
		s.log(loader+" "+string(why), slog.LevelInfo, "cleared a Loader", "loader", loader, "cause", string(why))
	}
}

func (s *status) log(topic string, level slog.Level, message string, attrs ...any) {
	s.mu.Lock()
	due, name := time.Since(s.logged[topic]) >= logSpacing, s.figures.Name
	if due {
		s.logged[topic] = time.Now()
	}
	s.mu.Unlock()
	if due {
		_ = tasks.Protect(func() error { // a handler that panics leaves nowhere to report it
			slog.With("follower", name).Log(context.Background(), level, "corralbinlog: "+message, attrs...)
			return nil
		})
	}
}
