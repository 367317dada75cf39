package corralotel_test

import (
	"maps"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/corral/corral"
	"github.com/corral/corral/corralotel"
)

type follower corral.FollowerStats

func (f follower) Stats() corral.FollowerStats { return corral.FollowerStats(f) }

func (b *backend) followerFigures() map[string]float64 {
	var collected metricdata.ResourceMetrics
	b.must(b.reader.Collect(b.t.Context(), &collected))
	figures := map[string]float64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			gauge, _ := m.Data.(metricdata.Gauge[float64])
			sum, _ := m.Data.(metricdata.Sum[float64])
			for kind, points := range map[string][]metricdata.DataPoint[float64]{"gauge ": gauge.DataPoints, "sum ": sum.DataPoints} {
				for _, point := range points {
					figures[kind+m.Name+"["+m.Unit+"] "+point.Attributes.Encoded(attribute.DefaultEncoder())] = point.Value
				}
			}
		}
	}
	return figures
}

func TestFollowerIsObservedUntilStop(t *testing.T) {
	b := newBackend(t)
	stop := corralotel.ObserveFollower(follower{
		Name: "shop", Leader: true, Lag: 1500 * time.Millisecond, File: "binlog.000042", Offset: 900,
		Invalidations: 7, Clears: map[string]uint64{"statement": 3},
	}, corralotel.WithMeterProvider(b.meters))
	want := map[string]float64{
		"gauge corral.binlog_lag[s] follower=shop":                 1.5,
		"gauge corral.binlog_leader[] follower=shop":               1,
		"gauge corral.binlog_file[] follower=shop":                 42,
		"gauge corral.binlog_offset[] follower=shop":               900,
		"sum corral.binlog_invalidations[] follower=shop":          7,
		"sum corral.binlog_clears[] cause=statement,follower=shop": 3,
	}
	if got := b.followerFigures(); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	stop()
	stop()
	if got := b.followerFigures(); len(got) > 0 {
		t.Errorf("after stop: %v", got)
	}
}
