package metrics

import (
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/corral/corral"
)

// moved counts the series that read otherwise from s than from an idle Loader.
func moved(s *corral.Stats) (counters, gauges int) {
	for _, metric := range All {
		for _, series := range metric.Series {
			switch {
			case series.Read(s) == series.Read(new(corral.Stats)):
			case metric.Counter:
				counters++
			default:
				gauges++
			}
		}
	}
	return counters, gauges
}

func TestEveryEventKindAndStateIsExported(t *testing.T) {
	exported := map[corral.EventKind]bool{}
	for field := range reflect.TypeFor[corral.Stats]().Fields() {
		if field.Type.Kind() == reflect.String || strings.HasPrefix(field.Name, "LoadTime") {
			continue // a label, and the histogram
		}
		var s corral.Stats
		switch value := reflect.ValueOf(&s).Elem().FieldByIndex(field.Index); {
		case value.CanUint():
			value.SetUint(1)
		case value.CanInt():
			value.SetInt(1)
		default:
			value.SetBool(true)
		}
		counters, gauges := moved(&s)
		if counters+gauges == 0 {
			t.Errorf("Stats.%s is not exported", field.Name)
		}
		for kind := range corral.EventKinds() {
			exported[kind] = exported[kind] || s.Count(kind) == 1 && counters == 1 && gauges == 0
		}
	}
	for kind := range corral.EventKinds() {
		if !exported[kind] {
			t.Errorf("%v does not have exactly one counter", kind)
		}
	}
}

func TestCopiesReuseNumbers(t *testing.T) {
	var copies Copies
	first, release := copies.Take("user")
	second, _ := copies.Take("user")
	other, _ := copies.Take("order")
	release()
	again, _ := copies.Take("user")
	if first != "" || second != "2" || other != "" || again != "" {
		t.Errorf("got %q, %q, %q, %q", first, second, other, again)
	}
}

func TestProgramsLinkOnlyWhatTheyImport(t *testing.T) {
	const module = "github.com/corral/corral"
	optional := map[string]string{ // a dependency, and the package that brings it in
		"github.com/prometheus/":         "/corralprom",
		"go.opentelemetry.io/":           "/corralotel",
		"github.com/go-sql-driver/mysql": "/cmd/corral",
		"github.com/alicebob/miniredis":  "/corraltest",
	}
	for _, imported := range []string{"", "/cmd/corral", "/corraltest"} {
		linked, err := exec.Command("go", "list", "-deps", module+imported).CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, linked)
		}
		for dependency, owner := range optional {
			if got, want := strings.Contains(string(linked), dependency), owner == imported; got != want {
				t.Errorf("corral%s links %s: %t, want %t", imported, dependency, got, want)
			}
		}
	}
}
