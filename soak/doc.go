// Package soak checks corral's promises from outside, through its public API and on real servers. It
// holds only tests.
//
// They run briefly by default. With CORRAL_SOAK=1, as `make soak` sets it, they run for minutes, one
// at a time, and also assert timing thresholds. CORRAL_SEED repeats a run's operations and faults,
// though not their interleaving.
package soak
