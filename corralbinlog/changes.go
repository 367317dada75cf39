package corralbinlog

const (
	// maxChanges bounds, in bytes, the keys of one transaction: about 100,000 numbers.
	maxChanges = 8 << 20
	// keyOverhead is what a key costs beside its own bytes.
	keyOverhead = 72
)

// cause is why a target is cleared. docs/binlog.md explains each.
type cause string

const (
	clearRule       cause = "rule"
	noPosition      cause = "no_position"
	lostPosition    cause = "lost_position"
	backlog         cause = "backlog"
	failover        cause = "failover"
	crash           cause = "crash"
	schemaChange    cause = "schema_change"
	statementEvent  cause = "statement"
	partialImage    cause = "partial_image"
	unloggedCascade cause = "cascade"
	tooLarge        cause = "too_large"
	unknownXA       cause = "xa"
	undecodable     cause = "undecodable"
	refusedKey      cause = "refused_key"
)

var causes = []cause{
	clearRule, noPosition, lostPosition, backlog, failover, crash, schemaChange, statementEvent,
	partialImage, unloggedCascade, tooLarge, unknownXA, undecodable, refusedKey,
}

// changes is what must be invalidated. Its size is bounded: keys that do not fit become a Clear.
type changes struct {
	keys   map[*Rule]*keySet
	clears map[Target]cause
	size   int
}

type keySet struct {
	sizes map[any]int
	size  int
}

func (c *changes) empty() bool { return len(c.keys) == 0 && len(c.clears) == 0 }

func (c *changes) isCleared(r *Rule) bool { return c.clears[r.target] != "" }

// add takes a key or a tag of size bytes.
func (c *changes) add(r *Rule, key any, size int) {
	if c.isCleared(r) {
		return
	}
	if c.keys == nil {
		c.keys = map[*Rule]*keySet{}
	}
	set := c.keys[r]
	if set == nil {
		set = &keySet{sizes: map[any]int{}}
		c.keys[r] = set
	}
	if _, known := set.sizes[key]; known {
		return
	}
	set.sizes[key] = size
	set.size += size + keyOverhead
	c.size += size + keyOverhead
	if c.size > maxChanges {
		c.clear(tooLarge, c.largest())
	}
}

func (c *changes) largest() (largest *Rule) {
	for r, set := range c.keys {
		if largest == nil || set.size > c.keys[largest].size {
			largest = r
		}
	}
	return largest
}

func (c *changes) clear(why cause, rules ...*Rule) {
	for _, r := range rules {
		c.clearTarget(why, r.target)
	}
}

func (c *changes) clearTarget(why cause, target Target) {
	if c.clears[target] != "" {
		return
	}
	if c.clears == nil {
		c.clears = map[Target]cause{}
	}
	c.clears[target] = why
	for r, set := range c.keys {
		if r.target == target {
			c.size -= set.size
			delete(c.keys, r)
		}
	}
}

// dropKeys turns every key into a Clear.
func (c *changes) dropKeys() {
	for r := range c.keys {
		c.clear(tooLarge, r)
	}
}

func (c *changes) merge(other *changes) {
	for target, why := range other.clears {
		c.clearTarget(why, target)
	}
	for r, set := range other.keys {
		c.addAll(r, set)
	}
}

func (c *changes) addAll(r *Rule, set *keySet) {
	for key, size := range set.sizes {
		c.add(r, key, size)
	}
}
