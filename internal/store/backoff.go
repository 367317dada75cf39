package store

import "time"

const (
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = time.Second
	// FailureMemory is how long a failure counts as "in a row" if nothing follows it.
	FailureMemory = 5 * time.Second
)

// Backoff returns how long a key is left alone after that many failed loads in a row.
func Backoff(failures uint8) time.Duration {
	if failures < 2 {
		return 0
	}
	return min(firstBackoff<<min(failures-2, 8), maxBackoff)
}

// Failures returns how many loads of the key have failed in a row.
func (v *View) Failures() uint8 {
	if !v.headerCurrent {
		return 0
	}
	return v.entry.Failures
}

// BackingOff reports that the key's loads keep failing and the next one is not due yet.
func (v *View) BackingOff() bool {
	return v.Failures() > 0 && !v.entry.Leased && v.Now < v.entry.Until &&
		v.entry.Until-v.Now <= 2*maxBackoff.Milliseconds()
}
