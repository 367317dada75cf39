package main

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/corral/corral"
	"github.com/corral/corral/corralotel"
	"github.com/corral/corral/corralprom"
)

// scrapeEvery is far shorter than in production, so that every turn pays for some collections.
const scrapeEvery = 100 * time.Millisecond

// monitoring is Prometheus and OpenTelemetry, both on at once.
type monitoring struct {
	reader *metric.ManualReader
}

func newMonitoring() monitoring { return monitoring{metric.NewManualReader()} }

func (m monitoring) setting() corral.Setting {
	return corralotel.WithTelemetry(
		corralotel.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(m.reader))),
		corralotel.WithTracerProvider(trace.NewTracerProvider()))
}

// scrape collects both kinds of metrics until stop is called.
func (m monitoring) scrape(source corralprom.Source) (stop func()) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(corralprom.NewCollector(source))
	ctx, cancel := context.WithCancel(context.Background())
	var scraper sync.WaitGroup
	scraper.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(scrapeEvery):
				// Only the work of collecting matters here.
				_, _ = registry.Gather()
				_ = m.reader.Collect(ctx, &metricdata.ResourceMetrics{})
			}
		}
	})
	return func() {
		cancel()
		scraper.Wait()
	}
}
