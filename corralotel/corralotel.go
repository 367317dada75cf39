// Package corralotel reports Loaders and Invalidators to OpenTelemetry: their Stats as metrics, and a
// span for each load.
//
//	users, err := corral.New(rdb, "user", repo.UserByID, corralotel.WithTelemetry())
//
// Counters and gauges are read when they are collected, so a hit pays nothing for them.
package corralotel

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/metrics"
)

const scope = "github.com/corral/corral/corralotel"

// Option configures WithTelemetry and ObserveFollower.
type Option func(*telemetry)

// WithMeterProvider sends metrics to provider. The default, and the meaning of nil, is the global one.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(t *telemetry) {
		if provider != nil {
			t.meter = provider.Meter(scope)
		}
	}
}

// WithTracerProvider sends spans to provider. The default, and the meaning of nil, is the global one.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(t *telemetry) {
		if provider != nil {
			t.tracer = provider.Tracer(scope)
		}
	}
}

// WithTelemetry returns the option that reports a Loader or an Invalidator until it is closed.
// Several may share it. Errors from the providers go to otel.Handle.
//
// A load's span is linked to each request that caused it, and is the parent of the load function's
// spans. It is the child of a request that caused it alone and waits for it; otherwise it starts a trace.
func WithTelemetry(options ...Option) corral.Setting {
	t := newTelemetry(options)
	return corral.WithObserver(corral.Observer{Attach: t.attach, Cause: spanOf, Load: t.load})
}

func newTelemetry(options []Option) *telemetry {
	t := &telemetry{meter: otel.Meter(scope), tracer: otel.Tracer(scope)}
	for _, option := range options {
		option(t)
	}
	return t
}

type telemetry struct {
	meter  metric.Meter
	tracer trace.Tracer

	// The first attach makes these: the histogram takes its bounds from Stats.
	makeInstruments sync.Once
	observables     []metric.Observable // one for each of metrics.All
	loadTime        metric.Float64Histogram
}

// spanOf keeps the identity of a read's span, for a load that may start after the read has returned.
func spanOf(caller context.Context) context.Context {
	return trace.ContextWithSpanContext(context.Background(), trace.SpanContextFromContext(caller))
}

func (t *telemetry) load(ctx context.Context, load corral.LoadInfo, causes []context.Context) (context.Context, func(error)) {
	links := linksTo(causes)
	options := []trace.SpanStartOption{trace.WithLinks(links...), trace.WithAttributes(
		attribute.String("corral.loader", load.Name),
		attribute.Int("corral.keys", load.Keys),
		attribute.Bool("corral.background", load.Background),
	)}
	if len(links) == 1 && !load.Background {
		// Only the span's identity crosses over: none of the caller's values may reach the load.
		ctx = trace.ContextWithSpanContext(ctx, links[0].SpanContext)
	} else {
		options = append(options, trace.WithNewRoot())
	}
	ctx, span := t.tracer.Start(ctx, "corral.load "+load.Name, options...)
	start := time.Now()
	return ctx, func(err error) {
		t.loadTime.Record(ctx, time.Since(start).Seconds(), metric.WithAttributes(attribute.String(metrics.LoaderLabel, load.Name)))
		if err != nil {
			span.RecordError(err)
			span.SetStatus(codes.Error, err.Error())
		}
		span.End()
	}
}

// linksTo returns one link for each span among causes. The keys of one GetMany share theirs.
func linksTo(causes []context.Context) []trace.Link {
	var links []trace.Link
	seen := map[trace.SpanID]bool{}
	for _, cause := range causes {
		if span := trace.SpanContextFromContext(cause); span.IsValid() && !seen[span.SpanID()] {
			seen[span.SpanID()] = true
			links = append(links, trace.Link{SpanContext: span})
		}
	}
	return links
}
