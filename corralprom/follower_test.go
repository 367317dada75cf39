package corralprom_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/corral/corral"
	"github.com/corral/corral/corralprom"
)

type follower struct{ stats corral.FollowerStats }

func (f *follower) Stats() corral.FollowerStats { return f.stats }

func TestScrapeFollowsTheFollower(t *testing.T) {
	name := rand.Text()
	f, registry := &follower{corral.FollowerStats{Name: name}}, prometheus.NewPedanticRegistry()
	registry.MustRegister(corralprom.NewFollowerCollector(f), corralprom.NewFollowerCollector(f))
	wantScraped(t, registry, name, `corral_binlog_leader{copy="2",follower=NAME} 0`, `corral_binlog_file{copy="",follower=NAME} 0`)

	f.stats = corral.FollowerStats{
		Name: name, Leader: true, Lag: 1500 * time.Millisecond, File: "db.1-bin.000042", Offset: 900,
		Invalidations: 7, Clears: map[string]uint64{"statement": 3, "crash": 0},
	}
	wantScraped(t, registry, name,
		`corral_binlog_leader{copy="",follower=NAME} 1`,
		`corral_binlog_lag_seconds{copy="",follower=NAME} 1.5`,
		`corral_binlog_file{copy="",follower=NAME} 42`,
		`corral_binlog_offset{copy="",follower=NAME} 900`,
		`corral_binlog_invalidations_total{copy="",follower=NAME} 7`,
		`corral_binlog_clears_total{cause="statement",copy="",follower=NAME} 3`,
		`corral_binlog_clears_total{cause="crash",copy="",follower=NAME} 0`,
		`# TYPE corral_binlog_clears_total counter`,
	)
}
