// Package binlog checks that the binlog follower keeps the cache right through faults, for an
// application that never calls Invalidate. It holds only tests.
//
// By default most faults come once. With CORRAL_SOAK=1, as `make soak` sets it, all of them go on for
// two minutes, and the times and the audit are checked too.
package binlog
