package depend

import "github.com/corral/corral/internal/entry"

// FleetsIn names the fleets that a record depends on, for a reader that does not know its shape and so
// has its dependencies still in the payload. A value could look like dependencies, but none are missed.
func FleetsIn(payload string) (names []string) {
	dependencies, _, _ := entry.CutSized(payload)
	set, _ := decode(dependencies)
	for _, src := range set.list() {
		names = append(names, src.name)
	}
	return names
}
