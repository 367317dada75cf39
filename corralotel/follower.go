package corralotel

import (
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/metrics"
)

// Follower is a *corralbinlog.Follower.
type Follower interface {
	Stats() corral.FollowerStats
}

var followerCopies metrics.Copies

// ObserveFollower reports a binlog follower's metrics until stop is called.
func ObserveFollower(follower Follower, options ...Option) (stop func()) {
	t := newTelemetry(options)
	observables := make([]metric.Observable, len(metrics.Follower))
	for i, m := range metrics.Follower {
		var err error
		name, help, unit := "corral."+m.Name, metric.WithDescription(m.Help), metric.WithUnit("")
		if m.Seconds {
			unit = metric.WithUnit("s")
		}
		if m.Counter {
			observables[i], err = t.meter.Float64ObservableCounter(name, help, unit)
		} else {
			observables[i], err = t.meter.Float64ObservableGauge(name, help, unit)
		}
		handle(err)
	}
	name := attribute.String(metrics.FollowerLabel, follower.Stats().Name)
	return sync.OnceFunc(t.register(&followerCopies, name, observables, func(observer metric.Observer, source metric.ObserveOption) {
		stats := follower.Stats()
		for i, m := range metrics.Follower {
			for labelValue, figure := range m.Read(&stats) {
				observer.ObserveFloat64(observables[i].(metric.Float64Observable), figure, labelled(source, m.Label, labelValue)...)
			}
		}
	}))
}
