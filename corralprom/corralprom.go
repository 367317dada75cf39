// Package corralprom exports the Stats of Loaders and Invalidators to Prometheus.
//
//	prometheus.MustRegister(corralprom.NewCollector(users, orders))
//
// The figures are read when Prometheus scrapes, so reads of the cache pay nothing for them.
package corralprom

import (
	"runtime"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/metrics"
)

// Source is a *corral.Loader or a *corral.Invalidator, of any key and value types.
type Source interface {
	Stats() corral.Stats
}

// A collector cannot see what else its registry holds, so copies are numbered across the process.
var copies metrics.Copies

// NewCollector returns a collector of the sources' metrics, each labelled loader="NAME". Several
// collectors may share a registry. If the process collects from more than one source with a name,
// the second is also labelled copy="2", and so on.
func NewCollector(sources ...Source) prometheus.Collector {
	c := new(collector)
	for _, source := range sources {
		name := source.Stats().Name
		label, release := copies.Take(name)
		runtime.AddCleanup(c, func(release func()) { release() }, release)
		c.exports = append(c.exports, newExport(source, prometheus.Labels{metrics.LoaderLabel: name, metrics.CopyLabel: label}))
	}
	return c
}

type collector struct{ exports []export }

// export is the metrics of one source.
type export struct {
	source   Source
	series   []series
	loadTime *prometheus.Desc
}

type series struct {
	desc        *prometheus.Desc
	kind        prometheus.ValueType
	labelValues []string
	read        func(*corral.Stats) int64
}

func newExport(source Source, labels prometheus.Labels) export {
	e := export{source: source}
	e.loadTime = prometheus.NewDesc("corral_"+metrics.LoadDuration+"_seconds", metrics.LoadDurationHelp, nil, labels)
	for _, metric := range metrics.All {
		name, kind := nameAndKind(metric.Name, metric.Counter)
		desc := prometheus.NewDesc(name, metric.Help, optional(metric.Label), labels)
		for _, s := range metric.Series {
			e.series = append(e.series, series{desc, kind, optional(s.LabelValue), s.Read})
		}
	}
	return e
}

func nameAndKind(name string, counter bool) (string, prometheus.ValueType) {
	if counter {
		return "corral_" + name + "_total", prometheus.CounterValue
	}
	return "corral_" + name, prometheus.GaugeValue
}

func optional(label string) []string {
	if label == "" {
		return nil
	}
	return []string{label}
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, descs) }

func (c *collector) Collect(samples chan<- prometheus.Metric) {
	for _, e := range c.exports {
		stats := e.source.Stats()
		for _, s := range e.series {
			samples <- prometheus.MustNewConstMetric(s.desc, s.kind, float64(s.read(&stats)), s.labelValues...)
		}
		buckets := make(map[float64]uint64, len(stats.LoadTimes))
		for _, bucket := range stats.LoadTimes {
			buckets[bucket.UpTo.Seconds()] = bucket.Count
		}
		samples <- prometheus.MustNewConstHistogram(e.loadTime, stats.Loads, stats.LoadTime.Seconds(), buckets)
	}
}
