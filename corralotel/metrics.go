package corralotel

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/metrics"
)

// Any two options may lead to one provider, so copies are numbered across the process.
var copies metrics.Copies

func (t *telemetry) attach(stats func() corral.Stats) (detach func()) {
	first := stats()
	t.makeInstruments.Do(func() { t.instrument(first.LoadTimes[:]) })

	identity := []attribute.KeyValue{attribute.String(metrics.LoaderLabel, first.Name)}
	label, release := copies.Take(first.Name)
	if label != "" {
		identity = append(identity, attribute.String(metrics.CopyLabel, label))
	}
	loader := metric.WithAttributes(identity...)
	registration, err := t.meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		t.observe(observer, new(stats()), loader)
		return nil
	}, t.observables...)
	handle(err)
	return func() {
		if registration != nil {
			handle(registration.Unregister())
		}
		release()
	}
}

func (t *telemetry) instrument(buckets []corral.LoadTimeBucket) {
	var err error
	t.observables = make([]metric.Observable, len(metrics.All))
	for i, m := range metrics.All {
		if name, help := "corral."+m.Name, metric.WithDescription(m.Help); m.Counter {
			t.observables[i], err = t.meter.Int64ObservableCounter(name, help)
		} else {
			t.observables[i], err = t.meter.Int64ObservableGauge(name, help)
		}
		handle(err)
	}
	bounds := make([]float64, len(buckets))
	for i, bucket := range buckets {
		bounds[i] = bucket.UpTo.Seconds()
	}
	t.loadTime, err = t.meter.Float64Histogram("corral."+metrics.LoadDuration,
		metric.WithDescription(metrics.LoadDurationHelp), metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(bounds...))
	handle(err)
}

func (t *telemetry) observe(observer metric.Observer, stats *corral.Stats, loader metric.ObserveOption) {
	for i, m := range metrics.All {
		for _, series := range m.Series {
			options := []metric.ObserveOption{loader}
			if m.Label != "" {
				options = append(options, metric.WithAttributes(attribute.String(m.Label, series.LabelValue)))
			}
			observer.ObserveInt64(t.observables[i].(metric.Int64Observable), series.Read(stats), options...)
		}
	}
}

func handle(err error) {
	if err != nil {
		otel.Handle(err)
	}
}
