package recovery

import "github.com/corral/corral/internal/link"

// Term returns a number that all clients agree on, and that changes whenever a node's data may have
// gone back. It is zero before the node's first request.
func (t *Tracker) Term(node *link.Node) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.watches {
		if w.node == node {
			return w.term
		}
	}
	return 0
}
