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

	return t.register(&copies, attribute.String(metrics.LoaderLabel, first.Name), t.observables,
		func(observer metric.Observer, loader metric.ObserveOption) { t.observe(observer, new(stats()), loader) })
}

// register calls observe at each collection, with the attributes that tell its source from all others.
func (t *telemetry) register(
	copies *metrics.Copies, name attribute.KeyValue, observables []metric.Observable, observe func(metric.Observer, metric.ObserveOption),
) (unregister func()) {
	identity := []attribute.KeyValue{name}
	label, release := copies.Take(name.Value.AsString())
	if label != "" {
		identity = append(identity, attribute.String(metrics.CopyLabel, label))
	}
	source := metric.WithAttributes(identity...)
	registration, err := t.meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		observe(observer, source)
		return nil
	}, observables...)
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
			options := labelled(loader, m.Label, series.LabelValue)
			observer.ObserveInt64(t.observables[i].(metric.Int64Observable), series.Read(stats), options...)
		}
	}
}

func labelled(source metric.ObserveOption, label, value string) []metric.ObserveOption {
	if label == "" {
		return []metric.ObserveOption{source}
	}
	return []metric.ObserveOption{source, metric.WithAttributes(attribute.String(label, value))}
}

func handle(err error) {
	if err != nil {
		otel.Handle(err)
	}
}
