package corralprom

import (
	"runtime"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/metrics"
)

// Follower is a *corralbinlog.Follower.
type Follower interface {
	Stats() corral.FollowerStats
}

var followerCopies metrics.Copies

// NewFollowerCollector returns a collector of a binlog follower's metrics, each labelled
// follower="NAME". Copies are labelled as in NewCollector.
func NewFollowerCollector(follower Follower) prometheus.Collector {
	c := &followerCollector{follower: follower}
	name := follower.Stats().Name
	label, release := followerCopies.Take(name)
	runtime.AddCleanup(c, func(release func()) { release() }, release)
	labels := prometheus.Labels{metrics.FollowerLabel: name, metrics.CopyLabel: label}
	for _, metric := range metrics.Follower {
		name := metric.Name
		if metric.Seconds {
			name += "_seconds"
		}
		name, kind := nameAndKind(name, metric.Counter)
		c.descs = append(c.descs, prometheus.NewDesc(name, metric.Help, optional(metric.Label), labels))
		c.kinds = append(c.kinds, kind)
	}
	return c
}

type followerCollector struct {
	follower Follower
	// There is one of each for each of metrics.Follower.
	descs []*prometheus.Desc
	kinds []prometheus.ValueType
}

func (c *followerCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		descs <- desc
	}
}

func (c *followerCollector) Collect(samples chan<- prometheus.Metric) {
	stats := c.follower.Stats()
	for i, metric := range metrics.Follower {
		for labelValue, figure := range metric.Read(&stats) {
			samples <- prometheus.MustNewConstMetric(c.descs[i], c.kinds[i], figure, optional(labelValue)...)
		}
	}
}
