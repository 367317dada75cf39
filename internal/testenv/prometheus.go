package testenv

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
)

var (
	prometheusProgram = program{"CORRAL_PROMETHEUS", []string{"prometheus"}, "prometheus"}
	promtoolProgram   = program{"CORRAL_PROMTOOL", []string{"promtool"}, "prometheus"}
)

// Promtool returns the path of promtool. CORRAL_PROMTOOL names another binary.
func Promtool(tb testing.TB) string {
	tb.Helper()
	return promtoolProgram.findOrSkip(tb)
}

// Prometheus starts a server that scrapes target, a host:port, five times a second, and returns its
// URL. The first scrape may take 5 s. CORRAL_PROMETHEUS names another binary.
func Prometheus(tb testing.TB, target string) string {
	tb.Helper()
	binary := prometheusProgram.findOrSkip(tb)
	dir, addr := tempDir(tb), net.JoinHostPort(host, FreePort(tb))
	config := fmt.Appendf(nil, "scrape_configs: [{job_name: test, scrape_interval: 200ms, static_configs: [{targets: [%q]}]}]", target)
	must(tb, os.WriteFile(filepath.Join(dir, "prometheus.yml"), config, 0o600))
	argv := []string{binary, "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=" + addr}
	startProcess(tb, dir, argv, func() error {
		response, err := http.Get("http://" + addr + "/-/ready")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return nil
	})
	return "http://" + addr
}
