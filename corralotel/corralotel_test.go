package corralotel_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/corral/corral"
	"github.com/corral/corral/corralotel"
	"github.com/corral/corral/corraltest"
	"github.com/corral/corral/internal/metrics"
)

const failingKey = -1

// backend keeps what a Loader reports.
type backend struct {
	t       *testing.T
	reader  *sdkmetric.ManualReader
	spans   *tracetest.SpanRecorder
	meters  *sdkmetric.MeterProvider
	tracers *sdktrace.TracerProvider
	setting corral.Setting
}

func newBackend(t *testing.T) *backend {
	b := &backend{t: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	b.meters = sdkmetric.NewMeterProvider(sdkmetric.WithReader(b.reader))
	b.tracers = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(b.spans))
	b.setting = corral.Settings(corral.WithRedisTimeout(10*time.Second),
		corralotel.WithTelemetry(corralotel.WithMeterProvider(b.meters), corralotel.WithTracerProvider(b.tracers)))
	return b
}

func (b *backend) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *backend) query(ctx context.Context, key int) (int, error) {
	_, span := b.tracers.Tracer("db").Start(ctx, "query")
	defer span.End()
	if baggage.FromContext(ctx).Len() > 0 {
		b.t.Error("the caller's baggage reached the load")
	}
	if key == failingKey {
		return 0, errors.New("no database")
	}
	return key, nil
}

func (b *backend) loader(options ...corral.Option[int, int]) *corral.Loader[int, int] {
	loader, err := corral.New(corraltest.New(b.t), "user", b.query, append(options, b.setting)...)
	b.must(err)
	b.t.Cleanup(func() { loader.Close() })
	return loader
}

// request reads keys under a span and baggage of its own.
func (b *backend) request(loader *corral.Loader[int, int], keys ...int) trace.SpanContext {
	tenant, _ := baggage.Parse("tenant=7")
	ctx, span := b.tracers.Tracer("app").Start(baggage.ContextWithBaggage(b.t.Context(), tenant), "request")
	defer span.End()
	for _, key := range keys {
		if _, err := loader.Get(ctx, key); (err != nil) != (key == failingKey) {
			b.t.Errorf("Get(%d): %v", key, err)
		}
	}
	return span.SpanContext()
}

// ended waits for n spans with this name.
func (b *backend) ended(name string, n int) []sdktrace.ReadOnlySpan {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		spans := slices.DeleteFunc(b.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.Name() != name })
		if len(spans) == n {
			return spans
		} else if len(spans) > n || time.Now().After(deadline) {
			b.t.Fatalf("%d spans called %q, want %d", len(spans), name, n)
		}
	}
}

// collect returns each series as name{attributes}, with its value or, for a histogram, its count.
func (b *backend) collect() map[string]int64 {
	var data metricdata.ResourceMetrics
	b.must(b.reader.Collect(b.t.Context(), &data))
	values := map[string]int64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			id := func(set attribute.Set) string { return m.Name + "{" + set.Encoded(attribute.DefaultEncoder()) + "}" }
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					values[id(point.Attributes)] = int64(point.Count)
					if point.Bounds[0] != 0.0005 || m.Unit != "s" {
						b.t.Errorf("the histogram has bounds %v, in %q", point.Bounds, m.Unit)
					}
				}
			}
			for _, point := range points {
				values[id(point.Attributes)] = point.Value
			}
		}
	}
	return values
}

func linksTo(span sdktrace.ReadOnlySpan, causes ...trace.SpanContext) bool {
	return len(span.Links()) == len(causes) && !slices.ContainsFunc(causes, func(cause trace.SpanContext) bool {
		return !slices.ContainsFunc(span.Links(), func(link sdktrace.Link) bool { return link.SpanContext.Equal(cause) })
	})
}

func TestMetrics(t *testing.T) {
	b := newBackend(t)
	users := b.loader()
	writer, err := corral.NewInvalidator[int](corraltest.New(t), "user", b.setting)
	b.must(err)
	b.request(users, 1, 1, 1, 1, failingKey)
	b.must(writer.Invalidate(t.Context(), 1, 2, 3))

	got, series := b.collect(), 1
	for id, want := range map[string]int64{
		"corral.reads{loader=user,result=miss}":          2,
		"corral.reads{loader=user,result=redis_hit}":     3,
		"corral.load_errors{loader=user}":                1,
		"corral.load_duration{loader=user}":              2,
		"corral.breaker_state{loader=user,state=closed}": 1,
		"corral.invalidations{copy=2,loader=user}":       3,
	} {
		if got[id] != want {
			t.Errorf("%s is %d, want %d", id, got[id], want)
		}
	}
	for _, m := range metrics.All {
		series += 2 * len(m.Series)
	}
	if len(got) != series {
		t.Errorf("%d series, want %d: %v", len(got), series, got)
	}

	b.must(writer.Close())
	for id := range b.collect() {
		if strings.Contains(id, "copy=2") {
			t.Errorf("%s outlives its Invalidator", id)
		}
	}
}

func TestLoadStandsBetweenRequestAndQuery(t *testing.T) {
	b := newBackend(t)
	request := b.request(b.loader(), 1, 1, failingKey)
	loads, queries := b.ended("corral.load user", 2), b.ended("query", 2)
	for i, status := range []codes.Code{codes.Unset, codes.Error} {
		load := loads[i]
		if !load.Parent().Equal(request) || !linksTo(load, request) || !queries[i].Parent().Equal(load.SpanContext()) || load.Status().Code != status {
			t.Errorf("load %d: %+v", i, tracetest.SpanStubFromReadOnlySpan(load))
		}
	}
}

func TestRefreshIsLinkedToTheReadThatStartedIt(t *testing.T) {
	b := newBackend(t)
	users := b.loader(corral.WithTTL(10*time.Millisecond), corral.WithLogicalExpiry(time.Hour))
	b.request(users, 1)
	time.Sleep(20 * time.Millisecond) // past the TTL
	request := b.request(users, 1)
	refresh := b.ended("corral.load user", 2)[1]
	if refresh.Parent().IsValid() || !linksTo(refresh, request) || !slices.Contains(refresh.Attributes(), attribute.Bool("corral.background", true)) {
		t.Errorf("%+v", tracetest.SpanStubFromReadOnlySpan(refresh))
	}
}

func TestBatchesAreLinkedOnceToEachRequest(t *testing.T) {
	b := newBackend(t)
	release := make(chan struct{})
	users := b.loader(corral.WithMaxLoads(1), corral.WithBatch(func(_ context.Context, keys []int) (map[int]int, error) {
		<-release
		rows := map[int]int{}
		for _, key := range keys {
			rows[key] = key
		}
		return rows, nil
	}))
	var callers sync.WaitGroup
	requests := make([]trace.SpanContext, 6)
	for i := range requests {
		callers.Go(func() {
			ctx, span := b.tracers.Tracer("app").Start(t.Context(), "request")
			requests[i] = span.SpanContext()
			if _, err := users.GetMany(ctx, []int{2 * i, 2*i + 1}); err != nil {
				t.Error(err)
			}
		})
	}
	for users.Stats().Misses < uint64(2*len(requests)) {
		time.Sleep(time.Millisecond)
	}
	close(release)
	callers.Wait()

	// How the keys fall into batches is the Loader's business.
	linked := map[trace.SpanID]bool{}
	for _, load := range b.ended("corral.load user", int(users.Stats().Loads)) {
		causes := slices.DeleteFunc(slices.Clone(requests), func(request trace.SpanContext) bool {
			return !slices.ContainsFunc(load.Links(), func(link sdktrace.Link) bool { return link.SpanContext.Equal(request) })
		})
		if !linksTo(load, causes...) || load.Parent().IsValid() != (len(causes) == 1) {
			t.Errorf("%+v", tracetest.SpanStubFromReadOnlySpan(load))
		}
		for _, cause := range causes {
			linked[cause.SpanID()] = true
		}
	}
	if len(linked) != len(requests) {
		t.Errorf("%d of %d requests are linked", len(linked), len(requests))
	}
}

func TestGlobalProvidersAreTheDefault(t *testing.T) {
	b := newBackend(t)
	otel.SetMeterProvider(b.meters)
	otel.SetTracerProvider(b.tracers)
	b.setting = corralotel.WithTelemetry(corralotel.WithMeterProvider(nil))
	b.request(b.loader(), 1)
	b.ended("corral.load user", 1)
	if got := b.collect()["corral.loads{loader=user}"]; got != 1 {
		t.Errorf("%d loads", got)
	}
}
