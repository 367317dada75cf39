package meter

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

// logSpacing is the least time between two log lines with one message.
const logSpacing = 10 * time.Second

// Log writes a line, unless it wrote the same message a short while ago.
func (m *Meter) Log(level slog.Level, message string, attrs ...any) {
	m.logTopic(message, level, message, attrs...)
}

// Warn counts one event and logs it.
func (m *Meter) Warn(kind Kind, message string, cause error) {
	m.Emit(Event{Kind: kind, Count: 1, Err: cause})
	m.Log(slog.LevelWarn, message, "cause", cause)
}

// DamagedEntry reports an entry in Redis that cannot be read.
func (m *Meter) DamagedEntry(cause error) {
	m.Warn(Damaged, "an entry in Redis is damaged, and will be loaded again", cause)
}

// LogChange logs the start of some trouble, or with a nil cause its end. However it flaps, the last
// line never says that all is well when it is not.
func (m *Meter) LogChange(cause error, trouble, relief string, attrs ...any) {
	which := fmt.Sprint(attrs...)
	if cause != nil {
		m.logTopic(trouble+which, slog.LevelWarn, trouble, append(attrs, "cause", cause)...)
		return
	}
	logged := m.logTopic(relief+which, slog.LevelInfo, relief, attrs...)
	if logged {
		m.logMu.Lock()
		defer m.logMu.Unlock()
		delete(m.lastLog, trouble+which)
	}
}

// logTopic logs unless the topic was logged a short while ago, and reports whether it did.
func (m *Meter) logTopic(topic string, level slog.Level, message string, attrs ...any) bool {
	now := mono.Now()
	m.logMu.Lock()
	maps.DeleteFunc(m.lastLog, func(_ string, at time.Duration) bool { return now-at >= logSpacing })
	_, recent := m.lastLog[topic]
	if !recent {
		m.lastLog[topic] = now
	}
	m.logMu.Unlock()
	if !recent {
		m.LogEach(level, message, attrs...)
	}
	return !recent
}

// LogEach writes a line however often it comes. It is for callers that pace themselves.
func (m *Meter) LogEach(level slog.Level, message string, attrs ...any) {
	_ = tasks.Protect(func() error { // a handler that panics leaves nowhere to report it
		m.logger.Log(context.Background(), level, "corral: "+message, attrs...)
		return nil
	})
}
