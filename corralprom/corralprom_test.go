package corralprom_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/corral/corral"
	"github.com/corral/corral/corralprom"
	"github.com/corral/corral/corraltest"
)

// patience keeps a stalled machine from passing for a Redis that is down.
const patience = 10 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// loaderAfter returns a Loader that has read these keys. Its Redis is its own.
func loaderAfter(t *testing.T, name string, keys ...int) *corral.Loader[int, int] {
	loader, err := corral.New(corraltest.New(t), name, func(_ context.Context, key int) (int, error) { return key, nil },
		corral.WithRedisTimeout(patience))
	must(t, err)
	t.Cleanup(func() { loader.Close() })
	for _, key := range keys {
		_, err := loader.Get(t.Context(), key)
		must(t, err)
	}
	return loader
}

func wantScraped(t *testing.T, registry *prometheus.Registry, name string, lines ...string) {
	t.Helper()
	response := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	for _, line := range lines {
		line = strings.ReplaceAll(line, "NAME", fmt.Sprintf("%q", name))
		if !strings.Contains(response.Body.String(), line+"\n") {
			t.Fatalf("the scrape lacks %s:\n%s", line, response.Body)
		}
	}
}

func TestScrapeFollowsTheLoader(t *testing.T) {
	name := `a "quoted\ ` + rand.Text()
	users, registry := loaderAfter(t, name), prometheus.NewPedanticRegistry()
	registry.MustRegister(corralprom.NewCollector(users))
	wantScraped(t, registry, name, `corral_reads_total{copy="",loader=NAME,result="miss"} 0`)

	for _, key := range []int{1, 1, 1, 1, 2} {
		_, err := users.Get(t.Context(), key)
		must(t, err)
	}
	stats := users.Stats()
	must(t, users.Close())
	wantScraped(t, registry, name,
		`corral_reads_total{copy="",loader=NAME,result="miss"} 2`,
		`corral_reads_total{copy="",loader=NAME,result="redis_hit"} 3`,
		`corral_breaker_state{copy="",loader=NAME,state="closed"} 1`,
		`corral_breaker_state{copy="",loader=NAME,state="open"} 0`,
		`corral_load_duration_seconds_bucket{copy="",loader=NAME,le="10"} 2`,
		`corral_load_duration_seconds_count{copy="",loader=NAME} 2`,
		fmt.Sprint(`corral_load_duration_seconds_sum{copy="",loader=NAME} `, stats.LoadTime.Seconds()),
	)
}

func TestCollectorsSideBySide(t *testing.T) {
	name, registry := rand.Text(), prometheus.NewPedanticRegistry()
	writer, err := corral.NewInvalidator[int](corraltest.New(t), name, corral.WithRedisTimeout(patience))
	must(t, err)
	defer writer.Close()
	must(t, writer.Invalidate(t.Context(), 1, 2, 3))

	twins := corralprom.NewCollector(loaderAfter(t, name, 1), loaderAfter(t, name, 1, 2))
	registry.MustRegister(twins, corralprom.NewCollector(writer), corralprom.NewCollector(loaderAfter(t, name+"s", 1)))
	wantScraped(t, registry, name,
		`corral_loads_total{copy="",loader=NAME} 1`,
		`corral_loads_total{copy="2",loader=NAME} 2`,
		`corral_invalidations_total{copy="3",loader=NAME} 3`,
	)
	wantScraped(t, registry, name+"s", `corral_loads_total{copy="",loader=NAME} 1`)
	if !registry.Unregister(twins) {
		t.Error("the collector cannot be unregistered")
	}
}

func TestNamesAreConventional(t *testing.T) {
	problems, err := testutil.CollectAndLint(corralprom.NewCollector(loaderAfter(t, "user")))
	if err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}
