package deploy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/internal/metrics"
	"github.com/corral/corral/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func run(t *testing.T, name string, args ...string) {
	t.Helper()
	if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, output)
	}
}

// matches returns the first group of each match of pattern.
func matches(t *testing.T, pattern, text string) (groups []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	if groups == nil {
		t.Fatalf("nothing matches %s", pattern)
	}
	return groups
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	cases := read(t, "../../deploy/alerts_test.yml")
	for _, alert := range matches(t, `alert: (\w+)`, read(t, "../../deploy/alerts.yml")) {
		if !strings.Contains(cases, "alertname: "+alert+"\n") {
			t.Errorf("no case makes %s fire", alert)
		}
	}
	promtool := testenv.Promtool(t)
	run(t, promtool, "check", "rules", "../../deploy/alerts.yml")
	run(t, promtool, "test", "rules", "../../deploy/alerts_test.yml")
}

func TestAlertsAndMetricsAreDocumented(t *testing.T) {
	names := matches(t, `alert: (\w+)`, read(t, "../../deploy/alerts.yml"))
	for _, metric := range metrics.All {
		names = append(names, "corral_"+metric.Name)
	}
	for _, metric := range metrics.Follower {
		names = append(names, "corral_"+metric.Name)
	}
	page := read(t, "../../docs/operations.md") + read(t, "../../docs/binlog.md")
	for _, name := range names {
		if !strings.Contains(page, "| `"+name) {
			t.Errorf("neither docs/operations.md nor docs/binlog.md has a row for %s", name)
		}
	}
}

func TestEveryQueryReturnsData(t *testing.T) {
	t.Parallel()
	example := "127.0.0.1:" + testenv.FreePort(t)
	prometheus := testenv.Prometheus(t, example)
	binary := filepath.Join(t.TempDir(), "metrics")
	run(t, "go", "build", "-C", "../../examples", "-o", binary, "./metrics")
	server := exec.CommandContext(t.Context(), binary, "-listen", example)
	server.Stderr = t.Output()
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // it is killed with the context

	// The rules' own cases invent their series, so this is what ties them to the collector.
	queries := matches(t, `[ (](corral_\w+(\{.*?\})?)`, read(t, "../../deploy/alerts.yml"))
	deadline := time.Now().Add(time.Minute)
	for _, query := range append(dashboardQueries(t), queries...) {
		for !returnsData(t, prometheus, query) {
			if time.Now().After(deadline) {
				t.Fatalf("no data for %s", query)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// dashboardQueries returns the queries of the panels and variables, as Grafana would fill them in.
func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	text := strings.NewReplacer("$job", "test", "$loader", "(user|order)", "$__rate_interval", "1m").Replace(read(t, "../../deploy/dashboard.json"))
	must(t, json.Unmarshal([]byte(text), &dashboard))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			series, label := matches(t, `^label_values\((.*), \w+\)$`, variable.Query), matches(t, `(\w+)\)$`, variable.Query)
			queries = append(queries, fmt.Sprintf(`count by (%[2]s) (%[1]s) and on (%[2]s) {%[2]s!=""}`, series[0], label[0]))
		}
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("%s has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	return queries
}

func returnsData(t *testing.T, prometheus, query string) bool {
	response, err := http.PostForm(prometheus+"/api/v1/query", url.Values{"query": {query}})
	must(t, err)
	defer response.Body.Close()
	var reply struct {
		Error string
		Data  struct {
			Result []struct{ Value [2]json.RawMessage }
		}
	}
	must(t, json.NewDecoder(response.Body).Decode(&reply))
	if reply.Error != "" {
		t.Fatalf("%s: %s", query, reply.Error)
	}
	for _, sample := range reply.Data.Result {
		if string(sample.Value[1]) != `"NaN"` {
			return true
		}
	}
	return false
}
