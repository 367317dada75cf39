package link

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// noMetrics keeps a connection out of go-redis's built-in metrics. Their series are named after the
// pool, and each connection here is a pool, so they would grow without end.
type noMetrics struct{ redis.OTelRecorder }

func (noMetrics) Enabled() bool { return false }

// go-redis's pools call these whatever Enabled says.

func (noMetrics) RecordConnectionCreateTime(context.Context, time.Duration, redis.ConnInfo) {}
func (noMetrics) RecordConnectionWaitTime(context.Context, time.Duration, redis.ConnInfo)   {}
func (noMetrics) RecordConnectionClosed(context.Context, redis.ConnInfo, string, error)     {}
func (noMetrics) RecordConnectionHandoff(context.Context, redis.ConnInfo, string)           {}
func (noMetrics) RecordMaintenanceNotification(context.Context, redis.ConnInfo, string)     {}
func (noMetrics) RecordError(context.Context, string, redis.ConnInfo, string, bool, int)    {}

func (noMetrics) RecordConnectionRelaxedTimeout(context.Context, int, redis.ConnInfo, string, string) {
}
