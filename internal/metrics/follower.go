package metrics

import (
	"path"
	"strconv"
	"strings"

	"github.com/corral/corral"
)

// FollowerLabel is on every series of a binlog follower.
const FollowerLabel = "follower"

// FollowerMetric is a counter or a gauge of a binlog follower. Its name has neither a prefix nor a suffix.
type FollowerMetric struct {
	Name, Help       string
	Counter, Seconds bool
	// Label tells the series apart. A metric with one series has none.
	Label string
	// Read returns the figure for each value of Label, or for "" if there is no label.
	Read func(*corral.FollowerStats) map[string]float64
}

// Follower has every metric of a binlog follower.
var Follower = []FollowerMetric{
	{
		Name: "binlog_lag", Help: "How long ago the cache was last known to have every committed change.", Seconds: true,
		Read: single(func(s *corral.FollowerStats) float64 { return s.Lag.Seconds() }),
	},
	{
		Name: "binlog_leader", Help: "1 on the instance that reads the binlog.",
		Read: single(func(s *corral.FollowerStats) float64 { return float64(oneIf(s.Leader)) }),
	},
	{Name: "binlog_file", Help: "The number of the binlog file that delivery has reached.", Read: single(fileNumber)},
	{
		Name: "binlog_offset", Help: "The offset that delivery has reached in that file.",
		Read: single(func(s *corral.FollowerStats) float64 { return float64(s.Offset) }),
	},
	{
		Name: "binlog_invalidations", Help: "Keys and tags that the follower has invalidated.", Counter: true,
		Read: single(func(s *corral.FollowerStats) float64 { return float64(s.Invalidations) }),
	},
	{Name: "binlog_clears", Help: "Times that the follower has cleared a Loader.", Counter: true, Label: "cause", Read: clears},
}

func single(read func(*corral.FollowerStats) float64) func(*corral.FollowerStats) map[string]float64 {
	return func(s *corral.FollowerStats) map[string]float64 { return map[string]float64{"": read(s)} }
}

func fileNumber(s *corral.FollowerStats) float64 {
	number, _ := strconv.Atoi(strings.TrimPrefix(path.Ext(s.File), ".")) // zero until there is a file
	return float64(number)
}

func clears(s *corral.FollowerStats) map[string]float64 {
	byCause := make(map[string]float64, len(s.Clears))
	for cause, count := range s.Clears {
		byCause[cause] = float64(count)
	}
	return byCause
}
