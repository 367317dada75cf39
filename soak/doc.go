// Package soak checks corral's promises from outside, through its public API and on real servers. It
// holds only tests.
//
// They run briefly by default. With CORRAL_SOAK=1, as `make soak` sets it, they run for minutes, one
// at a time, also on Sentinel and Cluster, and assert timing thresholds. CORRAL_SEED repeats a run's
// operations and faults, though not their interleaving. To run a part of the soak:
//
//	make soak ARGS='-run Soak/cluster'
//	make soak ARGS='-run Soak/sentinel -for 1m -faults failover'
package soak
