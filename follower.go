package corral

import "time"

// FollowerStats is the state of one instance of a binlog follower; see the module corralbinlog. It is
// declared here so that the exporters need no MySQL library.
type FollowerStats struct {
	Name string
	// Leader is set on the instance that reads the binlog. The others learn Lag, File and Offset from Redis.
	Leader bool
	// Lag is how long ago the cache was last known to have every committed change. It grows while
	// nobody leads. In good health it is under a second or two, even if nothing is written.
	Lag time.Duration
	// File and Offset are the position in the binlog up to which all is delivered. File is empty until
	// there is one.
	File   string
	Offset uint64
	// Invalidations counts the keys and tags that this instance has delivered.
	Invalidations uint64
	// Clears counts the Clear calls that this instance has delivered. It has an entry for every cause,
	// and a call with several causes counts under each.
	Clears map[string]uint64
	// Err is why this instance last failed to follow, or nil once it works again.
	Err error
}
