// Package keyname recognizes the Redis keys that corral writes.
package keyname

import (
	"regexp"
	"strings"
)

var entryPrefix = regexp.MustCompile(`^corral:[^{}]+:\{\}:`)

// EntryPrefix returns the start that an entry's key shares with its fleet, or "" for any other key.
func EntryPrefix(key string) string { return entryPrefix.FindString(key) }

// IsBookkeeping reports whether key is one of those that a fleet keeps beside its entries.
func IsBookkeeping(key string) bool { return strings.HasPrefix(key, "corral:{") }
